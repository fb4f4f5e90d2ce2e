"""The target's images as a model labels them: whole, or else in pieces."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import Stored
from daformer_pl.core.files import digest
from daformer_pl.core.preprocessing import Size, rescale, scaling_steps
from daformer_pl.core.tensors import cells
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import Box, TargetStream, box_with_data, target_regions

PRIOR_MASKS, PRIOR_GRID = 1000, 64  # of each set; cells a side
# In pixels as the network sees them
PIECE_SIDE = 512
LARGEST_WHOLE = 25_000_000
ALWAYS_AFFORDABLE = 10_000_000


class WholeImage(NamedTuple):
    """H×W×C integers and H×W regions."""

    number: int
    pixels: torch.Tensor
    regions: torch.Tensor


class Piece(NamedTuple):
    """Which set, which of its images, and the part of it, which may be all."""

    which: int
    number: int
    top: int
    left: int
    height: int
    width: int

    @property
    def size(self) -> Size:
        return self.height, self.width

    @property
    def box(self) -> Box:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


def scaled_size(size: Size, scale: float) -> Size:
    return [size, *scaling_steps(size, scale)][-1]


def seen(reader: Reader, index: int, box: Box, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and regions in `box`, as large as the network sees them."""
    pixels, regions = rescale(reader.image(index)[box], scale), target_regions(reader, index, box)
    return pixels, cv2.resize(regions, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _pieces(stream: TargetStream, most_crops: float | None) -> list[Piece]:
    whole = [
        Piece(which, index, 0, 0, *reader.size(index))
        for which, reader in enumerate(stream.readers)
        for index in range(len(reader))
    ]
    if most_crops is None:
        return whole
    areas = [math.prod(piece.size) * stream.scale**2 for piece in whole]
    allowed = min(sum(areas), max(ALWAYS_AFFORDABLE, most_crops * math.prod(stream.shape)))
    if allowed == sum(areas) and max(areas) <= LARGEST_WHOLE:
        return whole
    pieces, drawn = set(), _drawn_pieces(stream)
    while allowed > 0:
        pieces.add(piece := next(drawn))
        allowed -= math.prod(piece.size) * stream.scale**2
    return sorted(pieces)


def _drawn_pieces(stream: TargetStream) -> Iterator[Piece]:
    """Every set has one before any has two, and so has every image. Each has room for the widest crop."""
    rng = np.random.default_rng(stream.seed)
    side = math.ceil(max(PIECE_SIDE, 2 * stream.widest) / stream.scale)
    turns = sorted(
        (turn / len(reader), which, index)
        for which, reader in enumerate(stream.readers)
        for turn, index in enumerate(rng.permutation(len(reader)).tolist())
    )
    for _, which, index in cycle(turns):
        height, width = stream.readers[which].size(index)
        rows, columns = box_with_data(stream.readers[which], index, (side, side), rng)
        yield Piece(which, index, rows.start, columns.start, min(side, height), min(side, width))


class TargetImages:
    """Those of all target sets, numbered through, at the scale that the network sees.

    If they have more pixels than `most_crops` crops, or one is a large raster, pieces of them take their place.
    """

    def __init__(self, stream: TargetStream, source: Sequence[Reader], most_crops: float | None = None) -> None:
        self.readers, self.scale, self.source = stream.readers, stream.scale, source
        self.classes, self.pieces = len(self.readers[0].labels), _pieces(stream, most_crops)
        self.sizes = [scaled_size(piece.size, self.scale) for piece in self.pieces]
        files = [self.readers[piece.which].inventory.records[piece.number].fingerprint for piece in self.pieces]
        self.identity = digest(self.sizes, files, *([] if most_crops is None else [self.pieces]))

    def __len__(self) -> int:
        return len(self.pieces)

    def __call__(self, number: int) -> WholeImage:
        piece = self.pieces[number]
        return WholeImage(
            number, *map(torch.tensor, seen(self.readers[piece.which], piece.number, piece.box, self.scale))
        )

    def name(self, number: int) -> str:
        piece = self.pieces[number]
        return self.readers[piece.which].inventory.pairs[piece.number].name

    def stored_bytes(self, stored: Stored) -> int:
        stride, per_cell = (stored.soft_strides[0], 2 * self.classes) if stored.soft_strides else (1, 1)
        counts = sorted((math.prod(cells(size, stride)) for size in self.sizes), reverse=True)
        return per_cell * sum(counts[: stored.most_images])

    def source_places(self) -> torch.Tensor:
        """K×h×w: in how many of the source's masks each class lies in each cell."""
        counts = np.zeros((self.classes, PRIOR_GRID, PRIOR_GRID), np.float32)
        for reader in self.source:
            for index in range(0, len(reader), -(-len(reader) // PRIOR_MASKS)):
                coarse = cv2.resize(reader.mask(index), counts.shape[1:], interpolation=cv2.INTER_NEAREST_EXACT)
                counts += coarse == np.arange(self.classes)[:, None, None]
        return torch.from_numpy(counts)
