"""Counting, judging and mapping the values of a mask's plane."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from daformer_pl.data.mask_values import WHITE

NOISE = 16  # how far JPEG moves a flat area's value
_AREA = np.ones((5, 5), np.uint8)  # wider than a soft edge


def histogram(mask: np.ndarray) -> np.ndarray:
    """The number of pixels of each of a uint8 mask's 256 values."""
    rows = max(1, (1 << 24) // mask.shape[1])  # OpenCV returns float32, which is exact up to 2²⁴
    if len(mask) > rows:
        return np.sum([histogram(mask[top : top + rows]) for top in range(0, len(mask), rows)], axis=0)
    return cv2.calcHist([mask], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def is_black_and_white(plane: np.ndarray, values: list[int], lossy: bool) -> bool:
    """Apart from soft edges and the noise of compression. A grey area, or a lone grey value, may be a class."""
    if set(values) <= {0, WHITE}:
        return WHITE in values
    greys = [value for value in values if NOISE <= value <= WHITE - NOISE]
    if values[-1] < 0.75 * WHITE or not (lossy or len(greys) > 1 or len(values) > 8):
        return False
    inside = partial(cv2.erode, kernel=_AREA, borderValue=0)
    if inside(cv2.inRange(plane, np.array(NOISE), np.array(WHITE - NOISE))).any():
        return False
    darkest = inside(plane)
    return lossy or not ((darkest == cv2.dilate(plane, _AREA)) & (darkest > 0) & (darkest < WHITE)).any()


def painted_over(pixels: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    """With a value that occurs anyway."""
    pixels = pixels.copy()
    pixels[unwanted] = pixels[np.unravel_index(unwanted.argmin(), unwanted.shape)]
    return pixels


def looked_up(plane: np.ndarray, values: list[int], ids: np.ndarray) -> np.ndarray:
    table = np.zeros(256, np.uint8)
    table[values] = ids
    return cv2.LUT(plane, table)


def mapped(pixels: np.ndarray, ids_of: Callable[[list[int]], np.ndarray]) -> np.ndarray:
    """Through a function of the distinct values. Masks are mostly long runs, so only those are sorted."""
    flat = pixels.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    values, indices = np.unique(flat[starts].astype(np.int64), return_inverse=True)
    return ids_of(values.tolist())[indices].repeat(np.diff(starts, append=len(flat))).reshape(pixels.shape)
