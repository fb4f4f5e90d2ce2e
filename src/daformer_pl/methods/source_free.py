"""Self-training without the source. With no labels to correct it, the teacher is held to the model that it began as."""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat
from torch import Tensor

from daformer_pl.core.batch import TRUSTED, Crops, Needs, Prediction
from daformer_pl.core.collectives import mean_over_ranks
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Share
from daformer_pl.methods.base import ConfiguredMethod, MethodModule, Setup, Stage, StudentPass, register_method
from daformer_pl.methods.supervised import Supervised
from daformer_pl.uda.augment import Augmentation
from daformer_pl.uda.pseudo_labels import PseudoLabeller, SelfTraining
from daformer_pl.uda.strips import Probabilities
from daformer_pl.uda.teacher import Frozen
from daformer_pl.uda.terms import Losses, Supervision, View
from daformer_pl.uda.views import Inputs, pasted_pixels


@register_method("source_free")
class SourceFree(Supervised):
    class Settings(Supervised.Settings):
        """
        anchor: the share of the teacher's weights that stays the starting model's. At 1 the teacher is frozen.
        adapting_rate: as a multiple of the schedule's.
        rare_below: without labels, a class with less than this share of the pixels stays where the starting model
            puts it. It alone has a Dice loss: it would vanish without one, whereas a larger class grows by it.
        """

        anchor: Share = 0.3
        adapting_rate: PositiveFloat = 0.5
        rare_below: Share = 0.02
        self_training: SelfTraining = SelfTraining(momentum=0.99, threshold=0.7)
        augmentation: Augmentation = Augmentation()

    settings: Settings
    pixels: Tensor  # of each class, in all pseudo-labels so far

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.start = Frozen(setup.network)
        # Class shares that a policy could align to went with the source.
        options = settings.self_training.model_copy(update={"trained": True, "policy": "paper"})
        self.labeller = PseudoLabeller(setup.network, options, len(setup.labels), setup.pool_ranks)
        self.register_buffer("pixels", torch.zeros(len(setup.labels)))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: object) -> None:
        state_dict.setdefault(f"{prefix}pixels", torch.zeros_like(self.pixels))  # not before release 0.5.2
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, SourceFree.Settings)
        return Needs(target=True, ignored_rows=sum(settings.self_training.ignored_rows))

    @classmethod
    def stages(cls, settings: MethodModule.Settings, schedule: Schedule) -> list[Stage]:
        assert isinstance(settings, SourceFree.Settings)
        slower = schedule.model_copy(update={"rate": settings.adapting_rate * schedule.rate})
        return [Stage("adapt", ConfiguredMethod(cls, settings), slower)]

    def begin(self, source_shares: Sequence[float] | None, dtype: torch.dtype) -> None:
        self.has_labels = source_shares is not None

    def begin_step(self, step: int) -> None:
        self.labeller.teacher.follow_held(self.setup.network, self.start.network, self.settings.anchor)

    def prepare(self, inputs: Inputs) -> Inputs:
        assert inputs.target is not None
        pseudo, trusted = self.labeller(inputs.target), (inputs.target.regions == TRUSTED).flatten().float()
        self.is_rare = self.pixels < self.settings.rare_below * self.pixels.sum()
        if not self.has_labels and (not self.is_rare.is_cpu or self.is_rare.any()):  # asking a GPU would stall it
            pseudo = pseudo._replace(labels=self._with_rare_classes_held(pseudo.labels, inputs.target.images))
        self.pixels += mean_over_ranks(torch.zeros_like(self.pixels).index_add_(0, pseudo.labels.flatten(), trusted))
        return inputs._replace(pseudo=pseudo)

    @torch.no_grad()
    def _with_rare_classes_held(self, labels: Tensor, images: Tensor) -> Tensor:
        probabilities = Probabilities(self.start.network(images), labels.shape[-2:])
        first = torch.cat([strip.max(1).indices for _, strip in probabilities], dim=1)
        return torch.where(self.is_rare[first] | self.is_rare[labels], first, labels)

    def passes(self) -> list[StudentPass]:
        return [StudentPass("mixed", self._view, [self._supervision])]

    def _supervision(self, prediction: Prediction, view: View) -> Losses:
        rare = None if self.has_labels else self.is_rare
        return Supervision("mixed", dice=self.settings.dice.weight, dice_classes=rare)(prediction, view)

    def _view(self, inputs: Inputs) -> View:
        """Each target crop with a box of a labelled one, if there are any, or else of its neighbour in the batch."""
        assert inputs.target is not None and inputs.pseudo is not None
        target, weights = inputs.target._replace(labels=inputs.pseudo.labels), inputs.pseudo.weights
        neighbours = Crops(target.images.roll(1, 0), target.labels.roll(1, 0), target.regions.roll(1, 0))
        other = inputs.source if self.has_labels else neighbours
        pasted = pasted_pixels(other, "box")
        return View(
            self.settings.augmentation(torch.where(pasted[:, None], other.images, target.images)),
            torch.where(pasted, other.labels, target.labels),
            torch.where(pasted, 1.0 if self.has_labels else weights.roll(1, 0), weights),
        )
