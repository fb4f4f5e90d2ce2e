"""Ranking models on unlabelled images, and saying whether the evidence suffices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from tqdm import tqdm

from daformer_pl.core.drawing import displayable
from daformer_pl.core.preprocessing import Size, fitted_size, rescale
from daformer_pl.core.tensors import to_unit_range
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import Box, box_with_data
from daformer_pl.inference.evidence import Answer, Jury, Window, points
from daformer_pl.inference.predictor import Predictor

SEEN_SIDE, MOST_SEEN_SIDE = 0.75, 512  # of a window: as a share of the models' tile, and in pixels
GRID = 96  # cells along a window's longer side
DISTURBED_SCALE = 0.8
MARGIN, DISSENT = 4.0, 0.5  # points: the least lead in all, and the most by which one witness may disagree
RESAMPLINGS, SUPPORT = 400, 0.95
FEWEST_WINDOWS = 8


class Entrant(NamedTuple):
    """`readers` give the same images to every entrant, each conformed and resized as its model wants them."""

    name: str
    predictor: Predictor
    readers: Sequence[Reader]


class Place(NamedTuple):
    """`box` is in pixels of the first entrant's image, which has `size`."""

    which: int
    number: int
    box: Box
    size: Size


@dataclass(frozen=True)
class Comparison:
    """`answers` is models × windows; `sums` is models × windows × what `points` takes."""

    names: list[str]
    window_names: list[str]
    pictures: list[np.ndarray]
    windows: list[Window]
    answers: list[list[Answer]]
    sums: np.ndarray

    @cached_property
    def points(self) -> np.ndarray:
        return points(self.sums.sum(1))

    @property
    def ranking(self) -> list[int]:
        return np.argsort(-self.points.sum(1), kind="stable").tolist()

    @property
    def shares(self) -> np.ndarray:
        """Models × classes."""
        cells = self.sums[:, :, 0].sum(1)
        return cells / cells.sum(1, keepdims=True).clip(min=1)

    @cached_property
    def _resampled(self) -> np.ndarray:
        count = self.sums.shape[1]
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLINGS)
        return np.stack([points(np.tensordot(each, self.sums, (0, 1))).sum(1) for each in draws])

    def lead(self, one: int, other: int) -> float:
        return float((self.points[one] - self.points[other]).sum())

    def doubt(self, better: int, worse: int) -> str | None:
        """Why it is not sure that the one is better, or None if it is."""
        if len(self.windows) < FEWEST_WINDOWS:
            return f"there are fewer than {FEWEST_WINDOWS} windows to judge by"
        if self.lead(better, worse) < MARGIN:
            return "the evidence for them is too close"
        if (self.points[better] - self.points[worse]).min() < -DISSENT:
            return "the kinds of evidence contradict each other"
        if np.mean(self._resampled[:, better] > self._resampled[:, worse]) < SUPPORT:
            return "the lead depends on which images are looked at"
        return None

    @property
    def first_doubt(self) -> str | None:
        """That the first of the ranking is better than each of the others."""
        best, *others = self.ranking
        return next(filter(None, (self.doubt(best, other) for other in others)), None)

    def disputed(self) -> list[tuple[int, float]]:
        """Each window with the share of it on which the models differ, the largest first."""
        shares = []
        for number, window in enumerate(self.windows):
            ids = torch.stack([answers[number].plain for answers in self.answers])
            shares.append(float((ids != ids[0]).any(0)[window.real].float().mean()))
        return sorted(enumerate(shares), key=lambda entry: -entry[1])


def _enlargement(entrant: Entrant, which: int, index: int, size: Size) -> float:
    return entrant.readers[which].size(index)[0] / size[0] * entrant.predictor.preprocessing.scale


def places(entrants: Sequence[Entrant], count: int, of_tile: float = SEEN_SIDE) -> list[Place]:
    """Spread evenly over the images. One that a single window covers comes once."""
    readers, rng = entrants[0].readers, np.random.default_rng(0)
    images = [(which, index) for which, reader in enumerate(readers) for index in range(len(reader))]
    tile = min(each.predictor.preprocessing.tile or math.inf for each in entrants)
    found = {}
    for number in range(count):
        which, index = images[number * len(images) // count]
        size = readers[which].size(index)
        usual = np.exp(np.mean([np.log(_enlargement(each, which, index, size)) for each in entrants]))
        side = max(2, round(min(of_tile * tile, MOST_SEEN_SIDE) / usual))
        rows, columns = box_with_data(readers[which], index, (side, side), rng)
        box = slice(*rows.indices(size[0])[:2]), slice(*columns.indices(size[1])[:2])
        found[which, index, rows.start, columns.start] = Place(which, index, box, size)
    return list(found.values())


def cut(entrant: Entrant, place: Place) -> np.ndarray:
    """The window's pixels as the entrant's network sees them."""
    image = entrant.readers[place.which].image(place.number)
    rows, columns = (
        slice(span.start * length // whole, -(-span.stop * length // whole))
        for span, length, whole in zip(place.box, image.shape, place.size, strict=False)
    )
    return rescale(np.ascontiguousarray(image[rows, columns]), entrant.predictor.preprocessing.scale)


def _window(reader: Reader, place: Place) -> tuple[Window, np.ndarray]:
    """And its picture."""
    pixels, real = reader.image(place.number)[place.box], reader.real(place.number)
    size = fitted_size(pixels.shape[:2], (GRID, GRID))
    image = torch.nn.functional.interpolate(to_unit_range(torch.tensor(pixels[None])), size, mode="area")[0]
    real = np.ones(size, np.uint8) if real is None else real[place.box]
    cells = torch.from_numpy(cv2.resize(real, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0)
    shown = fitted_size(size, (3 * GRID, 3 * GRID))
    return Window(image, cells), cv2.resize(displayable(pixels), shown[::-1], interpolation=cv2.INTER_AREA)


def _answer(entrant: Entrant, place: Place, size: Size) -> Answer:
    pixels = cut(entrant, place)
    views = pixels, rescale(np.ascontiguousarray(pixels[:, ::-1]), DISTURBED_SCALE)
    plain, mirrored = (torch.tensor(entrant.predictor.predict_prepared([view], size)[0].mask).long() for view in views)
    return Answer(plain, mirrored.flip(-1))


def compare_models(entrants: Sequence[Entrant], count: int) -> Comparison:
    """On at most `count` windows, so its cost does not grow with the images."""
    readers, names, pictures, windows = entrants[0].readers, [], [], []
    answers: list[list[Answer]] = [[] for _ in entrants]
    for place in tqdm(places(entrants, count), "Comparing", unit="window", leave=False, delay=2, disable=None):
        window, picture = _window(readers[place.which], place)
        if not window.real.any():
            continue
        names.append(readers[place.which].inventory.pairs[place.number].name)
        pictures.append(picture)
        windows.append(window)
        for entrant, own in zip(entrants, answers, strict=True):
            own.append(_answer(entrant, place, (window.real.shape[0], window.real.shape[1])))
    jury = Jury(windows, len(entrants[0].predictor.labels))
    sums = np.stack([jury.sums(each) for each in answers])
    return Comparison([each.name for each in entrants], names, pictures, windows, answers, sums)
