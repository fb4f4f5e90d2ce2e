"""How large the network sees labelled images: their objects must fit a crop, and they should fill one."""

import math
from collections.abc import Sequence

import numpy as np

from daformer_pl.core.labels import IGNORE
from daformer_pl.data.planes import histogram
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import some_pixel

MASKS, RARE_MASKS = 32, 3  # of each set; of a class that those lack
WINDOW = 2048  # of a larger mask, only so much is measured
THICKEST = 1 / 10  # of the crop's side: a disc that is half as wide as the crop
FILLED = 0.85  # of the crop's side
LARGEST = 4.0
LEAST_FILLED = 0.7  # of the crop's side, by the target's images
CLEARLY = 1.5  # times as thick; other scenes of one scale differ by less


def _measured(mask: np.ndarray, centre: Sequence[int]) -> np.ndarray:
    """The area and the outline of each value, in a window."""
    top, left = (max(0, place - WINDOW // 2) for place in centre)
    mask = np.ascontiguousarray(mask[top : top + WINDOW, left : left + WINDOW])
    outlines = np.zeros(IGNORE + 1)
    for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
        edge = one != other
        outlines += np.bincount(np.concatenate([one[edge], other[edge]]), minlength=IGNORE + 1)
    return np.stack([histogram(mask), outlines])


def thicknesses(readers: Sequence[Reader]) -> np.ndarray:
    """Each class's area over the length of its outline. Infinite for one that borders on no other."""
    totals, rng = np.zeros((2, IGNORE + 1)), np.random.default_rng(0)
    areas, outlines = totals
    for reader in readers:
        for index in range(0, len(reader), -(-len(reader) // MASKS)):
            totals += _measured(mask := reader.mask(index), [side // 2 for side in mask.shape])
    for reader in readers:  # a rare class, which that sample misses, is often the thinnest
        for label, pixels in enumerate(reader.inventory.class_pixels.T):
            for index in () if areas[label] else np.flatnonzero(pixels)[:RARE_MASKS].tolist():
                if centre := some_pixel(mask := reader.mask(index), label, rng):
                    totals += _measured(mask, centre)
    return np.divide(areas, outlines, out=np.full_like(areas, np.inf), where=outlines > 0)[: len(readers[0].labels)]


def find_magnification(thinnest: float, short_side: float, crop: int) -> float:
    """A power of √2 while the thinnest class decides. The images' typical side overrules that."""
    fitting = 2 ** (round(2 * math.log2(THICKEST * crop / thinnest)) / 2) if THICKEST * crop < thinnest < np.inf else 1
    return round(fitting if fitting * short_side >= FILLED * crop else min(crop / short_side, LARGEST), 3)


def matching_scale(source: Sequence[Reader], target: Sequence[Reader], own: float, least: float) -> float:
    """At which the labelled `target` has objects as thick as the `source` has at its `own`, if most classes agree.

    The commonest class is taken for the space between objects, which says nothing of their size.
    """
    background = np.sum([reader.inventory.class_pixels.sum(0, dtype=np.int64) for reader in source], axis=0).argmax()
    pairs = np.delete([thicknesses(source), thicknesses(target)], background, axis=1)
    ratios = np.divide(*pairs[:, np.isfinite(pairs).all(0)])
    if not len(ratios):
        return own
    low, middle, high = np.exp(np.quantile(np.log(ratios), [0.25, 0.5, 0.75])).tolist()
    if low < CLEARLY and high > 1 / CLEARLY:
        return own
    return round(max(own * min(middle, LARGEST), min(least, own)), 3)
