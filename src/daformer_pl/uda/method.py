"""A method's settings, and the list of student passes that they stand for."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from pydantic import PositiveInt

from daformer_pl.core.batch import Prediction
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.options import Options, Share, Weight
from daformer_pl.uda.augment import NO_AUGMENTATION, PHOTOMETRIC_DISTORTION, Augmentation
from daformer_pl.uda.pseudo_labels import SelfTraining
from daformer_pl.uda.teacher import Frozen
from daformer_pl.uda.terms import FeatureDistanceTerm, Losses, Term, View, distillation, pixel_losses
from daformer_pl.uda.views import Inputs, masked_view, mixed_view, source_view


class FeatureDistance(Options):
    """`weight` is λ_FD and `ratio` is r. With `classes="things"` and no thing classes named, the term is off."""

    weight: Weight = 0.005
    classes: Literal["things", "all"] = "things"
    ratio: Share = 0.75


class Distillation(Options):
    weight: Weight = 0.0


class Dice(Options):
    """A soft Dice loss on the source and mixed crops, in which a small class counts as much as a large one."""

    weight: Weight = 0.0


class MaskedConsistency(Options):
    """MIC (Hoyer et al., CVPR 2023); its paper uses weight 1."""

    weight: Weight = 0.0
    block: PositiveInt = 64
    ratio: Share = 0.7


class StudentPass(NamedTuple):
    """One forward and one backward pass."""

    view: Callable[[Inputs], View]
    terms: dict[str, Term]
    weight: float = 1.0
    dice: float = 0.0

    def losses(self, name: str, prediction: Prediction, view: View) -> Losses:
        entropy, dice = pixel_losses(prediction, view, bool(self.dice))
        losses = {name: self.weight * entropy} | ({f"{name}_dice": self.dice * dice} if self.dice else {})
        return losses | {name: term(prediction, view) for name, term in self.terms.items()}


class Method(Options):
    """The defaults are DAFormer's, without its street-scene rows. A term of weight 0 costs nothing."""

    self_training: SelfTraining | None = SelfTraining()
    class_mix: bool = True
    augmentation: Augmentation = Augmentation()
    source_augmentation: Augmentation = NO_AUGMENTATION
    feature_distance: FeatureDistance = FeatureDistance()
    distillation: Distillation = Distillation()
    masked_consistency: MaskedConsistency = MaskedConsistency()
    dice: Dice = Dice()

    @classmethod
    def supervised(cls, dice: Dice | None = None) -> "Method":
        """The source-only and oracle baselines."""
        return cls(
            self_training=None,
            source_augmentation=PHOTOMETRIC_DISTORTION,
            feature_distance=FeatureDistance(weight=0),
            dice=dice or Dice(),
        )

    def uses_feature_distance(self, labels: LabelSet) -> bool:
        return self.feature_distance.weight > 0 and (self.feature_distance.classes == "all" or bool(labels.things))

    def needs_reference(self, labels: LabelSet) -> bool:
        return self.uses_feature_distance(labels) or self.distillation.weight > 0

    def passes(self, labels: LabelSet, reference: Frozen | None, pool_ranks: bool) -> dict[str, StudentPass]:
        passes = {
            "source": StudentPass(partial(source_view, augment=self.source_augmentation), {}, dice=self.dice.weight)
        }
        if self.self_training:
            view = partial(mixed_view, augment=self.augmentation, class_mix=self.class_mix)
            passes["mixed"] = StudentPass(view, {}, dice=self.dice.weight)
        if reference and self.uses_feature_distance(labels):
            distance = self.feature_distance
            things = labels.ids(labels.things) if distance.classes == "things" else None
            term = FeatureDistanceTerm(reference, distance.weight, things, distance.ratio, pool_ranks)
            passes["source"].terms["feature_distance"] = term
        if reference and (weight := self.distillation.weight):
            for name, each in passes.items():
                each.terms[f"{name}_distillation"] = partial(distillation, reference=reference, weight=weight)
        if self.self_training and (mic := self.masked_consistency).weight:
            view = partial(masked_view, augment=self.augmentation, block=mic.block, ratio=mic.ratio)
            passes["masked"] = StudentPass(view, {}, mic.weight)
        return passes
