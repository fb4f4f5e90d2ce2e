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
FEWEST_MASKS = 3  # of the target; one image's objects may be large by chance
CLEARLY = 1.5  # times as thick; other scenes of one scale differ by less


def _measured(mask: np.ndarray, centre: Sequence[int]) -> np.ndarray:
    """In a window: each value's area, its outline, and the part of that along ignored pixels."""
    top, left = (max(0, place - WINDOW // 2) for place in centre)
    mask = np.ascontiguousarray(mask[top : top + WINDOW, left : left + WINDOW])
    outlines, loose = np.zeros((2, IGNORE + 1))
    for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
        edge = one != other
        sides = np.stack([one[edge], other[edge]])
        outlines += np.bincount(sides.flatten(), minlength=IGNORE + 1)
        loose += np.bincount(sides[sides[::-1] == IGNORE], minlength=IGNORE + 1)
    return np.stack([histogram(mask), outlines, loose])


def _totals(readers: Sequence[Reader]) -> np.ndarray:
    """`_measured` of each class, over a sample of the masks."""
    totals, rng = np.zeros((3, IGNORE + 1)), np.random.default_rng(0)
    areas = totals[0]
    for reader in readers:
        for index in range(0, len(reader), -(-len(reader) // MASKS)):
            totals += _measured(mask := reader.mask(index), [side // 2 for side in mask.shape])
    for reader in readers:  # a rare class, which that sample misses, is often the thinnest
        for label, pixels in enumerate(reader.inventory.class_pixels.T):
            for index in () if areas[label] else np.flatnonzero(pixels)[:RARE_MASKS].tolist():
                if centre := some_pixel(mask := reader.mask(index), label, rng):
                    totals += _measured(mask, centre)
    return totals[:, : len(readers[0].labels)]


def thicknesses(readers: Sequence[Reader]) -> np.ndarray:
    """Each class's area over the length of its outline. Infinite for one that borders on no other."""
    areas, outlines, _ = _totals(readers)
    return np.divide(areas, outlines, out=np.full_like(areas, np.inf), where=outlines > 0)


def find_magnification(thinnest: float, short_side: float, crop: int) -> float:
    """A power of √2 while the thinnest class decides. The images' typical side overrules that."""
    fitting = 2 ** (round(2 * math.log2(THICKEST * crop / thinnest)) / 2) if THICKEST * crop < thinnest < np.inf else 1
    return round(fitting if fitting * short_side >= FILLED * crop else min(crop / short_side, LARGEST), 3)


def size_ratios(source: Sequence[Reader], target: Sequence[Reader]) -> np.ndarray:
    """How many times as thick each class is in the source's masks as in the target's, for the classes that tell.

    The commonest is taken for the space between objects. Brush strokes say nothing of an object's size either.
    """
    if sum(map(len, target)) < FEWEST_MASKS:
        return np.zeros(0)
    areas, outlines, loose = np.stack([_totals(source), _totals(target)], axis=1)
    tells = (2 * loose < outlines).all(0)
    tells[areas[0].argmax()] = False
    return np.divide(*areas[:, tells] / outlines[:, tells])


def matching_scale(ratios: np.ndarray, own: float, least: float) -> float:
    """The target's, from its `size_ratios` and the source's `own` scale, if three quarters of the classes agree."""
    if max((ratios >= CLEARLY).mean(), (ratios <= 1 / CLEARLY).mean()) < 0.75:
        return own
    return round(max(own * min(math.exp(np.median(np.log(ratios))), LARGEST), min(least, own)), 3)
