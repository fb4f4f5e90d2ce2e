"""The `compare` command."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, field_validator

from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Config, Options, UserPath
from daformer_pl.core.preprocessing import Pages
from daformer_pl.core.run_folder import RunFolder
from daformer_pl.core.runtime import tune_allocator
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.description import ImageSet
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.reading import Reader
from daformer_pl.data.survey import Survey
from daformer_pl.inference.comparison import Entrant, compare_models
from daformer_pl.inference.predictor import Predictor
from daformer_pl.reporting.comparison_page import PAGE, evidence_table, require_own_comparison, write_comparison

log = logging.getLogger(__name__)

MOST_MODELS = 20


class CompareSettings(Options):
    checkpoints: list[str]
    plugins: str | list[str] | None
    input: UserPath
    output: UserPath
    windows: Annotated[int, Field(ge=1, le=1000)]
    bands: tuple[NonNegativeInt, ...] | None
    value_range: tuple[float, float] | None
    pages: Pages | None
    device: str
    precision: str

    @field_validator("checkpoints", mode="before")
    @classmethod
    def _distinct_models(cls, names: object) -> list[str]:
        if not isinstance(names, list) or not 2 <= len(names) <= MOST_MODELS:
            raise UserError(f"give 2 to {MOST_MODELS} models, as in 'checkpoints=[runs/a,runs/b]'.")
        if len(set(map(str, names))) < len(names):
            raise UserError("a model is named twice. Name each once.")
        return list(map(str, names))


def compare(config: Config) -> None:
    settings = CompareSettings.parse(config)
    if RunFolder(settings.output).record():
        raise UserError(
            f"{settings.output} is a training run, whose own comparison belongs there. Choose another output."
        )
    require_own_comparison(settings.output)
    tune_allocator()
    options = settings.model_dump(include={"device", "precision", "value_range", "pages"})
    predictors = {name: Predictor.load(Path(name), select=settings.bands, **options) for name in settings.checkpoints}
    first_name, first = next(iter(predictors.items()))
    for name, predictor in predictors.items():
        if predictor.labels.names != first.labels.names:
            raise UserError(
                f"{name} has the classes {list(predictor.labels.names)}, but {first_name} has "
                f"{list(first.labels.names)}. Compare models with the same classes, in the same order."
            )
    how = first.preprocessing
    survey = Survey.take(first.labels, (), [ImageSet(images=settings.input, pages=how.pages)], (), how.select)
    survey.require_sound()
    settings.output.mkdir(parents=True, exist_ok=True)  # so that a bad place shows before the long part
    entrants = [Entrant(name, each, [_reader(survey.target[0], each)]) for name, each in predictors.items()]
    comparison = compare_models(entrants, settings.windows)
    best, doubt = comparison.names[comparison.ranking[0]], comparison.first_doubt
    verdict = f"Not sure: {best} ranks first, but {doubt}." if doubt else f"Sure: {best} is the best on these images."
    write_comparison(settings.output, comparison, first.labels, verdict)
    evidence_table(comparison).print()
    log.info("%s\nTheir predictions are side by side in %s.", verdict, settings.output / PAGE)


def _reader(inventory: Inventory, predictor: Predictor) -> Reader:
    image_set = inventory.image_set.model_copy(update={"resize": predictor.preprocessing.resize})
    return Reader(replace(inventory, image_set=image_set), predictor.labels, predictor.preprocessing, ArrayCache(0))
