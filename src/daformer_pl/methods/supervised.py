"""Training on labelled crops alone: the source-only and oracle baselines, and the first pass of most methods."""

from functools import partial

from daformer_pl.core.options import Options, Weight
from daformer_pl.methods.base import MethodModule, StudentPass, register_method
from daformer_pl.uda.augment import PHOTOMETRIC_DISTORTION, Augmentation
from daformer_pl.uda.terms import Supervision
from daformer_pl.uda.views import source_view


class Dice(Options):
    """A soft Dice loss on the source and mixed crops, in which a small class counts as much as a large one."""

    weight: Weight = 0.0


@register_method("supervised")
class Supervised(MethodModule):
    class Settings(MethodModule.Settings):
        source_augmentation: Augmentation = PHOTOMETRIC_DISTORTION
        dice: Dice = Dice()

    settings: Settings

    def passes(self) -> list[StudentPass]:
        view = partial(source_view, augment=self.settings.source_augmentation)
        return [StudentPass("source", view, [Supervision("source", dice=self.settings.dice.weight)])]
