"""Scores, all derived from one confusion matrix."""

from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchmetrics.classification import MulticlassConfusionMatrix

from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.scores import ByClass, Mean, Scores

SCORED_AT_ONCE = 1 << 22  # pixels
RESAMPLES = 1000


class Counts(NamedTuple):
    """`images` holds each image's `margins`, and `places` their order in the set."""

    matrix: Tensor
    images: list[np.ndarray]
    places: list[int]


class Confusion(MulticlassConfusionMatrix):
    """One rank's pixel counts. On MPS and with deterministic algorithms, torchmetrics' own take pixels × classes²."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes, IGNORE, validate_args=False, sync_on_compute=False)
        self.images: list[np.ndarray] = []
        self.places: list[int] = []

    def update(self, preds: Tensor, target: Tensor, place: int = 0) -> None:
        """With B×H×W masks. `place` orders the batch among those of all ranks."""
        for guess, truth in zip(preds, target, strict=True):
            matrix = confusion_of(guess, truth, self.num_classes)
            self.confmat += matrix
            self.images.append(margins(matrix.cpu().numpy()))
            self.places.append(place)

    def counts(self) -> Counts:
        return Counts(self.compute().cpu(), self.images, self.places)


def confusion_of(guesses: Tensor, truths: Tensor, classes: int) -> Tensor:
    counts = torch.zeros(classes**2 + 1, dtype=torch.long, device=guesses.device)
    for guess, truth in zip(*(mask.flatten().split(SCORED_AT_ONCE) for mask in (guesses, truths)), strict=True):
        cells = torch.where(truth == IGNORE, classes**2, truth.int() * classes + guess)
        counts += torch.bincount(cells, minlength=classes**2 + 1)
    return counts[:-1].view(classes, classes)


def joined(ranks: Sequence[Counts]) -> tuple[Tensor, np.ndarray]:
    """The set's confusion matrix, and the margins of its images in their order."""
    order = np.argsort([place for rank in ranks for place in rank.places], kind="stable")
    images = np.stack([image for rank in ranks for image in rank.images])
    return torch.stack([rank.matrix for rank in ranks]).sum(0), images[order]


def margins(confusion: np.ndarray) -> np.ndarray:
    """3×classes: each class's rightly predicted pixels, its true ones, and its predicted ones."""
    return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])


def _mean(values: ByClass, without: Collection[str] = ()) -> Mean:
    kept = [value for name, value in values.items() if value is not None and name not in without]
    return {"miou": fmean(kept) if kept else None, "classes_averaged": len(kept)}


def scores_from_margins(counts: np.ndarray, labels: LabelSet) -> Scores:
    """In percent. A class in neither truth nor prediction is None; otherwise 0/0 is 0, as in scikit-learn."""
    hits, true, predicted = counts

    def ratios(parts: np.ndarray, wholes: np.ndarray) -> ByClass:
        return {
            name: float(100 * part / (whole or 1)) if seen and name not in labels.unscored else None
            for name, part, whole, seen in zip(labels.names, parts, wholes, true + predicted, strict=True)
        }

    iou, dice = ratios(hits, true + predicted - hits), ratios(2 * hits, true + predicted)
    precision, recall = ratios(hits, predicted), ratios(hits, true)
    return {
        **_mean(iou),
        "miou_interval": None,
        "mean_dice": _mean(dice)["miou"],
        "mean_precision": _mean(precision)["miou"],
        "mean_recall": _mean(recall)["miou"],
        "iou": iou,
        "dice": dice,
        "precision": precision,
        "recall": recall,
        "extra_means": [_mean(iou, names) for names in labels.extra_means],
    }


def scores(confusion: np.ndarray, labels: LabelSet, images: np.ndarray | None = None) -> Scores:
    """From a matrix with one row per true class and, for the interval, the margins of each image."""
    result = scores_from_margins(margins(confusion), labels)
    result["miou_interval"] = None if images is None else miou_interval(images, labels)
    return result


def miou_interval(images: np.ndarray, labels: LabelSet) -> list[float] | None:
    """The middle 95% of the mIoUs of sets that are redrawn from the images. None for fewer than two."""
    counts = images[..., [name not in labels.unscored for name in labels.names]].astype(float)
    counts = counts[counts.any((1, 2))]
    if len(counts) < 2:
        return None
    rng, number = np.random.default_rng(0), len(counts)
    draws = (np.bincount(rng.integers(number, size=number), minlength=number) for _ in range(RESAMPLES))
    hits, true, predicted = np.stack([np.tensordot(drawn, counts, 1) for drawn in draws], axis=1)
    unions = true + predicted - hits
    mious = 100 * (hits / unions.clip(min=1)).sum(1) / (unions > 0).sum(1)
    return np.percentile(mious, [2.5, 97.5]).tolist()
