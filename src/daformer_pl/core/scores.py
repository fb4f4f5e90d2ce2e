"""The shape of scores, in memory and in `metrics.json`. Nothing here imports torch."""

from typing import NotRequired, TypedDict

from daformer_pl.core.labels import is_background

ByClass = dict[str, float | None]


class Mean(TypedDict):
    miou: float | None
    classes_averaged: int


class Scores(Mean):
    """Files from before release 0.5 lack what is not required."""

    iou: ByClass
    extra_means: list[Mean]
    miou_interval: NotRequired[list[float] | None]
    dice: NotRequired[ByClass]
    precision: NotRequired[ByClass]
    recall: NotRequired[ByClass]
    mean_dice: NotRequired[float | None]
    mean_precision: NotRequired[float | None]
    mean_recall: NotRequired[float | None]


class SetScores(Scores):
    set: str
    split: str
    images: int


class Metrics(SetScores):
    """The first set's scores are at the top level."""

    step: int | None
    network: str
    other_sets: list[SetScores]


def foreground(names: list[str]) -> str | None:
    """Of two classes the second, unless that is called the background."""
    if len(names) != 2:
        return None
    return names[0] if is_background(names[1]) else names[1]
