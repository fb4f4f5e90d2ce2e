"""One backward pass for each student pass, which DDP can follow."""

from contextlib import AbstractContextManager, nullcontext

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor, nn


class Backward:
    """DDP averages the gradients in a step's last backward pass, which must therefore reach every parameter."""

    def __init__(self) -> None:
        self.unreached: dict[object, list[nn.Parameter]] = {}

    def __call__(self, module: pl.LightningModule, loss: Tensor, kind: object, is_last: bool) -> None:
        """Passes of one `kind` are taken to reach the same parameters."""
        strategy = module.trainer.strategy
        hold: AbstractContextManager[None] = nullcontext()
        if isinstance(strategy, ParallelStrategy) and not is_last:
            hold = strategy.block_backward_sync()
        elif isinstance(strategy, ParallelStrategy):
            if kind not in self.unreached:
                reached = _leaves(loss)
                self.unreached[kind] = [p for p in module.parameters() if p.requires_grad and p not in reached]
            loss = sum((parameter.sum() * 0 for parameter in self.unreached[kind]), loss)
        if loss.requires_grad:
            with hold, torch.autocast(module.device.type, enabled=False):
                module.manual_backward(loss)


def _leaves(loss: Tensor) -> set[Tensor]:
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}
