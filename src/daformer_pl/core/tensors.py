"""Small tensor operations that several packages need."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, with `align_corners=False`, as everywhere in the method."""
    if not torch.compiler.is_exporting() and maps.shape[-2:] == tuple(size):
        return maps
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


def cells(size: Sequence[int], stride: int) -> tuple[int, int]:
    """The rows and columns of a grid over so many pixels."""
    return max(1, size[0] // stride), max(1, size[1] // stride)


def resized_rows(maps: Tensor, size: tuple[int, int], start: int, stop: int) -> Tensor:
    """`resize(maps, size)[..., start:stop, :]` without computing the other rows."""
    centres = torch.arange(start, stop, device=maps.device) + 0.5
    position = (centres * (maps.shape[-2] / size[0]) - 0.5).clamp(min=0)
    above = position.long()
    below = (above + 1).clamp(max=maps.shape[-2] - 1)
    pixels = maps.permute(0, 2, 3, 1)
    rows = torch.lerp(pixels.index_select(1, above), pixels.index_select(1, below), (position - above)[:, None, None])
    return resize(rows.permute(0, 3, 1, 2), (stop - start, size[1]))


def to_unit_range(images: Tensor) -> Tensor:
    """B×H×W×C integers as B×C×H×W floats in [0, 1], which leaves them channels-last."""
    full_scale = 1 if images.is_floating_point() else torch.iinfo(images.dtype).max
    return images.permute(0, 3, 1, 2).float() / full_scale


def recomputed[T](function: Callable[..., T], *tensors: Tensor) -> T:
    """Keeps only the inputs for the backward pass. `function` must draw no random numbers."""
    return checkpoint(function, *tensors, use_reentrant=False, preserve_rng_state=False)


def window_starts(length: int, window: int, stride: int) -> list[int]:
    """Where windows begin so as to cover `length`; the last one ends at the edge."""
    last = max(length - window, 0)
    return [*range(0, last, stride), last]


def derive_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> np.uint64(1))


def state_checksum(module: torch.nn.Module) -> int:
    checksum = 0
    for tensor in module.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
