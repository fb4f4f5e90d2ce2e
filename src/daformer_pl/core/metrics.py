"""Scores, all derived from one confusion matrix."""

from collections.abc import Collection
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torchmetrics.classification import MulticlassConfusionMatrix

from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.scores import Mean, Scores

SCORED_AT_ONCE = 1 << 22  # pixels


class Confusion(MulticlassConfusionMatrix):
    """One rank's pixel counts. On MPS and with deterministic algorithms, torchmetrics' own take pixels × classes²."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes, IGNORE, validate_args=False, sync_on_compute=False)

    def update(self, preds: Tensor, target: Tensor) -> None:
        classes = self.num_classes
        for guess, truth in zip(*(mask.flatten().split(SCORED_AT_ONCE) for mask in (preds, target)), strict=True):
            cells = torch.where(truth == IGNORE, classes**2, truth.int() * classes + guess)
            self.confmat += torch.bincount(cells, minlength=classes**2 + 1)[:-1].view(classes, classes)


def scores(confusion: np.ndarray, labels: LabelSet) -> Scores:
    """IoU in percent from a matrix with one row per true class. A class in neither truth nor prediction is None."""
    hits = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - hits
    iou = {
        name: float(100 * hit / union) if union and name not in labels.unscored else None
        for name, hit, union in zip(labels.names, hits, unions, strict=True)
    }

    def mean_without(names: Collection[str]) -> Mean:
        values = [value for name, value in iou.items() if value is not None and name not in names]
        return {"miou": fmean(values) if values else None, "classes_averaged": len(values)}

    return {**mean_without(()), "iou": iou, "extra_means": [mean_without(names) for names in labels.extra_means]}
