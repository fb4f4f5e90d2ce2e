"""Small tensor operations that several packages need."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear, with `align_corners=False`, as everywhere in the method."""
    if not torch.compiler.is_exporting() and maps.shape[-2:] == tuple(size):
        return maps
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


def to_unit_range(images: Tensor) -> Tensor:
    """B×H×W×C integers as B×C×H×W floats in [0, 1], which leaves them channels-last."""
    full_scale = 1 if images.is_floating_point() else torch.iinfo(images.dtype).max
    return images.permute(0, 3, 1, 2).float() / full_scale


def window_starts(length: int, window: int, stride: int) -> list[int]:
    """Where windows begin so as to cover `length`; the last one ends at the edge."""
    last = max(length - window, 0)
    return [*range(0, last, stride), last]


def derive_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0] >> np.uint64(1))
