"""Networks that take no gradients: the moving-average teacher and the frozen pretrained encoder."""

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from daformer_pl.core.network import Network


class Frozen(nn.Module):
    """A copy of `network` that stays in eval mode, whoever calls `train()`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        super().train(False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def cast_for_autocast(self, dtype: torch.dtype) -> None:
        """Round the large weights once, as autocast would at every step."""
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(dtype)


class Teacher(Frozen):
    """Averages the student's parameters. Its BatchNorm uses batch statistics; its dropout and drop path are off.

    That of a student which begins `trained` moves slowly from the first step, and uses the student's running
    statistics: a few small crops, most of them without an object, give wrong ones.
    """

    network: Network

    def __init__(self, student: Network, momentum: float, trained: bool = False) -> None:
        super().__init__(student)
        self.momentum, self.trained = momentum, trained
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train()
        for module in self.modules():
            if isinstance(module, _BatchNorm) and not self.trained:
                # Its running statistics stand still, but must exist: CUDA's SyncBatchNorm needs them under autocast.
                module.training, module.momentum = True, 0.0
        return self

    @torch.no_grad()
    def follow(self, student: nn.Module, step: int) -> None:
        """φ ← aφ + (1 − a)θ with a = min(1 − 1/(t + 1), α)."""
        share = 1 - self.momentum if self.trained else max(1 / (step + 1), 1 - self.momentum)
        own, new = self._moving(student, (self.network, student), step == 0)
        torch._foreach_lerp_(own, new, share)

    @torch.no_grad()
    def follow_held(self, student: nn.Module, start: nn.Module, anchor: float) -> None:
        """φ ← αφ + (1 − α)(anchor · θ₀ + (1 − anchor) · θ), so it never gets further than that from `start`."""
        own, first, new = self._moving(student, (self.network, start, student))
        torch._foreach_lerp_(own, torch._foreach_lerp(new, first, anchor), 1 - self.momentum)

    def _moving(self, student: nn.Module, networks: Sequence[nn.Module], frozen: bool = False) -> list[list[Tensor]]:
        """Of each network, the tensors that change in the student, and perhaps its `frozen` ones."""
        trained = [frozen or each.requires_grad for each in student.parameters()]
        return [
            [
                *compress(network.parameters(), trained),
                *(each for each in network.buffers() if self.trained and each.is_floating_point()),
            ]
            for network in networks
        ]


class NoisyTeacher(Teacher):
    """ProDA's: it begins trained, and its channel dropout is on. So are batch statistics, if the student's are."""

    noisy: tuple[type[nn.Module], ...] = ()

    def __init__(self, student: Network, momentum: float, batch_statistics: bool) -> None:
        super().__init__(student, momentum, trained=True)
        self.noisy = (nn.Dropout2d, _BatchNorm) if batch_statistics else (nn.Dropout2d,)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train()
        for module in self.modules():
            module.training = isinstance(module, self.noisy)
        return self
