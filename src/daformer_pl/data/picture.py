"""A raster as an image: the values that a viewer shows, and which of them are real."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daformer_pl.data.raster import Raster

# Undeclared, each of these means "no data" where nothing else lies below its half. HUGE values always do.
FILL_VALUES = (-999, -9999, -32767, -32768, -99999, -999999, -(2**31))
HUGE = 1e19
SOFT_EDGE = 0.1  # partly transparent pixels per opaque one; with more, the band holds a measurement


class Picture(NamedTuple):
    """`missing` is H×W×C, and marks the values that are no data."""

    pixels: np.ndarray
    missing: np.ndarray | None = None


def picture_of(raster: Raster, select: Sequence[int] | None = None, bands: int | None = None) -> Picture:
    """Transparency means no data, unless a model takes it as one of its `bands`.

    To `select` bands is to disregard it, as renderings on a clear ground need, except in a map.
    """
    pixels, marks = raster.pixels, [raster.declared_empty(), raster.absent]
    if raster.palette is not None:
        if not select and raster.palette[:, 3:].min(initial=255) == 0:
            marks.append(raster.palette[:, 3].take(pixels, mode="clip") == 0)
        pixels = raster.palette[:, :3].take(pixels, axis=0, mode="clip")
    elif pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    elif raster.white_is_zero:
        pixels = _inverted(pixels, raster.alpha)
    elif pixels.dtype.kind != "u":
        marks.append(_filled(pixels))
    elif raster.clear_colour is not None and not select:
        marks.append((np.atleast_3d(pixels) == raster.clear_colour).all(2))

    count = pixels.shape[-1]
    is_band = (count - 1 in select or not raster.georeferenced) if select else count == bands
    if raster.alpha and not is_band and (clear := _transparent(pixels, raster.plain_array)) is not None:
        pixels, marks = pixels[..., :-1], [*marks, clear]

    missing, shape = None, np.atleast_3d(pixels).shape
    for mark in marks:
        if mark is not None and mark.any():
            mark = np.broadcast_to(np.atleast_3d(mark)[..., : shape[2]], shape)
            missing = mark if missing is None else missing | mark
    return Picture(pixels, missing)


def _inverted(pixels: np.ndarray, alpha: bool) -> np.ndarray:
    inverted = 1 - pixels if pixels.dtype.kind == "f" else ~pixels
    if alpha:
        inverted[..., -1] = pixels[..., -1]
    return inverted


def _filled(pixels: np.ndarray) -> np.ndarray | None:
    low, high = float(pixels.min()), float(pixels.max())
    if high < HUGE and low > -HUGE and low not in FILL_VALUES:
        return None
    huge = np.isfinite(pixels) & (np.abs(pixels) >= np.float64(HUGE))
    round_numbers = np.isin(pixels, FILL_VALUES)
    rest = pixels[~(huge | round_numbers | np.isnan(pixels))]
    return huge | (round_numbers & (pixels < 2 * float(rest.min()) if rest.size else True))


def _transparent(pixels: np.ndarray, plain_array: bool) -> np.ndarray | None:
    """None if the last band is more than an outline, as the near infrared is that writers declare as opacity."""
    if pixels.dtype.kind != "u":
        return None
    opacity = pixels[..., -1]
    clear, opaque = opacity == 0, np.count_nonzero(opacity == np.iinfo(pixels.dtype).max)
    if not clear.any() or opacity.size - np.count_nonzero(clear) - opaque > SOFT_EDGE * opaque:
        return None
    if (plain_array or not opaque) and np.ptp(pixels[clear], axis=0).any():
        return None
    return clear
