"""Which flips and turns leave the labels plausible: none that would move a class from the side where it keeps."""

from collections.abc import Sequence

import numpy as np

from daformer_pl.data.reading import Reader

MASKS = 32  # of each set
GRID = 64
OFF_CENTRE = 0.08  # of the side
CERTAINTY = 3  # standard errors


def find_symmetries(readers: Sequence[Reader]) -> list[str]:
    """As albumentations' names. Sky keeps to the top, and a left kidney to one side; cells and fields do neither."""
    places: dict[int, list[np.ndarray]] = {}
    for reader in readers:
        for index in range(0, len(reader), -(-len(reader) // MASKS)):
            mask = reader.mask(index)
            coarse = mask[:: 1 + len(mask) // GRID, :: 1 + mask.shape[1] // GRID]
            for label in set(np.unique(coarse).tolist()) & set(range(len(reader.labels))):
                places.setdefault(label, []).append((np.argwhere(coarse == label).mean(0) + 0.5) / coarse.shape - 0.5)
    keeps = np.zeros(2, bool)
    for centres in (np.array(each) for each in places.values() if len(each) > 1):
        error = centres.std(0, ddof=1) / np.sqrt(len(centres))
        keeps |= np.abs(centres.mean(0)) > np.maximum(OFF_CENTRE, CERTAINTY * error)
    has_top, has_side = keeps
    if has_top or has_side:
        return [name for name, kept in (("VerticalFlip", has_top), ("HorizontalFlip", has_side)) if not kept]
    return ["HorizontalFlip", "RandomRotate90"]
