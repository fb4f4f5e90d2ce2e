"""Ways to trade start-up time for speed, and speed for memory."""

import logging

import pytorch_lightning as pl
import torch
from timm.models.pvt_v2 import Attention, MlpWithDepthwiseConv
from timm.models.vision_transformer import Block

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.lightning.base import ours

log = logging.getLogger(__name__)

_REPEATED = Attention, MlpWithDepthwiseConv, Block
# Compiling takes about a minute, and saves the paper's network 18 ms a step on a fast GPU: three times that by here.
REPAYING_STEPS = 10_000


class ActivationCheckpointing(pl.Callback):
    """The student's encoder recomputes each block in the backward pass."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        model = getattr(ours(pl_module).network.encoder, "model", None)
        if model is None or not hasattr(model, "set_grad_checkpointing"):
            raise UserError("timm has no activation checkpointing for this encoder. Leave it off.")
        model.set_grad_checkpointing(True)


class Compilation(pl.Callback):
    """Compiles the blocks that a transformer repeats, `always` or if enough steps on a CUDA GPU are left.

    Validation, whose sizes vary, stays eager. So does everything on a machine with no compiler.
    """

    def __init__(self, always: bool) -> None:
        self.always = always
        self.blocks: list[torch.nn.Module] = []

    def is_wanted(self, device: torch.device, steps_left: int) -> bool:
        return self.always or (device.type == "cuda" and steps_left >= REPAYING_STEPS)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not self.is_wanted(pl_module.device, ours(pl_module).schedule.steps - trainer.global_step):
            return
        try:
            torch.compile(lambda values: values * 2 + 1)(torch.ones(8, device=pl_module.device))
        except RuntimeError as error:
            log.warning("Training without torch.compile, which does not work here: %s", first_line(error))
            return
        torch._dynamo.config.recompile_limit = 64  # stages × grad modes × HRDA's views
        self.blocks = [module for module in pl_module.modules() if isinstance(module, _REPEATED)]
        for block in self.blocks:
            block.compile(dynamic=False, options={"fallback_random": True})  # eager's draws, to be checked against it

    def undo(self) -> None:
        for block in self.blocks:
            block._compiled_call_impl = None
        self.blocks = []

    def on_validation_start(self, *_: object) -> None:
        if self.blocks:
            torch.compiler.set_stance("force_eager")

    def on_validation_end(self, *_: object) -> None:
        if self.blocks:
            torch.compiler.set_stance("default")
