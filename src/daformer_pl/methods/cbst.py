"""CBST (Zou et al., ECCV 2018): rounds of self-training on stored labels, with a threshold for each class."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from daformer_pl.core.batch import Cropping, Needs, Prediction, Stored
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.optim import Schedule
from daformer_pl.core.options import Config, Share, Weight
from daformer_pl.core.tensors import resized_rows
from daformer_pl.data.target_images import WholeImage
from daformer_pl.methods.base import ConfiguredMethod, MethodModule, Stage, StudentPass, divided, register_method
from daformer_pl.methods.labelling import Labelling
from daformer_pl.methods.source import SourceStage
from daformer_pl.uda.augment import Augmentation, gaussian_blur
from daformer_pl.uda.terms import Losses, Term, View, distance_from_uniform
from daformer_pl.uda.views import Inputs

log = logging.getLogger(__name__)

POOLED = 4  # every so many pixels of a class count toward its threshold
# Confidences are counted by the half-precision bits of this multiple of -log(confidence), which keeps them in order.
_DOUBT_SCALE, _BINS = 1024, 31 * 1024 - 1


def confidence_counts(confidence: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """K×bins, the most confident first, of every fourth of each class's pixels. Both are flat."""
    order = predicted.argsort(stable=True)
    confidence, predicted = confidence[order], predicted[order]
    is_pooled = (torch.arange(len(order), device=order.device) - torch.searchsorted(predicted, predicted)) % POOLED == 0
    doubt = confidence[is_pooled].double().clamp(max=1).log().abs() * _DOUBT_SCALE
    bins = doubt.half().view(torch.int16).long().clamp(max=_BINS - 1)
    return torch.bincount(predicted[is_pooled] * _BINS + bins, minlength=classes * _BINS).view(classes, _BINS)


def class_thresholds(counts: Tensor, portion: float) -> Tensor:
    """λ: the confidence that this portion of each class's pixels reach, or 1 if that is less than one of them."""
    rank = (counts.sum(1).double() * portion).floor()
    bins = (counts.cumsum(1) < rank[:, None]).sum(1)
    doubt = (bins + 1).short().view(torch.half).double() / _DOUBT_SCALE  # the next bin's, so that all of this one pass
    return torch.where(rank > 0, (-doubt).exp(), 1).float()


