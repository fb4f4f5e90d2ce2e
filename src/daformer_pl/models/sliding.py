"""A network on images that are larger than its window."""

from collections.abc import Callable
from itertools import product

from torch import Tensor

from daformer_pl.core.tensors import resize, window_starts


def slid(network: Callable[[Tensor], Tensor], images: Tensor, window: tuple[int, int]) -> Tensor:
    """Logits at the images' size, averaged over windows that overlap by an eighth. For crops, not whole rasters."""
    rows, columns = (
        [slice(start, start + side) for start in window_starts(length, side, side - side // 8)]
        for length, side in zip(images.shape[-2:], window, strict=True)
    )
    total, count = None, images.new_zeros(images.shape[-2:])
    for row, column in product(rows, columns):
        crops = images[..., row, column]
        logits = resize(network(crops), crops.shape[-2:])
        total = logits.new_zeros(*logits.shape[:2], *count.shape) if total is None else total
        total[..., row, column] += logits
        count[row, column] += 1
    assert total is not None
    return total / count
