"""What a run that needs no labels takes from a trained model: its `teacher`, or a source-free run's `init`."""

from pathlib import Path
from typing import NamedTuple

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.preprocessing import Preprocessing
from daformer_pl.inference.checkpoint import Card

# The model must see the values that it knows. Its windows need not be those of another network.
_VALUES = {"select", "value_range", "domains", "pages", "scale", "source_scale"}
_WINDOWS = {"tile", "overlap"}


class Inheritance(NamedTuple):
    path: Path | None
    labels: LabelSet
    preprocessing: Preprocessing
    symmetries: tuple[str, ...]

    def agreed(self, given: LabelSet | None) -> LabelSet:
        if given and given.names != self.labels.names:
            names = ", ".join(self.labels.names)
            raise UserError(f"data.classes differ from those of {self.path}: {names}. Leave them out.")
        return given or self.labels


def inheritance(card: Card, path: Path | None, keeps_network: bool) -> Inheritance:
    values = card.preprocessing.model_dump(include=_VALUES, exclude_none=True)
    how = Preprocessing.parse(values | card.preprocessing.model_dump(include=_WINDOWS if keeps_network else set()))
    return Inheritance(path, card.labels, how, card.symmetries)
