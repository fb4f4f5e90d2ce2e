"""One model's scores for people: a table, a line for each image, and a page."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from daformer_pl.core.drawing import colourise
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.metrics import scores_from_margins
from daformer_pl.core.scores import Metrics, Scores, SetScores, foreground
from daformer_pl.data.own_output import require_ours
from daformer_pl.reporting.pages import PAGE_SIGN, embedded, write_csv, write_page
from daformer_pl.reporting.tables import Table, number

PAGE, CSV = "scores.html", "images.csv"
TITLES = {"iou": "IoU", "dice": "Dice", "precision": "precision", "recall": "recall"}
MEANS = {"iou": "miou", "dice": "mean_dice", "precision": "mean_precision", "recall": "mean_recall"}
WRONG = 255, 0, 60


class Shown(NamedTuple):
    name: str
    miou: float
    image: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray


class SetDetails(NamedTuple):
    """`counts` holds the margins of the images that `names` lists."""

    confusion: np.ndarray
    names: list[str]
    counts: np.ndarray
    worst: list[Shown]


def _kinds(scores: Scores) -> dict[str, tuple[dict[str, float | None], float | None]]:
    """Each kind of score that is there: by class, and its mean."""
    values = cast(dict[str, Any], scores)
    return {kind: (values[kind], values[mean]) for kind, mean in MEANS.items() if kind in values}


def headline(result: Scores) -> str:
    text = f"mIoU ({result['classes_averaged']} classes) {number(result['miou'])}"
    if interval := result.get("miou_interval"):
        text += f", 95% interval over images {number(interval[0])} to {number(interval[1])}"
    if first := foreground(list(result["iou"])):
        own = ", ".join(f"{TITLES[kind]} {number(values[first])}" for kind, (values, _) in _kinds(result).items())
        return f"{first}: {own}. With the background: {text}"
    return text


def score_table(result: SetScores, metrics: Metrics) -> Table:
    kinds, first = _kinds(result), foreground(list(result["iou"]))
    names = sorted(result["iou"], key=lambda name: name != first)
    rows = [[name, *(number(values[name]) for values, _ in kinds.values())] for name in names]
    rows.append([f"mean ({result['classes_averaged']} classes)", *(number(mean) for _, mean in kinds.values())])
    for extra in result["extra_means"]:
        rows.append([f"mean ({extra['classes_averaged']} classes)", number(extra["miou"]), *[""] * (len(kinds) - 1)])
    step = "" if metrics["step"] is None else f" at step {metrics['step']}"
    title = f"{result['set']} (split {result['split']}, {result['images']} images), {metrics['network']}{step}"
    return Table(title, ["class", *(TITLES[kind] for kind in kinds)], rows)


def _image_rows(details: Mapping[str, SetDetails], labels: LabelSet) -> Iterator[list[object]]:
    first = foreground(list(labels.names))
    by_class = [(kind, name) for name in labels.names if name != first for kind in MEANS]
    columns = [*((kind, first) for kind in MEANS if first), *((kind, None) for kind in MEANS), *by_class]
    yield ["image", "set", *(MEANS[kind] if name is None else f"{kind}/{name}" for kind, name in columns), "pixels"]
    for title, each in details.items():
        for image, counts in zip(each.names, each.counts, strict=True):
            kinds = _kinds(scores_from_margins(counts, labels))
            values = (kinds[kind][1] if name is None else kinds[kind][0][name] for kind, name in columns)
            yield [image, title, *(value and round(value, 4) for value in values), counts[1].sum()]


def _pictures(shown: Shown, labels: LabelSet) -> dict[str, str]:
    image = cv2.resize(shown.image, shown.truth.shape[::-1])
    wrong = (shown.truth != shown.prediction) & (shown.truth != IGNORE)
    pictures = {
        "image": image,
        "label": colourise(shown.truth, labels),
        "prediction": colourise(shown.prediction, labels),
        "wrong pixels": np.where(wrong[..., None], np.array(WRONG, np.uint8), image // 2),
    }
    return {title: embedded(picture) for title, picture in pictures.items()}


def require_own_sheets(output: Path) -> None:
    require_ours(output / PAGE, PAGE_SIGN)
    require_ours(output / CSV, b"image,set,")


def write_sheets(output: Path, metrics: Metrics, details: Mapping[str, SetDetails], labels: LabelSet) -> None:
    write_csv(output / CSV, _image_rows(details, labels))
    sets = []
    for result in (metrics, *metrics["other_sets"]):
        confusion, *_, worst = details[result["set"]]
        seen = np.flatnonzero(confusion.sum(0) + confusion.sum(1))
        confusion = confusion[np.ix_(seen, seen)]
        shares = 100 * confusion / confusion.sum(1, keepdims=True).clip(min=1)
        sets.append(
            {
                "headline": headline(result),
                "table": score_table(result, metrics),
                "classes": [labels.names[index] for index in seen],
                "confusion": np.stack([confusion, shares], axis=2).tolist(),
                "worst": [(each.name, number(each.miou), _pictures(each, labels)) for each in worst],
            }
        )
    legend = list(zip(labels.names, labels.palette, strict=True))
    write_page(output / PAGE, "scores.html", "Scores", sets=sets, legend=legend)
