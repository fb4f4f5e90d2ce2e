"""The target's images as a model labels them: whole, or else in pieces."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import Stored
from daformer_pl.core.files import digest
from daformer_pl.core.preprocessing import Size, rescale, scaling_steps
from daformer_pl.core.tensors import cells
from daformer_pl.data.reading import Reader
from daformer_pl.data.streams import Box, TargetStream, target_regions

PRIOR_MASKS, PRIOR_GRID = 1000, 64  # of each set; cells a side
PIECE_SIDE, ALWAYS_AFFORDABLE = 512, 10_000_000  # in pixels as the network sees them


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

    def holds(self, row: int, column: int) -> bool:
        return 0 <= row - self.top < self.height and 0 <= column - self.left < self.width


def scaled_size(size: Size, scale: float) -> Size:
    return [size, *scaling_steps(size, scale)][-1]


def seen(reader: Reader, index: int, box: Box, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and regions in `box`, as large as the network sees them."""
    pixels, regions = rescale(reader.image(index)[box], scale), target_regions(reader, index, box)
    return pixels, cv2.resize(regions, pixels.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _area(pieces: Iterable[Piece]) -> int:
    return sum(piece.height * piece.width for piece in pieces)


def _cut(image: Piece, most_side: int) -> Iterator[Piece]:
    """Into equal parts that do not overlap."""
    rows, columns = (
        pairwise(np.linspace(0, length, -(-length // most_side) + 1).astype(int).tolist()) for length in image.size
    )
    for (top, bottom), (left, right) in product(rows, columns):
        yield Piece(image.which, image.number, top, left, bottom - top, right - left)


def _some_pieces(stream: TargetStream, images: list[Piece], area: float) -> list[Piece]:
    """Of one set: at least one, and none without data. Each has room for the widest crop."""
    most_side = 2 * math.ceil(max(PIECE_SIDE / 2, stream.widest) / stream.scale)
    pieces, chosen = [piece for image in images for piece in _cut(image, most_side)], []
    for position in np.random.default_rng(stream.seed).permutation(len(pieces)):
        piece = pieces[position]
        if (real := stream.readers[piece.which].real(piece.number)) is None or real[piece.box].any():
            chosen.append(piece)
            if (area := area - _area([piece])) <= 0:
                break
    return chosen or pieces[:1]


def _pieces(stream: TargetStream, most_crops: float | None) -> list[Piece]:
    """The sets divide the pixels as they do the crops. What a small one leaves goes to the others."""
    sets = [
        [Piece(which, index, 0, 0, *reader.size(index)) for index in range(len(reader))]
        for which, reader in enumerate(stream.readers)
    ]
    if most_crops is not None:
        area = max(ALWAYS_AFFORDABLE, most_crops * math.prod(stream.shape)) / stream.scale**2
        order = np.argsort([_area(images) for images in sets] / stream.shares, kind="stable")
        for turn, which in enumerate(order):
            if _area(sets[which]) > (own := area * stream.shares[which] / stream.shares[order[turn:]].sum()):
                sets[which] = _some_pieces(stream, sets[which], own)
            area -= _area(sets[which])
    return sorted(chain(*sets))


class TargetImages:
    """Those of all target sets, numbered through, at the scale that the network sees.

    If they have more pixels than `most_crops` crops, pieces of them take their place.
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

    @property
    def share(self) -> float:
        """Of the target's pixels."""
        sizes = (reader.size(index) for reader in self.readers for index in range(len(reader)))
        return _area(self.pieces) / sum(map(math.prod, sizes))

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
