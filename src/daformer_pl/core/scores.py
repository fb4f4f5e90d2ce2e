"""The shape of scores, in memory and in `metrics.json`. Nothing here imports torch."""

from typing_extensions import TypedDict  # pydantic checks typing's only from Python 3.12


class Mean(TypedDict):
    miou: float | None
    classes_averaged: int


class Scores(Mean):
    iou: dict[str, float | None]
    extra_means: list[Mean]


class SetScores(Scores):
    set: str
    split: str
    images: int


class Metrics(SetScores):
    """The first set's scores are at the top level."""

    step: int | None
    network: str
    other_sets: list[SetScores]
