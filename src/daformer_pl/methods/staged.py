"""Source first, then self-training. A teacher that starts untrained makes mistakes that self-training locks in."""

from typing import Annotated

import torch
from pydantic import Field, PositiveFloat

from daformer_pl.core.batch import Crops
from daformer_pl.core.errors import UserError
from daformer_pl.core.optim import Schedule
from daformer_pl.methods.base import ConfiguredMethod, MethodModule, Stage, StudentPass, register_method
from daformer_pl.methods.mic import MIC
from daformer_pl.methods.supervised import Supervised
from daformer_pl.uda.terms import Supervision, Term, View
from daformer_pl.uda.views import Inputs, mixed_view, source_view


def _some(crops: Crops, which: slice) -> Crops:
    return Crops(crops.images[which], crops.labels[which], crops.regions[which])


@register_method("staged")
class Staged(MIC):
    class Settings(MIC.Settings):
        """
        source_share: of the schedule's steps.
        adapting_rate: the second stage's rate, as a multiple of the first's.
        joined: one pass in place of two, in which half of the crops are mixed. A step then costs about half.
        """

        source_share: Annotated[float, Field(gt=0, lt=1)] = 0.7
        adapting_rate: PositiveFloat = 0.5
        joined: bool = False

    settings: Settings

    @classmethod
    def baseline(cls, settings: MethodModule.Settings) -> ConfiguredMethod:
        assert isinstance(settings, Staged.Settings)
        return Supervised.configured(source_augmentation=settings.source_augmentation, dice=settings.dice)

    @classmethod
    def stages(cls, settings: MethodModule.Settings, schedule: Schedule) -> list[Stage]:
        assert isinstance(settings, Staged.Settings)
        if schedule.steps < 2:
            raise UserError("method=staged needs a step for each of its two stages. Raise schedule.steps.")
        first = min(max(round(settings.source_share * schedule.steps), 1), schedule.steps - 1)
        second = {"steps": schedule.steps - first, "rate": settings.adapting_rate * schedule.rate}
        trained = settings.self_training and settings.self_training.model_copy(update={"trained": True})
        adapting = ConfiguredMethod(cls, settings.model_copy(update={"self_training": trained}))
        return [
            Stage("source", cls.baseline(settings), schedule.model_copy(update={"steps": first})),
            Stage("adapt", adapting, schedule.model_copy(update=second)),
        ]

    def prepare(self, inputs: Inputs) -> Inputs:
        if self.settings.joined and inputs.target is not None:
            inputs = inputs._replace(target=_some(inputs.target, slice(len(inputs.target.images) // 2, None)))
        return super().prepare(inputs)

    def passes(self) -> list[StudentPass]:
        passes = [each for each in super().passes() if each.name != "masked" or self.settings.masked_consistency.weight]
        if not (self.settings.joined and self.labeller):
            return passes
        terms: list[Term] = [Supervision("mixed", dice=self.settings.dice.weight), *filter(None, [self.distance])]
        return [StudentPass("mixed", self._joined_view, [*terms, *self._distillation("mixed")]), *passes[2:]]

    def _joined_view(self, inputs: Inputs) -> View:
        """The mixed crops, and then the source's other ones."""
        assert inputs.target is not None
        count, settings = len(inputs.target.images), self.settings
        pasted, alone = (
            inputs._replace(source=_some(inputs.source, each)) for each in (slice(count), slice(count, None))
        )
        mixed = mixed_view(pasted, settings.augmentation, settings.class_mix)
        if not len(alone.source.images):
            return mixed
        source = source_view(alone, settings.source_augmentation)
        source = source._replace(weights=torch.ones_like(source.images[:, 0]))
        return View(*(torch.cat(parts) for parts in zip(mixed, source, strict=True)))  # type: ignore[arg-type]