def balanced_labels(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """Of K×H×W: the class that is furthest above its threshold, which need not be the likeliest."""
    ratio, labels = (probabilities / thresholds[:, None, None]).max(0)
    return labels.where(ratio >= 1, IGNORE)


def spatial_prior(places: Tensor) -> Tensor:
    """From K×h×w counts: smoothed, with one sum for all classes, and at most 1."""
    for _ in range(4):  # σ is then 2 cells
        places = gaussian_blur(places[None], torch.ones(1))[0]
    places = places + 1e-3 * places.mean((1, 2), keepdim=True).clamp(min=1e-6)
    places = places / places.sum((1, 2), keepdim=True)
    return places / places.max()


@register_method("cbst")
class CBST(SourceStage):
    """One round. Its stages are a source model, and then the rounds."""

    class Settings(SourceStage.Settings):
        """docs/baselines.md explains them. Each `_growth` is added in every round after the first."""

        rare_class_sampling: bool = False  # it makes false rare pixels, which the thresholds then turn into labels
        source_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
        rounds: PositiveInt = 4
        round_growth: Weight = 0.0
        round_rate: PositiveFloat = 1.0
        round_schedule: Config = Field(default_factory=dict)
        round_cropping: Cropping | None = None
        augmentation: Augmentation = Augmentation()
        portion: Annotated[float, Field(gt=0, le=1)] = 0.5
        portion_growth: Weight = 0.1
        largest_portion: Annotated[float, Field(gt=0, le=1)] = 0.9
        source_crops: Share = 0.5
        source_crops_growth: Weight = 0.0
        target_images: PositiveInt | None = None
        labelling_scale: PositiveFloat = 1.0
        flip: bool = False
        rare_share: Share = 0.001
        rare_chance: Share = 0.8
        spatial_prior: bool = False
        mrkld: Weight = 0.0
        rounds_before: NonNegativeInt = 0

    settings: Settings
    uses_target = True

    @classmethod
    def needs(cls, settings: MethodModule.Settings) -> Needs:
        assert isinstance(settings, CBST.Settings)
        stored = Stored(most_images=settings.target_images, rare_chance=settings.rare_chance)
        return replace(super().needs(settings), cropping=settings.round_cropping or settings.cropping, stored=stored)

    @classmethod
    def stages(cls, settings: MethodModule.Settings, schedule: Schedule) -> list[Stage]:
        assert isinstance(settings, CBST.Settings)
        lengths = [1 + index * settings.round_growth for index in range(settings.rounds)]
        shares = [settings.source_share, *(each / sum(lengths) * (1 - settings.source_share) for each in lengths)]
        source, *rounds = divided(schedule, shares)
        stages = [Stage("source", cls.baseline(settings), source)] if source else []
        for index, each in enumerate(filter(None, rounds), settings.rounds_before):
            method = ConfiguredMethod(cls, settings.model_copy(update={"rounds_before": index}))
            own = each.changed(settings.round_rate, settings.round_schedule, "loss.round_schedule")
            stages.append(Stage(f"round_{index + 1}", method, own))
        return stages

    def label(self, target: Labelling) -> None:
        settings, classes = self.settings, len(self.setup.labels)
        prior = None
        if settings.spatial_prior:
            prior = target.kept("prior", lambda: spatial_prior(target.images.source_places())).to(target.device)
        strips = partial(self._strips, target, prior)
        numbers = self._chosen_images(target)

        def count(image: WholeImage) -> Tensor:
            parts = ((*strip.max(0), trusted) for strip, trusted in strips(image))
            return torch.as_tensor(sum(confidence_counts(best[on], ids[on], classes) for best, ids, on in parts))

        counts = target.kept("confidences", lambda: target.total(numbers, "Finding thresholds", count))
        portion = settings.portion + settings.rounds_before * settings.portion_growth
        thresholds = class_thresholds(counts, min(portion, max(settings.largest_portion, settings.portion)))
        shares = counts.sum(1) / counts.sum().clamp(min=1)
        figures = zip(self.setup.labels.names, shares.tolist(), thresholds.tolist(), strict=True)
        log.info("Predicted shares and thresholds: %s.", ", ".join("{} {:.2%} {:.3f}".format(*row) for row in figures))
        thresholds = thresholds.to(target.device)

        def label(image: WholeImage) -> Tensor:
            return torch.cat(
                [balanced_labels(strip, thresholds).where(on, IGNORE).byte() for strip, on in strips(image)]
            )

        target.write(numbers, label, rare=(shares < settings.rare_share).nonzero()[:, 0].tolist())

    def _strips(self, target: Labelling, prior: Tensor | None, image: WholeImage) -> Iterator[tuple[Tensor, Tensor]]:
        probabilities, (height, width) = (
            target.probabilities(self.settings.flip, self.settings.labelling_scale),
            (image.regions.shape),
        )
        for rows, strip, trusted in target.strips(image, probabilities):
            if prior is not None:
                strip = strip * resized_rows(prior[None], (height, width), rows.start, rows.stop)[0]
            yield strip, trusted

    def _chosen_images(self, target: Labelling) -> Sequence[int]:
        """Those in which the source model is surest of its classes."""
        numbers, most, classes = range(len(target.images)), self.settings.target_images, len(self.setup.labels)
        if most is None or most >= len(numbers):
            return numbers

        def sureness(image: WholeImage) -> float:
            sums = torch.zeros(2, classes, dtype=torch.float64)
            for strip, trusted in self._strips(target, None, image):
                confidence, predicted = (each[trusted].cpu() for each in strip.max(0))
                sums += torch.stack([predicted.bincount(each, classes) for each in (confidence.double(), None)])
            return float((sums[0] / sums[1]).nanmean().nan_to_num())

        def ranked() -> Tensor:
            scores = target.each(numbers, "Ranking images", sureness)
            return torch.tensor(sorted(sorted(numbers, key=lambda number: -scores[number])[:most]))

        return target.kept("images", ranked, "round_1" if self.settings.rounds_before else None).tolist()

    def passes(self) -> list[StudentPass]:
        return [StudentPass("pooled", self._pooled_view, [self.supervision("pooled"), *self._regulariser()])]

    def _pooled_view(self, inputs: Inputs) -> View:
        """Each crop of the batch is the source's or the target's."""
        settings, source, target = self.settings, inputs.source, inputs.target
        assert target is not None
        chance = settings.source_crops + settings.rounds_before * settings.source_crops_growth
        self.is_target = is_target = torch.rand(len(source.images), 1, 1, device=source.images.device) >= chance
        images = settings.augmentation(torch.where(is_target[:, None], target.images, source.images))
        return View(images, torch.where(is_target, target.labels, source.labels))

    def _regulariser(self) -> list[Term]:
        def mrkld(prediction: Prediction, view: View) -> Losses:
            counted = self.is_target & (view.labels != IGNORE)
            return {"mrkld": self.settings.mrkld * distance_from_uniform(prediction.heads[0].logits, counted)}

        return [mrkld] if self.settings.mrkld else []
