"""Logits at the size of their labels, a strip of rows at a time, so that many classes take no more memory than few."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from daformer_pl.core.tensors import resize, resized_rows

WHOLE_VALUES = 1 << 24  # up to here there is one strip, as for the paper's batch
CPU_STRIP_VALUES = 1 << 22  # larger ones fragment the heap


def strips(logits: Tensor, size: Sequence[int]) -> list[slice]:
    per_row = len(logits) * logits.shape[1] * size[1]
    values = WHOLE_VALUES if per_row * size[0] <= WHOLE_VALUES or not logits.is_cpu else CPU_STRIP_VALUES
    rows = max(1, values // per_row)
    return [slice(top, min(top + rows, size[0])) for top in range(0, size[0], rows)]


def enlarged(logits: Tensor, size: Sequence[int], rows: slice) -> Tensor:
    if rows.stop - rows.start == size[0]:
        return resize(logits.contiguous(), tuple(size))
    return resized_rows(logits, (size[0], size[1]), rows.start, rows.stop)


class Probabilities:
    """Iterates, as often as needed, over the rows of each strip and their softmax."""

    def __init__(self, logits: Tensor, size: Sequence[int]) -> None:
        self.logits, self.size, self.strips = logits, size, strips(logits, size)
        self.whole = [*self._computed()] if len(self.strips) == 1 else None

    def _computed(self) -> Iterator[tuple[slice, Tensor]]:
        return ((rows, enlarged(self.logits, self.size, rows).softmax(1)) for rows in self.strips)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        return iter(self.whole or self._computed())
