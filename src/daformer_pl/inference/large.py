"""Predicting a raster that is too large to hold, one window at a time."""

import logging
from collections.abc import Iterator
from itertools import product

import numpy as np
from tqdm import tqdm

from daformer_pl.core.drawing import overlay
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.preprocessing import (
    Preprocessing,
    Size,
    ValueRange,
    finite,
    levels,
    real_pixels,
    rescale,
    take_bands,
    used_bands,
)
from daformer_pl.data.decoding import read_windows
from daformer_pl.data.geo import TILE
from daformer_pl.data.picture import picture_of
from daformer_pl.data.storage import File
from daformer_pl.data.windows import Box, training_windows
from daformer_pl.inference.predictor import Predictor, Result

log = logging.getLogger(__name__)

SIDE = 2048  # of a window, about
UNTILED_SIDE = 1024  # for a model that predicts images whole
LEAST_MARGIN = 32
SAMPLES = 16  # windows that decide on the value range
PREVIEW_SIDE = 4096


def _layout(how: Preprocessing) -> tuple[int, int]:
    """A window's side, and the margin of context round it: together, they just fill some of the model's own tiles."""
    margin = max(how.overlap // 2, LEAST_MARGIN)
    if how.tile is None:
        seen = UNTILED_SIDE
    else:
        stride = how.tile - how.overlap
        seen = max(1, round(SIDE * min(1, how.scale) / stride)) * stride + how.overlap - 2 * margin
    return max(1, int(seen / how.scale) // TILE) * TILE, int(margin / how.scale)


def _value_range(how: Preprocessing, file: File, size: Size) -> ValueRange | None:
    """One for the whole raster, as windows that chose their own would not match."""
    if not how.domains:
        return None
    windows = training_windows(size)
    order = np.random.default_rng(0).permutation(len(windows))
    found = []
    for raster in read_windows(file, (windows[index] for index in order)):
        pixels, missing = picture_of(raster, how.select, how.bands)
        image = np.atleast_3d(pixels)
        bands = used_bands(image, how.select, str(file), how.bands)
        if len(bands) != how.bands:  # which conforming it reports
            return None
        image, missing = take_bands(image, bands), None if missing is None else take_bands(missing, bands)
        if (real := real_pixels(missing)) is None or real.any():
            found.append(levels(finite(image, missing, str(file)), missing))
        if len(found) == SAMPLES:
            break
    return min(how.domains, key=lambda domain: sum(map(domain.distance, found))).value_range


def predict_windows(
    predictor: Predictor, file: File, size: Size, confidence: bool
) -> Iterator[tuple[Box, np.ndarray, Result]]:
    """Each window that has data: its place, its conformed pixels and its result."""
    how = predictor.preprocessing
    if how.resize:
        log.warning("%s is a large raster, so it is predicted at its own scale, not fitted to resize.", file)
    side, margin = _layout(how)
    rows, columns = ([slice(start, min(start + side, length)) for start in range(0, length, side)] for length in size)
    boxes = list(product(rows, columns))
    wider = [_widened(box, margin, side, size) for box in boxes]
    value_range = _value_range(how, file, size)
    rasters = tqdm(read_windows(file, wider), str(file), len(boxes), unit="window")
    for box, (around_rows, around_columns), raster in zip(boxes, wider, rasters, strict=True):
        inner = _shifted(box[0], around_rows.start), _shifted(box[1], around_columns.start)
        image, missing = picture_of(raster, how.select, how.bands)
        if missing is not None and missing[inner].all():
            continue
        pixels, real = how.conform_picture(image, missing, str(file), value_range)
        (result,) = predictor.predict_prepared([rescale(pixels, how.scale)], pixels.shape[:2], confidence)
        mask, certainty = result.only_where(real)
        yield box, pixels[inner], Result(mask[inner], None if certainty is None else certainty[inner])


def _widened(box: Box, margin: int, side: int, size: Size) -> Box:
    """A sliver at the far edge gets the context of half a window."""
    rows, columns = (
        slice(max(0, min(span.start, length - side // 2) - margin), min(length, span.stop + margin))
        for span, length in zip(box, size, strict=True)
    )
    return rows, columns


def _shifted(span: slice, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)


class Preview:
    """The overlay of every few pixels, black where there is no data."""

    def __init__(self, size: Size) -> None:
        self.step = -(-max(size) // PREVIEW_SIDE)
        self.picture = np.zeros((*(-(-side // self.step) for side in size), 3), np.uint8)

    def add(self, box: Box, pixels: np.ndarray, mask: np.ndarray, labels: LabelSet) -> None:
        grid = tuple(slice(-span.start % self.step, None, self.step) for span in box)
        place = tuple(slice(-(-span.start // self.step), -(-span.stop // self.step)) for span in box)
        if (classes := np.ascontiguousarray(mask[grid])).size:
            self.picture[place] = overlay(pixels[grid], classes, labels) * (classes != IGNORE)[..., None]
