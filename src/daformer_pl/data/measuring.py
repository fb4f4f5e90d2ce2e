"""The span of one 16-bit or float image's values."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from daformer_pl.core.preprocessing import levels
from daformer_pl.data.picture import FILL_VALUES

OUTLIERS = 1e-4  # hot and dead pixels do not set the value range
FAR = 4  # times the span of the other values
FEWEST_SHADES = 16  # a drawing's few flat shades are all real, however they are spaced
_BLENDED = np.ones((7, 7), np.uint8)  # how far resampling spreads a value


class Measured(NamedTuple):
    """`spans` is each band's low and high, or NaN where it has no data. See `levels`."""

    dtype: str
    spans: list[list[float]]
    levels: list[float]


def measure(image: np.ndarray, missing: np.ndarray | None, bands: list[int]) -> Measured:
    step = max(1, min(image.shape[:2]) // 512)
    spans = {}
    for band in set(bands):
        spans[band] = _plane_span(
            image[::step, ::step, band], None if missing is None else missing[::step, ::step, band]
        )
    found = levels(image, missing).reshape(2, -1)[:, bands]
    return Measured(image.dtype.name, [spans[band] for band in bands], found.ravel().tolist())


def _plane_span(plane: np.ndarray, missing: np.ndarray | None) -> list[float]:
    """Without the rim of a fill, if resampling has blended the fill into it."""
    span, fill = _span(plane.ravel() if missing is None else plane[~missing]), missing
    if plane.dtype.kind != "u" and (lowest := float(plane.min())) in FILL_VALUES:
        fill = plane == lowest if missing is None else missing | (plane == lowest)
    if fill is None:
        return span
    inner = _span(plane[cv2.dilate(fill.astype(np.uint8), _BLENDED) == 0])
    return inner if 0 < FAR * (inner[1] - inner[0]) < inner[0] - span[0] else span


def _span(values: np.ndarray) -> list[float]:
    """A lone value far from all others, such as a border of 0 or 65535, is left out."""
    if not len(values):
        return [math.nan, math.nan]
    values = np.sort(values)
    start, stop = values.searchsorted(values[0], "right"), values.searchsorted(values[-1], "left")
    if stop - start >= FEWEST_SHADES:
        rest = values[start:stop]
        low, high = float(rest[0]), float(rest[-1])
        saturated = values.dtype.kind in "iu" and values[-1] == np.iinfo(values.dtype).max
        below = low - float(values[0]) > FAR * (high - low)
        above = float(values[-1]) - high > (1 if saturated else FAR) * (high - low)
        if (below or above) and np.count_nonzero(np.diff(rest)) >= FEWEST_SHADES:
            values = values[start if below else 0 : stop if above else len(values)]
    return [_quantile(values, OUTLIERS), _quantile(values, 1 - OUTLIERS)]


def _quantile(ordered: np.ndarray, share: float) -> float:
    """As `np.quantile`, which takes several times as long as sorting."""
    index, fraction = divmod((len(ordered) - 1) * share, 1)
    below, above = float(ordered[int(index)]), float(ordered[min(int(index) + 1, len(ordered) - 1)])
    return below + (above - below) * fraction
