"""Source first, then self-training. A teacher that starts untrained makes mistakes that self-training locks in."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from daformer_pl.core.errors import UserError
from daformer_pl.core.optim import Schedule
from daformer_pl.methods.base import ConfiguredMethod, MethodModule, Stage, register_method
from daformer_pl.methods.daformer import DAFormer
from daformer_pl.methods.supervised import Supervised


@register_method("staged")
class Staged(DAFormer):
    class Settings(DAFormer.Settings):
        """
        source_share: of the schedule's steps.
        adapting_rate: the second stage's rate, as a multiple of the first's.
        """

        source_share: Annotated[float, Field(gt=0, lt=1)] = 0.7
        adapting_rate: PositiveFloat = 0.5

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
        return [
            Stage("source", cls.baseline(settings), schedule.model_copy(update={"steps": first})),
            Stage("adapt", ConfiguredMethod(cls, settings), schedule.model_copy(update=second)),
        ]
