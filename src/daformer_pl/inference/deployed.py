"""What `Predictor` does to an image, in tensor operations that can be exported for any image size."""

from collections import defaultdict
from functools import reduce
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import LEVELS_GRID, scaling_steps
from daformer_pl.core.tensors import resize
from daformer_pl.data.picture import FILL_VALUES, HUGE
from daformer_pl.inference.checkpoint import TrainedModel
from daformer_pl.models.segmentor import MIN_SIDE
from daformer_pl.models.tiling import Windows, larger, smaller

_IMAGE = (1, 2, 3)  # the axes of one image of a batch


class OneWindow(nn.Module):
    """From B×C×H×W images in [0, 1] to logits of that height and width."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        size = images.shape[-2:]
        return resize(self.network(resize(images, tuple(larger(side, MIN_SIDE) for side in size))), size)


class Deployed(nn.Module):
    """From B×C×H×W floats that hold the files' own bands and values, to logits and class ids of that height and width.

    Unless `resized`, the network sees the image at the size that it is given.
    """

    def __init__(self, model: TrainedModel, resized: bool = True) -> None:
        super().__init__()
        self.window: nn.Module = OneWindow(model.network)
        self.grid, self.classes = model.network.grid, len(model.card.labels)
        self.how = model.card.preprocessing.model_copy(update={} if resized else {"resize": None, "scale": 1.0})

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if self.how.select:
            image = image.index_select(1, torch.tensor(self.how.select))
            image = image.expand(-1, self.how.bands, -1, -1) if len(self.how.select) == 1 else image
            image = image[:, : self.how.bands]
        missing = self._missing(image)
        empty = reduce(torch.logical_and, (missing[:, band, None] for band in range(self.how.bands)))  # `all` is slow
        blank = torch.tensor(self.how.blank, dtype=torch.float32).view(-1, 1, 1)
        scaled = torch.where(empty, blank, self._scaled(image, missing))
        size = image.shape[-2:]
        for step in (steps := self._sizes(*size)):
            scaled = resize(scaled, step)
        if self.tiles(size if all(isinstance(side, int) for side in size) else None):  # not if traced as open
            rows, columns = (Windows(side, self.how.tile, self.how.overlap, self.grid) for side in scaled.shape[-2:])
            total = self.summed(scaled, rows, columns, size)
            logits = total[:, :-1] / total[:, -1:]
        else:
            logits = resize(self.window(scaled), size) if steps else self.window(scaled)
        return logits, logits.argmax(1).masked_fill(empty[:, 0], IGNORE)

    def tiles(self, size: tuple[int, ...] | None) -> bool:
        """Whether an image of that size, or with None of any size, may need several windows."""
        given = size or self.how.resize
        return self.how.tile is not None and (given is None or max([given, *self._sizes(*given)][-1]) > self.how.tile)

    def summed(self, images: Tensor, rows: Windows, columns: Windows, size: tuple[int, ...]) -> Tensor:
        """The windows' logits added up at `size`, and in a last plane their number.

        Those of one shape are a batch, so that a graph holds few copies of the network.
        """
        alike = defaultdict(list)
        for (row, down), (column, across) in product(rows.spans(size[0]), columns.spans(size[1])):
            crop = images[..., row, column]
            alike[crop.shape[-2:]].append((crop, down, across))
        total = images.new_zeros(())
        for group in alike.values():
            results = self.window(torch.cat([crop for crop, _, _ in group])).unflatten(0, (len(group), -1))
            for index, (_, down, across) in enumerate(group):
                part = resize(results[index], (down.stop - down.start, across.stop - across.start))
                part = F.pad(part, (0, 0, 0, 0, 0, 1), value=1.0)
                total = total + F.pad(part, (across.start, size[1] - across.stop, down.start, size[0] - down.stop))
        return total

    def _missing(self, image: Tensor) -> Tensor:
        missing = image != image
        if self.how.no_data is not None:
            missing = missing | (image == torch.tensor(self.how.no_data, dtype=torch.float32))
        if self.how.value_range is None:
            return missing
        missing = missing | (image.abs() >= HUGE)
        round_numbers = (image[..., None] == torch.tensor(FILL_VALUES, dtype=torch.float32)).any(-1)
        lowest = image.masked_fill(missing | round_numbers, HUGE).amin(_IMAGE, keepdim=True)
        return missing | (round_numbers & (image < 2 * lowest))

    def _scaled(self, image: Tensor, missing: Tensor) -> Tensor:
        as_bytes = image.masked_fill(image != image, 0).clamp(0, 255)
        if self.how.value_range is None:
            return as_bytes / 255
        image = image.masked_fill(missing, 0)
        black, white = self._range(image, missing)
        scaled = ((image - black) / (white - black)).clamp(0, 1).masked_fill(missing, 0)
        if not self.how.bytes_are_8_bit:
            return scaled
        are_bytes = (image - image.clamp(0, 255).round()).abs().amax(_IMAGE, keepdim=True) == 0
        return torch.where(are_bytes, as_bytes / 255, scaled)

    def _range(self, image: Tensor, missing: Tensor) -> tuple[Tensor, ...]:
        """Black and white in the nearest domain: see `Domain.distance`."""
        if not (domains := self.how.domains):
            return torch.tensor(self.how.value_range)[:, None, None].unbind(-1)
        weights = (~missing).float()
        for axis in (2, 3):
            side = image.shape[axis]
            step = larger(1, side // LEVELS_GRID)
            grid = torch.arange((side + step - 1) // step) * step
            image, weights = image.index_select(axis, grid), weights.index_select(axis, grid)
        counts = weights.sum((2, 3)).clamp(min=1)
        means = image.sum((2, 3)) / counts
        deviations = ((((image - means[..., None, None]) ** 2) * weights).sum((2, 3)) / counts).sqrt()
        found = torch.cat([means, deviations], 1)[:, None]
        ranges = torch.tensor([domain.value_range for domain in domains])
        least, most = torch.tensor([(domain.least, domain.most) for domain in domains]).unbind(1)
        outside = (least - found).relu() + (found - most).relu()
        nearest = (outside / (ranges[..., 1] - ranges[..., 0]).repeat(1, 2)).sum(2).argmin(1)
        return ranges.index_select(0, nearest)[:, :, None, None].unbind(-1)

    def _sizes(self, height: int, width: int) -> list[tuple[int, ...]]:
        """Those that an image is resized to, one after the other."""
        fitted = [self._fitted(height, width)] if self.how.resize else []
        height, width = fitted[0] if fitted else (height, width)
        return [*fitted, *scaling_steps((height, width), self.how.scale)]

    def _fitted(self, height: int, width: int) -> tuple[int, ...]:
        """`fitted_size`, in whole numbers."""
        assert self.how.resize
        ends = (
            (max(self.how.resize), larger(height, width)),
            (min(self.how.resize), smaller(height, width)),
        )
        return tuple(
            larger(1, smaller(*((2 * side * wanted + now) // (2 * now) for wanted, now in ends)))
            for side in (height, width)
        )

    def example(self, batch: int, height: int, width: int) -> Tensor:
        return self.raw(torch.rand(batch, self.how.bands, height, width, generator=torch.Generator().manual_seed(0)))

    def raw(self, images: Tensor) -> Tensor:
        """The files' own bands and values, for images in [0, 1]."""
        black, white = torch.tensor(self.how.value_range or [(0.0, 255.0)]).T[..., None, None]
        values, select = black + images * (white - black), self.how.select
        if not select:
            return values
        image = torch.zeros(len(images), max(3, max(select) + 1), *images.shape[-2:])
        image[:, select[: self.how.bands]] = values[:, : len(select)]
        return image
