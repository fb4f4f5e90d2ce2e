"""How large the network sees the source: its objects must fit a crop, and its images should fill one."""

import math
from collections.abc import Sequence

import numpy as np

from daformer_pl.core.labels import IGNORE
from daformer_pl.data.planes import histogram
from daformer_pl.data.reading import Reader

MASKS = 32  # of each set
WINDOW = 2048  # of a larger mask, only the middle is measured
THICKEST = 1 / 10  # of the crop's side: a disc that is half as wide as the crop
FILLED = 0.85  # of the crop's side
LARGEST = 4.0


def thicknesses(readers: Sequence[Reader]) -> np.ndarray:
    """Each class's area over the length of its outline. Infinite for one that borders on no other."""
    areas, outlines = np.zeros((2, IGNORE + 1))
    for reader in readers:
        for index in range(0, len(reader), -(-len(reader) // MASKS)):
            mask = reader.mask(index)
            top, left = (max(0, (side - WINDOW) // 2) for side in mask.shape)
            mask = np.ascontiguousarray(mask[top : top + WINDOW, left : left + WINDOW])
            areas += histogram(mask)
            for one, other in ((mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])):
                edge = one != other
                outlines += np.bincount(np.concatenate([one[edge], other[edge]]), minlength=IGNORE + 1)
    return np.divide(areas, outlines, out=np.full_like(areas, np.inf), where=outlines > 0)[: len(readers[0].labels)]


def find_magnification(thinnest: float, short_side: float, crop: int) -> float:
    """A power of √2 while the thinnest class decides. The images' typical side overrules that."""
    fitting = 2 ** (round(2 * math.log2(THICKEST * crop / thinnest)) / 2) if THICKEST * crop < thinnest < np.inf else 1
    return round(fitting if fitting * short_side >= FILLED * crop else min(crop / short_side, LARGEST), 3)
