"""Class maps for images of any size, in memory that grows only with their width."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from daformer_pl.core.tensors import resize, resized_rows, to_unit_range, window_starts
from daformer_pl.models.segmentor import MIN_SIDE

BATCH_PIXELS = 1 << 20  # on a GPU, small windows go through the network together
MOST_TRIMMED = 1 / 8  # of a window, whose context the network needs
STRIP_VALUES = 1 << 22  # full-size logits exist only this many at a time

Network = Callable[[Tensor], Tensor]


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


def _windows(length: int, tile: int | None, overlap: int, grid: int) -> list[slice]:
    tile = min(tile or length, length)
    windows = [slice(start, start + tile) for start in window_starts(length, tile, max(1, tile - overlap))]
    # The last window ends at the edge, so it may all but repeat its neighbour. Where windows overlap only to hide their
    # seams, these two give up the excess, in whole cells of the network's grid.
    if len(windows) > 1 and 4 * overlap <= tile:
        before, last = windows[-2:]
        spare = (
            min((before.stop - last.start - overlap) // 2, int(tile * MOST_TRIMMED), max(tile - MIN_SIDE, 0))
            // grid
            * grid
        )
        windows[-2:] = slice(before.start, before.stop - spare), slice(last.start + spare, length)
    return windows


def _spans(length: int, output: int, tile: int | None, overlap: int, grid: int) -> list[tuple[slice, slice]]:
    """Each window's extent along one axis, in the input and in the output."""
    return [
        (window, slice(window.start * output // length, window.stop * output // length))
        for window in _windows(length, tile, overlap, grid)
    ]


def _batches(crops: list[Tensor]) -> Iterator[list[Tensor]]:
    for _, group in groupby(crops, Tensor.size):
        alike = list(group)
        together = 1 if alike[0].is_cpu else max(1, BATCH_PIXELS // alike[0][..., 0].numel())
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
    batch, height, width, _ = images.shape
    rows, columns = _spans(height, size[0], tile, overlap, grid), _spans(width, size[1], tile, overlap, grid)

    def row_of_windows(row: slice) -> list[Tensor]:
        results: list[Tensor] = []
        for crops in _batches([images[:, row, column] for column, _ in columns]):
            pixels = to_unit_range(torch.cat(crops))
            logits = network(resize(pixels, tuple(max(side, MIN_SIDE) for side in pixels.shape[-2:])))
            # As the authors do, go through the input's size on the way to any other.
            results += (logits if size == (height, width) else resize(logits, pixels.shape[-2:])).split(batch)
        return results

    classes = torch.empty((batch, *size), dtype=torch.uint8, device=images.device)
    certainty = torch.empty_like(classes, dtype=torch.float32) if confidence else None
    bands: list[tuple[slice, list[Tensor]]] = []  # rows of windows that are still needed
    top = 0
    for index, (source_rows, output_rows) in enumerate(rows):
        bands = [band for band in bands if band[0].stop > top]
        bands.append((output_rows, row_of_windows(source_rows)))
        class_count = bands[0][1][0].shape[1]
        complete = rows[index + 1][1].start if index + 1 < len(rows) else size[0]
        while top < complete:
            bottom = min(complete, top + max(1, STRIP_VALUES // (batch * class_count * size[1])))
            logits = _strip(bands, [span for _, span in columns], top, bottom)
            classes[:, top:bottom] = logits.argmax(1)
            if certainty is not None:
                certainty[:, top:bottom] = F.softmax(logits, 1).amax(1)
            top = bottom
    return Segmentation(classes, certainty)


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
