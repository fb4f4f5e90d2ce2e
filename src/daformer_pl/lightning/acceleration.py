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
    """Compiles the blocks that a transformer repeats.

    Validation, whose sizes vary, stays eager. So does everything on a machine with no compiler.
    """

    def on_train_start(self, trainer: pl.Trainer, pl_module: Any) -> None:
        try:
            torch.compile(lambda values: values * 2 + 1)(torch.ones(8, device=pl_module.device))
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("Training without torch.compile, which does not work here: %s", first_line(error))
            return
        torch._dynamo.config.recompile_limit = 64  # stages × grad modes × HRDA's views
        for module in pl_module.modules():
            if isinstance(module, _REPEATED):
                module.compile(dynamic=False)

    def on_validation_start(self, *_: Any) -> None:
        torch.compiler.set_stance("force_eager")

    def on_validation_end(self, *_: Any) -> None:
        torch.compiler.set_stance("default")
