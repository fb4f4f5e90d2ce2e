"""What `Predictor` does to an image of one tile, in tensor operations that can be exported for any image size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import LEVELS_GRID
from daformer_pl.core.tensors import resize
from daformer_pl.data.picture import FILL_VALUES, HUGE
from daformer_pl.inference.checkpoint import TrainedModel
from daformer_pl.models.segmentor import MIN_SIDE

# Unlike max and min, these leave a traced size open.
_larger: Callable[..., int] = torch.sym_max  # type: ignore[assignment]
_smaller: Callable[..., int] = torch.sym_min  # type: ignore[assignment]
_IMAGE = (1, 2, 3)  # the axes of one image of a batch


class Deployed(nn.Module):
    """From B×C×H×W floats that hold the files' own bands and values, to logits and class ids of that height and width.

    Unless `resized`, the network sees the image at the size that it is given.
    """

    def __init__(self, model: TrainedModel, resized: bool = True) -> None:
        super().__init__()
        self.network = model.network
        self.how = model.card.preprocessing.model_copy(update={} if resized else {"resize": None})

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if self.how.select:
            image = image.index_select(1, torch.tensor(self.how.select))
            image = image.expand(-1, self.how.bands, -1, -1) if len(self.how.select) == 1 else image
            image = image[:, : self.how.bands]
        missing = self._missing(image)
        empty = missing.all(1, keepdim=True)
        blank = torch.tensor(self.how.blank, dtype=torch.float32).view(-1, 1, 1)
        scaled = torch.where(empty, blank, self._scaled(image, missing))
        if self.how.resize:
            logits = resize(self._logits(resize(scaled, self._fitted(*image.shape[-2:]))), image.shape[-2:])
        else:
            logits = self._logits(scaled)
        return logits, logits.argmax(1).masked_fill(empty[:, 0], IGNORE)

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
            step = _larger(1, side // LEVELS_GRID)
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

    def _fitted(self, height: int, width: int) -> tuple[int, ...]:
        """`fitted_size`, in whole numbers."""
        assert self.how.resize
        ends = (
            (max(self.how.resize), _larger(height, width)),
            (min(self.how.resize), _smaller(height, width)),
        )
        return tuple(
            _larger(1, _smaller(*((2 * side * wanted + now) // (2 * now) for wanted, now in ends)))
            for side in (height, width)
        )

    def _logits(self, images: Tensor) -> Tensor:
        size = images.shape[-2:]
        return resize(self.network(resize(images, tuple(_larger(side, MIN_SIDE) for side in size))), size)

    def example(self, batch: int, height: int, width: int) -> Tensor:
        select, generator = self.how.select, torch.Generator().manual_seed(0)
        noise = torch.rand(batch, self.how.bands, height, width, generator=generator)
        black, white = torch.tensor(self.how.value_range or [(0.0, 255.0)]).T[..., None, None]
        values = black + noise * (white - black)
        if not select:
            return values
        image = torch.zeros(batch, max(3, max(select) + 1), height, width)
        image[:, select[: self.how.bands]] = values[:, : len(select)]
        return image
