"""What models make of unlabelled images: compare.html, compare.json, and a sheet of pictures."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from daformer_pl.core.drawing import colourise, displayable, overlay, sheet
from daformer_pl.core.files import write_json
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.data.own_output import require_ours
from daformer_pl.data.reading import Reader
from daformer_pl.inference.comparison import Comparison, Entrant, cut, places
from daformer_pl.inference.evidence import WITNESSES
from daformer_pl.inference.predictor import Predictor
from daformer_pl.reporting.pages import PAGE_SIGN, embedded, write_page
from daformer_pl.reporting.tables import Table, number

PAGE, RESULT = "compare.html", "compare.json"
SHOWN, TARGET_ROWS = 8, 4


def require_own_comparison(folder: Path) -> None:
    require_ours(folder / PAGE, PAGE_SIGN)
    require_ours(folder / RESULT, b'"ranking"')


def evidence_table(comparison: Comparison) -> Table:
    rows = [
        [comparison.names[model], *map(number, [*comparison.points[model], comparison.points[model].sum()])]
        for model in comparison.ranking
    ]
    return Table(f"Evidence from {len(comparison.windows)} windows, best first", ["model", *WITNESSES, "in all"], rows)


def _pictures(comparison: Comparison, window: int, labels: LabelSet) -> list[tuple[str, str]]:
    picture, real = comparison.pictures[window], comparison.windows[window].real.numpy()
    shown = [("image", embedded(picture))]
    for model in comparison.ranking:
        ids = np.where(real, comparison.answers[model][window].plain.numpy(), IGNORE).astype(np.uint8)
        mask = cv2.resize(ids, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        shown.append((comparison.names[model], embedded(overlay(picture, mask, labels))))
    return shown


def target_sheet(predictor: Predictor, readers: Sequence[Reader]) -> np.ndarray:
    """Parts of a few unlabelled images, beside the model's predictions."""
    entrant, rows = Entrant("", predictor, readers), []
    for place in places([entrant], TARGET_ROWS, of_tile=2):
        pixels = cut(entrant, place)
        (result,) = predictor.predict_prepared([pixels], pixels.shape[:2])
        both, alone = overlay(pixels, result.mask, predictor.labels), colourise(result.mask, predictor.labels)
        rows.append([("target image", displayable(pixels)), ("prediction", alone), ("both", both)])
    return sheet(rows, cell_width=320)


def write_comparison(folder: Path, comparison: Comparison, labels: LabelSet, verdict: str, **facts: object) -> None:
    names, ranking, shares = comparison.names, comparison.ranking, comparison.shares
    rows = [[name, *(f"{shares[model, index]:.2%}" for model in ranking)] for index, name in enumerate(labels.names)]
    ranked, sure = [names[model] for model in ranking], comparison.first_doubt is None
    write_page(
        folder / PAGE,
        "compare.html",
        "Comparison without labels",
        sure=sure,
        verdict=verdict,
        tables=[evidence_table(comparison), Table("Each class's share of the pixels", ["class", *ranked], rows)],
        legend=list(zip(labels.names, labels.palette, strict=False)),
        disputed=[
            (comparison.window_names[window], f"{share:.0%}", _pictures(comparison, window, labels))
            for window, share in comparison.disputed()[:SHOWN]
        ],
    )
    models = {
        names[model]: {
            "evidence": dict(zip(WITNESSES, comparison.points[model].round(2).tolist(), strict=True)),
            "shares": dict(zip(labels.names, shares[model].round(6).tolist(), strict=True)),
            "surely_better_than": [names[other] for other in ranking if comparison.doubt(model, other) is None],
        }
        for model in ranking
    }
    result = {"ranking": ranked, "sure": sure, "verdict": verdict, "windows": len(comparison.windows), "models": models}
    write_json(folder / RESULT, result | facts)
