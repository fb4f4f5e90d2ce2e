"""Optional ways to trade start-up time for speed, and speed for memory."""

import logging
from typing import Any

import pytorch_lightning as pl
import torch
from timm.models.pvt_v2 import Attention, MlpWithDepthwiseConv
from timm.models.vision_transformer import Block

from daformer_pl.errors import UserError, first_line

log = logging.getLogger(__name__)

_REPEATED = Attention, MlpWithDepthwiseConv, Block


class ActivationCheckpointing(pl.Callback):
    """The student's encoder recomputes each block in the backward pass."""

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        model = pl_module.network.encoder.model
        if not hasattr(model, "set_grad_checkpointing"):
            raise UserError("timm has no activation checkpointing for this encoder. Leave it off.")
        model.set_grad_checkpointing(True)


class Compilation(pl.Callback):
    """Compiles the blocks that a transformer repeats or, for `cuda_graphs`, each encoder as a whole.

    Validation, whose sizes vary, stays eager. So does everything on a machine with no compiler.
    """

    def __init__(self, cuda_graphs: bool = False) -> None:
        self.cuda_graphs = cuda_graphs

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        try:
            torch.compile(lambda values: values * 2 + 1)(torch.ones(8, device=pl_module.device))
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("Training without torch.compile, which does not work here: %s", first_line(error))
            return
        torch._dynamo.config.recompile_limit = 64  # stages × grad modes × HRDA's views
        for module in pl_module.modules():
            if self.cuda_graphs and type(module) is type(pl_module.network.encoder):
                module.compile(mode="reduce-overhead", dynamic=False)
            elif not self.cuda_graphs and isinstance(module, _REPEATED):
                module.compile(dynamic=False)

    def on_train_batch_start(self, *_: Any) -> None:
        torch.compiler.cudagraph_mark_step_begin()

    def on_validation_start(self, *_: Any) -> None:
        torch.compiler.set_stance("force_eager")

    def on_validation_end(self, *_: Any) -> None:
        torch.compiler.set_stance("default")
