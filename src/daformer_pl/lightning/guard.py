"""Stopping a run that has diverged, before it can overwrite a good checkpoint."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from daformer_pl.core.collectives import gather
from daformer_pl.core.errors import UserError

_ADVICE = (
    "The last checkpoint is untouched. Start a new run_dir, from that checkpoint with init=FILE if you like, with a "
    "lower schedule.rate, schedule.clip=1, or trainer.precision=32."
)


class FiniteGuard:
    """Notes on the device when each loss first became non-finite, so that the host need not look at every step."""

    def __init__(self) -> None:
        self.first_bad_step: dict[str, Tensor] = {}

    def observe(self, losses: Mapping[str, Tensor], step: int) -> None:
        for name, loss in losses.items():
            now = torch.where(loss.isfinite(), torch.inf, step)
            self.first_bad_step[name] = torch.minimum(self.first_bad_step.get(name, now), now)

    def check(self, network: nn.Module | None = None) -> None:
        """Raise on all ranks if a loss was non-finite on any, or if a weight of `network` is."""
        own = [(step.item(), order, name) for order, (name, step) in enumerate(self.first_bad_step.items())]
        step, _, name = min((entry for entries in gather(own) for entry in entries), default=(torch.inf, 0, ""))
        if step < torch.inf:
            raise UserError(f"The {name} loss became NaN or infinite at step {step:.0f}. {_ADVICE}")
        if network and not all(gather(all(tensor.isfinite().all() for tensor in network.state_dict().values()))):
            raise UserError(f"The weights became NaN or infinite. {_ADVICE}")
