"""Class maps for images of any size, in memory that grows only with their width."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.core.tensors import resize, resized_rows, to_unit_range
from daformer_pl.models.segmentor import MIN_SIDE

BATCH_PIXELS = 1 << 20  # on a GPU, small windows go through the network together
CPU_BATCH_PIXELS = 1 << 16  # and on a CPU while the target is labelled
MOST_TRIMMED = 1 / 8  # of a window, whose context the network needs
STRIP_VALUES = 1 << 22  # full-size logits exist only this many at a time

Network = Callable[[Tensor], Tensor]

# Unlike max and min, these leave a traced size open.
larger: Callable[..., int] = torch.sym_max  # type: ignore[assignment]
smaller: Callable[..., int] = torch.sym_min  # type: ignore[assignment]


class Segmentation(NamedTuple):
    classes: Tensor  # B×H×W uint8
    confidence: Tensor | None  # B×H×W, the winning class's probability


def averaged(network: Network, flip: bool = False, scales: Sequence[float] = (1.0,)) -> Network:
    """The network with its probabilities averaged over mirrored and rescaled views."""

    def view(images: Tensor, scale: float) -> Tensor:
        return resize(images, tuple(max(MIN_SIDE, round(side * scale)) for side in images.shape[-2:]))

    def run(images: Tensor) -> Tensor:
        logits = [network(view(images, scale)) for scale in scales]
        if flip:
            logits += [network(view(images, scale).flip(-1)).flip(-1) for scale in scales]
        if len(logits) == 1:
            return logits[0]
        size = max(each.shape[-2:] for each in logits)
        return torch.stack([resize(each, size).softmax(1) for each in logits]).mean(0).clamp(min=1e-30).log()

    return run


class Windows(NamedTuple):
    """Those along one axis. Nothing branches on `length` or on an index, so an exported graph can leave both open."""

    length: int
    tile: int | None
    overlap: int
    grid: int

    @property
    def number(self) -> int:
        if self.tile is None:
            return 1
        stride = self.tile - self.overlap
        return (larger(self.length - self.tile, 0) + stride - 1) // stride + 1

    def extent[Index: (int, Tensor)](self, index: Index, output: int) -> tuple[Index, Index, Index, Index]:
        """Where that window starts and stops, in the input and then in an output of length `output`."""
        tile, number = self.tile or self.length, self.number
        start = index * (tile - self.overlap)
        excess = (number - 1) * (tile - self.overlap) + tile - self.length
        # The last window ends at the edge, so it may all but repeat its neighbour. Where windows overlap only to hide
        # their seams, these two give up the excess, in whole cells of the network's grid.
        most = min(int(tile * MOST_TRIMMED), max(tile - MIN_SIDE, 0)) if self.tile and 4 * self.overlap <= tile else 0
        shift = smaller(excess, (number - 1) * tile)  # a lone window is cut short, not moved
        spare = smaller(shift // 2, most) // self.grid * self.grid
        is_last, is_before_last = (index + 1) // number, (index + 2) // number - (index + 1) // number
        start, stop = start - is_last * (shift - spare), start + tile - is_last * excess - is_before_last * spare
        return start, stop, start * output // self.length, stop * output // self.length

    def spans(self, output: int) -> list[tuple[slice, slice]]:
        """Each window's extent in the input and in the output."""
        extents = (self.extent(index, output) for index in range(self.number))
        return [(slice(*each[:2]), slice(*each[2:])) for each in extents]


def _batches(crops: list[Tensor], cpu_pixels: int) -> Iterator[list[Tensor]]:
    for _, group in groupby(crops, Tensor.size):
        alike = list(group)
        together = max(1, (cpu_pixels if alike[0].is_cpu else BATCH_PIXELS) // alike[0][..., 0].numel())
        yield from (alike[first : first + together] for first in range(0, len(alike), together))


def segment(
    network: Network,
    images: Tensor,
    size: tuple[int, int],
    tile: int | None,
    overlap: int,
    confidence: bool = False,
    grid: int = MIN_SIDE,
) -> Segmentation:
    """Segment B×H×W×C integer images into maps of `size`, averaging the logits where windows overlap.

    `grid` is the network's `Segmentor.grid`.
    """
    classes = torch.empty((len(images), *size), dtype=torch.uint8, device=images.device)
    certainty = torch.empty_like(classes, dtype=torch.float32) if confidence else None
    for rows, logits in averaged_strips(network, images, size, tile, overlap, grid):
        classes[:, rows] = logits.argmax(1)
        if certainty is not None:
            certainty[:, rows] = F.softmax(logits, 1).amax(1)
    return Segmentation(classes, certainty)


def averaged_strips(
    network: Network,
    images: Tensor,
    size: tuple[int, int],
    tile: int | None,
    overlap: int,
    grid: int,
    labelling: bool = False,
) -> Iterator[tuple[slice, Tensor]]:
    """The network's output at `size`, some rows at a time. For `labelling` it is resized in one step."""
    batch, height, width, _ = images.shape
    is_direct = labelling or size == (height, width)
    rows = Windows(height, tile, overlap, grid).spans(size[0])
    columns = Windows(width, tile, overlap, grid).spans(size[1])

    def row_of_windows(row: slice) -> list[Tensor]:
        results: list[Tensor] = []
        for crops in _batches([images[:, row, column] for column, _ in columns], CPU_BATCH_PIXELS * labelling):
            pixels = to_unit_range(torch.cat(crops))
            logits = network(resize(pixels, tuple(max(side, MIN_SIDE) for side in pixels.shape[-2:])))
            # As the authors do, go through the input's size on the way to any other.
            results += (logits if is_direct else resize(logits, pixels.shape[-2:])).split(batch)
        return results

    bands: list[tuple[slice, list[Tensor]]] = []  # rows of windows that are still needed
    top = 0
    for index, (source_rows, output_rows) in enumerate(rows):
        bands = [band for band in bands if band[0].stop > top]
        bands.append((output_rows, row_of_windows(source_rows)))
        class_count = bands[0][1][0].shape[1]
        complete = rows[index + 1][1].start if index + 1 < len(rows) else size[0]
        while top < complete:
            bottom = min(complete, top + max(1, STRIP_VALUES // (batch * class_count * size[1])))
            yield slice(top, bottom), _strip(bands, [span for _, span in columns], top, bottom)
            top = bottom


def _strip(bands: list[tuple[slice, list[Tensor]]], columns: list[slice], top: int, bottom: int) -> Tensor:
    """The mean logits of the output rows from `top` to `bottom`."""
    like = bands[0][1][0]
    total = like.new_zeros((like.shape[0], bottom - top, columns[-1].stop, like.shape[1])).permute(0, 3, 1, 2)
    count = like.new_zeros(total.shape[-2:])
    for rows, windows in bands:
        start, stop = max(top, rows.start), min(bottom, rows.stop)
        if start >= stop:
            continue
        for logits, column in zip(windows, columns, strict=True):
            size = rows.stop - rows.start, column.stop - column.start
            part = resized_rows(logits, size, start - rows.start, stop - rows.start)
            total[..., start - top : stop - top, column] += part
            count[start - top : stop - top, column] += 1
    return total.div_(count)
