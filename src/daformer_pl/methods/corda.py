"""CorDA (Wang et al., ICCV 2021): depth as a second task, whose heads' disagreement lowers a pseudo-label's weight."""

from typing import Literal

import torch
from torch import Tensor

from daformer_pl.core.batch import INVERSE_DEPTH, PADDING, Prediction
from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Share, Weight
from daformer_pl.methods.base import MethodModule, Setup, StudentPass, register_method
from daformer_pl.methods.source import SourceStage
from daformer_pl.models.segmentor import Architecture, TaskSegmentor
from daformer_pl.models.tasks import Tasks
from daformer_pl.uda.augment import NO_AUGMENTATION, Augmentation
from daformer_pl.uda.pseudo_labels import PseudoLabeller, SelfTraining
from daformer_pl.uda.terms import Losses, Supervision, View, mean_where
from daformer_pl.uda.views import Inputs, mixed_view, pasted_pixels

SOURCE, TARGET = 0, 1  # the outputs of a depth head


def berhu(guess: Tensor, depth: Tensor) -> Tensor:
    """The error itself up to a fifth of the batch's largest, and quadratic beyond. NaN depths do not count."""
    known = depth.isfinite()
    errors = (guess - depth.nan_to_num()).abs() * known
    bend = (0.2 * errors.detach().max()).clamp(min=1e-12)
    return mean_where(torch.where(errors <= bend, errors, (errors.square() + bend.square()) / (2 * bend)), known)


def agreement(depths: Tensor, depth: Tensor) -> Tensor:
    """u: how near the source's and the target's head are, relative to the inverse depth; 1 where that is unknown."""
    apart = (depths[:, SOURCE] - depths[:, TARGET]).abs() / depth
    return ((1 - apart).relu() + 1e-3).clamp(max=1).nan_to_num(1)


@register_method("corda")
class CorDA(SourceStage):
    class Settings(SourceStage.Settings):
        """docs/baselines.md explains them."""

        source_augmentation: Augmentation = NO_AUGMENTATION
        augmentation: Augmentation = Augmentation()
        class_mix: bool | Literal["box"] = True
        tasks: Tasks = Tasks()
        momentum: Share = 0.99
        threshold: Share = 0.968
        initial_share: Share = 0.1
        source_depth: Weight = 0.01
        mixed_depth: Weight = 0.001

    settings: Settings
    uses_target, maps = True, (INVERSE_DEPTH,)

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        if not isinstance(setup.network, TaskSegmentor):
            raise UserError("CorDA needs a network with depth heads. Build it from an Architecture with tasks={}.")
        options = SelfTraining(momentum=settings.momentum, threshold=settings.threshold)
        self.labeller = PseudoLabeller(setup.network, options, len(setup.labels), setup.pool_ranks)

    @classmethod
    def architecture(cls, settings: MethodModule.Settings, given: Architecture) -> Architecture:
        assert isinstance(settings, CorDA.Settings)
        return given.model_copy(update={"tasks": given.tasks or settings.tasks})

    def begin_step(self, step: int) -> None:
        teacher, steps = self.labeller.teacher, self.settings.initial_share * self.setup.schedule.steps
        teacher.follow(self.setup.network, max(step - 1, 0))  # as if at the end of the step before
        assert isinstance(teacher.network, TaskSegmentor)
        teacher.network.answers_initially = bool(steps) and step <= steps

    def prepare(self, inputs: Inputs) -> Inputs:
        assert inputs.target is not None
        self.inputs = inputs._replace(pseudo=self.labeller(inputs.target))
        return self.inputs

    def passes(self) -> list[StudentPass]:
        (source,) = super().passes()
        return [
            source._replace(terms=[*source.terms, self._source_depth]),
            StudentPass("mixed", self._mixed_view, [self._mixed_losses]),
        ]

    def _mixed_view(self, inputs: Inputs) -> View:
        self.pasted = pasted_pixels(inputs.source, self.settings.class_mix)
        return mixed_view(inputs, self.settings.augmentation, self.pasted)

    def _depths(self, prediction: Prediction, view: View) -> list[Tensor]:
        return [self.setup.network.resize(each, view.labels.shape[-2:]) for each in prediction.depths]

    def _source_depth(self, prediction: Prediction, view: View) -> Losses:
        depth = self.inputs.source.maps[INVERSE_DEPTH]
        losses = [berhu(each[:, SOURCE], depth) for each in self._depths(prediction, view)]
        return {"source_depth": self.settings.source_depth * torch.stack(losses).sum()}

    def _mixed_losses(self, prediction: Prediction, view: View) -> Losses:
        source, target, pasted = self.inputs.source, self.inputs.target, self.pasted
        assert target is not None and view.weights is not None
        depth = torch.where(pasted, source.maps[INVERSE_DEPTH], target.maps[INVERSE_DEPTH])
        depths = self._depths(prediction, view)
        self.agreement = agreement(depths[0].detach(), depth)
        is_real = torch.where(pasted, source.regions, target.regions) != PADDING
        weights = view.weights * self.agreement / mean_where(self.agreement, is_real).clamp(min=1e-3)
        losses = [berhu(torch.where(pasted, each[:, SOURCE], each[:, TARGET]), depth) for each in depths]
        classes = Supervision("mixed", dice=self.settings.dice.weight)(prediction, view._replace(weights=weights))
        return classes | {"mixed_depth": self.settings.mixed_depth * torch.stack(losses).sum()}

    def shown(self) -> dict[str, Tensor]:
        return {"depth agreement": self.agreement}
