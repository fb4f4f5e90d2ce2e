"""The optimiser and its learning rate schedule."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch.optim.optimizer import StateDict

from daformer_pl.core.options import Config, Options, Share, Weight

WARMUP_START = 1e-6
SGD_MOMENTUM = 0.9

Group = dict[str, Any]  # of parameters, as torch has them


class Schedule(Options):
    """The defaults are the paper's: AdamW with linear warm-up and linear decay.

    rate: the encoder's learning rate. Everything after it learns `decoder_factor` times as fast.
    layer_decay: each block of a plain ViT gets this share of the next one's rate.
    frozen_blocks: this many of a plain ViT's first blocks, and its embeddings, are not trained.
    accumulate: batches whose gradients are averaged for one step.
    clip: the largest gradient norm.
    power, horizon: the rate falls as (1 − step / (horizon × steps)) ^ power, so a power of 0 keeps it constant.
    batch_norm: of the encoder. "statistics" fixes its scale and shift, and "frozen" its statistics too.
    """

    steps: PositiveInt = 40_000
    rate: PositiveFloat = 6e-5
    decoder_factor: PositiveFloat = 10.0
    warmup: NonNegativeInt = 1500
    weight_decay: Weight = 0.01
    layer_decay: Share = 1.0
    frozen_blocks: NonNegativeInt = 0
    accumulate: PositiveInt = 1
    clip: PositiveFloat | None = None
    optimizer: Literal["adamw", "sgd"] = "adamw"
    power: Weight = 1.0
    horizon: Annotated[float, Field(ge=1)] = 1.0
    batch_norm: Literal["train", "statistics", "frozen"] = "train"

    def rate_at(self, step: int) -> float:
        warming = 1 - (1 - step / self.warmup) * (1 - WARMUP_START) if step < self.warmup else 1
        return self.rate * max(1 - step / (self.horizon * self.steps), 0) ** self.power * warming

    def changed(self, rate_factor: float, changes: Config, key: str) -> Self:
        """For a later stage. Errors name the config `key` of the changes."""
        return self.parse({**dict(self), "rate": rate_factor * self.rate, **changes}, key)


class Trainable(NamedTuple):
    parameter: torch.nn.Parameter
    rate_factor: float
    decays: bool


def build_optimizer(trainables: Iterable[Trainable], schedule: Schedule, fused: bool) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for parameter, rate_factor, decays in trainables:
        groups[rate_factor, decays].append(parameter)
    described = [
        {"params": parameters, "rate_factor": factor, "weight_decay": schedule.weight_decay * decays}
        for (factor, decays), parameters in groups.items()
    ]
    if schedule.optimizer == "sgd":  # whose fused form keeps undefined momenta if fp16 skips the first step
        return torch.optim.SGD(described, lr=schedule.rate, momentum=SGD_MOMENTUM)
    return torch.optim.AdamW(described, lr=schedule.rate, fused=fused)


class Together(torch.optim.Optimizer):
    """Several optimisers as one, since Lightning counts a step for each."""

    def __init__(self, parts: list[torch.optim.Optimizer]) -> None:
        self.parts = parts
        super().__init__(self._groups(), {})

    def _groups(self) -> list[Group]:
        return [group for part in self.parts for group in part.param_groups]

    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        if closure:
            closure()
        for part in self.parts:
            part.step()

    def state_dict(self) -> StateDict:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        for part, state in zip(self.parts, state_dict["parts"], strict=True):
            part.load_state_dict(state)
        self.param_groups = self._groups()


def scheduled_groups(optimizer: torch.optim.Optimizer) -> list[Group]:
    """Those that the `Schedule` governs."""
    return [group for group in optimizer.param_groups if "rate_factor" in group]


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in scheduled_groups(optimizer):
        group["lr"] = rate * group["rate_factor"]
