"""DAFormer (Hoyer et al., CVPR 2022): self-training on mixed crops, with features held near the pretrained ones."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from daformer_pl.core.batch import Needs
from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Options, Share, Weight
from daformer_pl.methods.base import MethodModule, Setup, StudentPass, register_method
from daformer_pl.methods.supervised import Supervised
from daformer_pl.uda.augment import NO_AUGMENTATION, Augmentation
from daformer_pl.uda.pseudo_labels import PseudoLabeller, SelfTraining
from daformer_pl.uda.teacher import Frozen
from daformer_pl.uda.terms import DistillationTerm, FeatureDistanceTerm, Supervision, Term
from daformer_pl.uda.views import Inputs, mixed_view

log = logging.getLogger(__name__)


class FeatureDistance(Options):
    """`weight` is λ_FD and `ratio` is r. With `classes="things"` and no thing classes named, the term is off."""

    weight: Weight = 0.005
    classes: Literal["things", "all"] = "things"
    ratio: Share = 0.75


class Distillation(Options):
    weight: Weight = 0.0


@register_method("daformer")
class DAFormer(Supervised):
    class Settings(Supervised.Settings):
        """The defaults are the paper's, without its street-scene rows. A term of weight 0 costs nothing."""

        self_training: SelfTraining | None = SelfTraining()
        class_mix: bool | Literal["box"] = True
        augmentation: Augmentation = Augmentation()
        source_augmentation: Augmentation = NO_AUGMENTATION
        feature_distance: FeatureDistance = FeatureDistance()
        distillation: Distillation = Distillation()

    settings: Settings

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.reference: Frozen | None = None
        self.distance = self._distance_term(settings.feature_distance)
        self_training = settings.self_training
        self.labeller = self_training and PseudoLabeller(
            setup.network, self_training, len(setup.labels), setup.pool_ranks
        )
        if settings.distillation.weight:
            self._frozen_encoder()

    def _frozen_encoder(self) -> Frozen:
        if self.reference:
            return self.reference
        if (pretrained := self.setup.pretrained) is None:
            raise UserError(
                "The feature distance and distillation need an encoder, which your own network does not show. "
                "Set their weights to 0, or register its encoder and decoder."
            )
        self.reference = Frozen(pretrained)
        return self.reference

    def _distance_term(self, distance: FeatureDistance) -> FeatureDistanceTerm | None:
        labels = self.setup.labels
        things = labels.ids(labels.things) if distance.classes == "things" else None
        if not distance.weight:
            return None
        if things is not None and not things:
            log.info("Feature distance is off, since data.things names no class.")
            return None
        return FeatureDistanceTerm(
            self._frozen_encoder(), distance.weight, things, distance.ratio, self.setup.pool_ranks
        )

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, DAFormer.Settings)
        if settings.self_training is None:
            return super().needs(settings)
        return Needs(target=True, maps=cls.maps, ignored_rows=sum(settings.self_training.ignored_rows))

    def begin(self, source_shares: Sequence[float] | None, dtype: torch.dtype) -> None:
        if self.labeller:
            self.labeller.policy.expect(source_shares)
        if self.reference:
            self.reference.cast_for_autocast(dtype)

    def begin_step(self, step: int) -> None:
        if self.labeller:
            self.labeller.teacher.follow(self.setup.network, step)

    def prepare(self, inputs: Inputs) -> Inputs:
        return inputs._replace(pseudo=self.labeller(inputs.target)) if self.labeller else inputs

    def passes(self) -> list[StudentPass]:
        settings = self.settings
        (source,) = super().passes()
        terms: list[Term] = [*source.terms, *filter(None, [self.distance]), *self._distillation("source")]
        passes = [source._replace(terms=terms)]
        if self.labeller:
            view = partial(mixed_view, augment=settings.augmentation, class_mix=settings.class_mix)
            terms = [Supervision("mixed", dice=settings.dice.weight), *self._distillation("mixed")]
            passes.append(StudentPass("mixed", view, terms))
        return passes

    def _distillation(self, name: str) -> list[Term]:
        weight = self.settings.distillation.weight
        return [DistillationTerm(f"{name}_distillation", self.reference, weight)] if weight and self.reference else []

    def shown(self) -> dict[str, Tensor]:
        return {"FD mask": self.distance.cells} if self.distance and self.distance.cells is not None else {}
