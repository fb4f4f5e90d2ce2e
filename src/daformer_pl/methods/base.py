"""What every method is: a module that names its data, owns its state, and lists the student's passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from daformer_pl.core.batch import Needs
from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Options
from daformer_pl.core.registry import Registry
from daformer_pl.methods.labelling import Labelling
from daformer_pl.models.segmentor import Architecture, Segmentor
from daformer_pl.uda.terms import Term, View
from daformer_pl.uda.views import Inputs


class StudentPass(NamedTuple):
    """The student sees `view`, and one backward pass follows from the sum of `terms`.

    embeds: the terms get the network's `embedding_pass`.
    """

    name: str
    view: Callable[[Inputs], View]
    terms: Sequence[Term]
    embeds: bool = False


@dataclass(frozen=True)
class Setup:
    """What a method is built from, besides its settings.

    network: the student. A method that keeps it as an attribute would save it twice; `self.setup.network` does not.
    reference: `pretrained`, or a function that loads it.
    pool_ranks: statistics of a batch are to be taken over the batches of all ranks.
    folder: the stage's own, for what it stores; None in a user's Trainer.
    predecessor: loads the model that the stage before ended with, or else that of `init`.
    """

    network: Segmentor
    labels: LabelSet
    schedule: Schedule
    reference: nn.Module | Callable[[], nn.Module] | None
    pool_ranks: bool = False
    folder: Path | None = None
    predecessor: Callable[[], Segmentor] | None = None

    @property
    def pretrained(self) -> nn.Module | None:
        """The encoder that features may be held near; None for a user's own network."""
        return self.reference if isinstance(self.reference, nn.Module | None) else self.reference()


class MethodModule(nn.Module):
    """Its submodules and buffers are saved and resumed with the run.

    Its trainable parameters learn at the decoder's rate, unless one of its `optimizers` has them.
    """

    class Settings(Options):
        """The keys of `loss` that the method reads."""

    uses_target: ClassVar[bool] = False
    maps: ClassVar[tuple[str, ...]] = ()  # such as "depth", which then come with the crops of both domains

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__()
        self.settings, self.setup = settings, setup

    @classmethod
    def configured(cls, **settings: object) -> "ConfiguredMethod":
        return ConfiguredMethod(cls, cls.Settings.parse(settings, "loss"))

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs(cls.uses_target, cls.maps)

    @classmethod
    def architecture(cls, settings: Settings, given: Architecture) -> Architecture:
        """The network that the train command builds for it."""
        return given

    @classmethod
    def baseline(cls, settings: Settings) -> "ConfiguredMethod":
        """What `regime=source_only` and `regime=oracle` train: by default, `supervised` with the same Dice loss."""
        return METHODS["supervised"].configured(**settings.model_dump(include={"dice"}))

    @classmethod
    def stages(cls, settings: Settings, schedule: Schedule) -> list["Stage"]:
        """What a run of this method consists of. Each stage's student begins as the last one's ended."""
        return [Stage("main", ConfiguredMethod(cls, settings), schedule)]

    def passes(self) -> list[StudentPass]:
        """Asked at every step."""
        raise UserError(f"The method {type(self).__name__} must list the student's passes. Define `passes`.")

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """Further ones, for parameters of its own. They step together with the student's."""
        return []

    def label(self, target: Labelling) -> None:
        """Before training, if it `needs` stored labels and they are not all there."""
        raise UserError(f"The method {type(self).__name__} needs stored labels. Define `label`.")

    def begin(self, source_shares: Sequence[float] | None, dtype: torch.dtype) -> None:
        """At each start of training, on the device. The shares are those of each class's labelled pixels, if known."""

    def begin_step(self, step: int) -> None:
        pass

    def prepare(self, inputs: Inputs) -> Inputs:
        """Once a batch, before its passes: the place to label the target."""
        return inputs

    def shown(self) -> dict[str, Tensor]:
        """B×h×w maps in [0, 1] of the latest batch, for the run's pictures."""
        return {}


METHODS = Registry[type[MethodModule]]("method")
register_method = METHODS.register


@dataclass(frozen=True)
class ConfiguredMethod:
    """A method with its settings, before it has a network."""

    kind: type[MethodModule]
    settings: MethodModule.Settings

    @property
    def name(self) -> str | None:
        return next((name for name, kind in METHODS.items() if kind is self.kind), None)

    @property
    def needs(self) -> Needs:
        return self.kind.needs(self.settings)


class NewStudent(Options):
    """In place of the one that the stage before trained: the encoder's `weights`, under a `decoder` that starts anew.

    Either is by default the run's own.
    """

    weights: str | None = None
    decoder: str | None = None


class Stage(NamedTuple):
    name: str
    method: ConfiguredMethod
    schedule: Schedule
    student: NewStudent | None = None


def divided(schedule: Schedule, lengths: Sequence[float]) -> list[Schedule | None]:
    """Its steps and its warm-up, in these proportions. A length of 0 gives None, and any other at least a step."""
    if (count := sum(map(bool, lengths))) > schedule.steps:
        raise UserError(f"The method has {count} stages, which need a step each. Raise schedule.steps.")
    ends = [round(schedule.steps * end / sum(lengths)) for end in accumulate(lengths, initial=0.0)]
    steps = [max(stop - start, bool(length)) for (start, stop), length in zip(pairwise(ends), lengths, strict=True)]
    while sum(steps) > schedule.steps:
        steps[steps.index(max(steps))] -= 1
    parts = ({"steps": each, "warmup": round(schedule.warmup * each / schedule.steps)} for each in steps)
    return [schedule.model_copy(update=part) if part["steps"] else None for part in parts]
