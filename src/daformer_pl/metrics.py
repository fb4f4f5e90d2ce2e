"""Scores, all derived from one confusion matrix."""

from collections.abc import Collection
from statistics import fmean
from typing import Any

import numpy as np

from daformer_pl.labels import LabelSet


def scores(confusion: np.ndarray, labels: LabelSet) -> dict[str, Any]:
    """IoU in percent from a matrix with one row per true class. A class in neither truth nor prediction is None."""
    hits = confusion.diagonal()
    unions = confusion.sum(0) + confusion.sum(1) - hits
    iou = {
        name: float(100 * hit / union) if union and name not in labels.unscored else None
        for name, hit, union in zip(labels.names, hits, unions, strict=True)
    }

    def mean_without(names: Collection[str]) -> dict[str, Any]:
        values = [value for name, value in iou.items() if value is not None and name not in names]
        return {"miou": fmean(values) if values else None, "classes_averaged": len(values)}

    return {**mean_without(()), "iou": iou, "extra_means": [mean_without(names) for names in labels.extra_means]}
