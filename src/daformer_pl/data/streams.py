"""Endless streams of training crops. A crop is a pure function of (seed, stream, index)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import MARGIN, PADDING, TRUSTED, Cropping, Crops
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.depth import map_reader
from daformer_pl.data.planes import histogram
from daformer_pl.data.reading import Reader
from daformer_pl.data.sampling import ClassSampler, RareClassSampling
from daformer_pl.data.transforms import CropTransforms

REDRAWS = 10

Box = tuple[slice, slice]
Cut = tuple[int, Box, tuple[np.ndarray, np.ndarray, np.ndarray]]  # which image, where, and its pixels, labels, regions


class Origin(NamedTuple):
    """Where a sample came from: which set, which of its images, and the box that was cut.

    places: H×W×2, each pixel's x and y as shares of that image's sides, after every zoom, flip and warp. NaN outside.
    """

    which: int
    number: int
    box: Box
    places: np.ndarray | None


def set_shares(readers: Sequence[Reader]) -> np.ndarray:
    weights = [reader.inventory.image_set.weight for reader in readers]
    unweighted = sum(len(reader) for reader, weight in zip(readers, weights, strict=True) if weight is None)
    shares = np.array([weight or len(reader) / unweighted for reader, weight in zip(readers, weights, strict=True)])
    return shares / shares.sum()


class TargetStream:
    """Uniformly drawn images and crops, enlarged by `scale` and by up to ± `zoom` octaves. No labels are read."""

    stream = 1

    def __init__(
        self,
        readers: Sequence[Reader],
        crop: int,
        transforms: CropTransforms,
        seed: int,
        maps: Sequence[str] = (),
        zoom: float = 0,
        scale: float = 1,
        cropping: Cropping | None = None,
    ) -> None:
        self.readers, self.crop, self.transforms, self.seed = readers, crop, transforms, seed
        self.shares, self.zoom, self.scale = set_shares(readers), zoom, scale
        self.cropping = cropping or Cropping()
        self.shape = round(crop * self.cropping.shape[0]), round(crop * self.cropping.shape[1])
        self.scales = sorted(self.cropping.target_scales if self.stream else self.cropping.source_scales)
        self.maps = {name: [map_reader(reader, name) for reader in readers] for name in maps}

    @property
    def widest(self) -> float:
        """The longest side that a crop is cut at, in the network's pixels."""
        return max(self.shape) * 2**self.zoom / self.scales[0]

    def sample(self, index: int) -> list[np.ndarray]:
        """The image, its labels, its regions, and then each of the maps."""
        return self.traced(index, with_places=False)[0]

    def traced(self, index: int, with_places: bool = True) -> tuple[list[np.ndarray], Origin]:
        rng = np.random.default_rng([self.seed, self.stream, index])
        which = int(rng.choice(len(self.readers), p=self.shares))
        reach = (2 ** rng.uniform(-self.zoom, self.zoom) if self.zoom else 1) / self._enlargement(rng)
        rows, columns = (max(1, round(length / self._scale_of(which) * reach)) for length in self.shape)
        side = rows, columns
        number, box, (image, labels, regions) = self._cut(which, side, rng)
        axes = self._axes(which, number, box, side) if with_places else []
        labels, regions = self._fitted(labels, side, IGNORE), self._fitted(regions, side, PADDING)
        image = self._fitted(image, side, 0)
        maps = [self._fitted(read[which].crop(number, box), side, np.nan) for read in self.maps.values()]
        arrays = self.transforms(image, labels, regions, rng, [*maps, *axes])
        if not with_places:
            return arrays, Origin(which, number, box, None)
        return arrays[:-2], Origin(which, number, box, np.dstack(arrays[-2:]))

    def _scale_of(self, which: int) -> float:
        return self.scale

    def _enlargement(self, rng: np.random.Generator) -> float:
        (low, high), step = self.scales, self.cropping.scale_step
        if low == high:
            return low
        return low + step * int(rng.integers(int((high - low) / step + 1e-6) + 1)) if step else rng.uniform(low, high)

    def _axes(self, which: int, number: int, box: Box, side: Size) -> list[np.ndarray]:
        """The x and the y of the centre of each pixel of a fitted crop."""
        size = self.readers[which].size(number)
        spans = [range(length)[span] for length, span in zip(size, box, strict=True)]
        counts = self._scaled((len(spans[0]), len(spans[1])), side)
        y, x = (
            ((span.start + (np.arange(count) + 0.5) * len(span) / count) / length).astype(np.float32)
            for span, count, length in zip(spans, counts, size, strict=True)
        )
        return [padded(each, self.shape, np.nan) for each in np.meshgrid(x, y)]

    def batch(self, indices: Iterable[int]) -> Crops:
        return self._collated(map(self.sample, indices))

    def _collated(self, samples: Iterable[list[np.ndarray]]) -> Crops:
        parts = zip(*samples, strict=True)
        images, labels, regions, *maps = (torch.from_numpy(np.stack(part)) for part in parts)
        return Crops(images, labels, regions, dict(zip(self.maps, maps, strict=True)))

    def _place(self, which: int, side: Size, rng: np.random.Generator) -> tuple[int, Box]:
        reader = self.readers[which]
        index = int(rng.integers(len(reader)))
        return index, box_with_data(reader, index, side, rng)

    def _cut(self, which: int, side: Size, rng: np.random.Generator) -> Cut:
        reader, (index, box) = self.readers[which], self._place(which, side, rng)
        regions = target_regions(reader, index, box)
        return index, box, (reader.image(index)[box], np.full_like(regions, IGNORE), regions)

    def _scaled(self, size: Sequence[int], side: Size) -> Size:
        height, width = (max(1, round(size[axis] * self.shape[axis] / side[axis])) for axis in (0, 1))
        return height, width

    def _fitted(self, array: np.ndarray, side: Size, value: float) -> np.ndarray:
        """Scaled so that `side` becomes the crop's, and padded with `value`."""
        if side != self.shape:
            height, width = self._scaled(array.shape, side)
            smooth = cv2.INTER_AREA if side > self.shape and array.shape[-1] <= 4 else cv2.INTER_LINEAR
            scaled = cv2.resize(
                array, (width, height), interpolation=smooth if array.ndim == 3 else cv2.INTER_NEAREST_EXACT
            )
            array = scaled.reshape(height, width, *array.shape[2:])
        return padded(array, self.shape, value)


class SourceStream(TargetStream):
    """Labelled crops, with rare class sampling. A crop is redrawn while one class fills `max_class_share` of it."""

    stream = 0

    def __init__(
        self,
        readers: Sequence[Reader],
        crop: int,
        transforms: CropTransforms,
        seed: int,
        rcs: RareClassSampling | None,
        max_class_share: float | None,
        maps: Sequence[str] = (),
        zoom: float = 0,
        scale: float = 1,
        cropping: Cropping | None = None,
        target_scale: float = 1,
    ) -> None:
        super().__init__(readers, crop, transforms, seed, maps, zoom, scale, cropping)
        self.max_class_share, self.target_scale = max_class_share, target_scale
        self.samplers = [ClassSampler(reader.inventory.class_pixels, rcs) if rcs else None for reader in readers]

    def _scale_of(self, which: int) -> float:
        return self.target_scale if self.readers[which].inventory.image_set.of_target else self.scale

    def _cut(self, which: int, side: Size, rng: np.random.Generator) -> Cut:
        reader, sampler = self.readers[which], self.samplers[which]
        if sampler is None or rng.random() < sampler.uniform_share:
            index = int(rng.integers(len(reader)))
            mask = reader.mask(index)
            box = self._varied_box(mask, side, rng)
        else:
            index, wanted, least = sampler.draw(rng)
            mask = reader.mask(index)
            over = some_pixel(mask, wanted, rng) if sampler.options.aim else None
            for _ in range(1 + REDRAWS):
                box = self._varied_box(mask, side, rng, over)
                if np.count_nonzero(mask[box] == wanted) > least:
                    break
        return (
            index,
            box,
            (
                reader.image(index)[box],
                mask[box],
                _with_gaps(np.full_like(mask[box], TRUSTED), reader.real(index), box),
            ),
        )

    def _varied_box(
        self, mask: np.ndarray, side: Size, rng: np.random.Generator, over: Sequence[int] | None = None
    ) -> Box:
        box = _random_box(mask.shape, side, rng, over)
        for _ in range(REDRAWS if self.max_class_share else 0):
            counts = histogram(mask[box])[:IGNORE]
            if counts.max() < counts.sum() * self.max_class_share:
                break
            box = _random_box(mask.shape, side, rng, over)
        return box


def padded(array: np.ndarray, size: Size, value: float) -> np.ndarray:
    if array.shape[:2] == size:
        return array
    larger = np.full((*size, *array.shape[2:]), value, array.dtype)
    larger[: array.shape[0], : array.shape[1]] = array
    return larger


def box_with_data(reader: Reader, index: int, side: Size, rng: np.random.Generator) -> Box:
    return box_over_data(reader.size(index), reader.real(index), side, rng)


def box_over_data(size: Size, real: np.ndarray | None, side: Size, rng: np.random.Generator) -> Box:
    box = _random_box(size, side, rng)
    return box if real is None or real[box].any() else _random_box(size, side, rng, some_pixel(real, 1, rng))


def target_regions(reader: Reader, index: int, box: Box) -> np.ndarray:
    (height, width), (top, bottom, left, right) = reader.size(index), reader.inventory.image_set.margins
    y, x = np.arange(height)[box[0], None], np.arange(width)[box[1]]
    trusted = ((y >= top) & (y < height - bottom)) & ((x >= left) & (x < width - right))
    return _with_gaps(np.where(trusted, np.uint8(TRUSTED), np.uint8(MARGIN)), reader.real(index), box)


def _random_box(size: Sequence[int], shape: Size, rng: np.random.Generator, over: Sequence[int] | None = None) -> Box:
    """A crop's place, covering the pixel `over` if one is given."""
    spans = []
    for axis, (side, crop) in enumerate(zip(size, shape, strict=True)):
        first, last = 0, max(side - crop, 0)
        if over is not None:
            first, last = max(first, over[axis] - crop + 1), min(last, over[axis])
        start = int(rng.integers(first, last + 1))
        spans.append(slice(start, start + crop))
    return spans[0], spans[1]


def _with_gaps(regions: np.ndarray, real: np.ndarray | None, box: Box) -> np.ndarray:
    return regions if real is None else np.where(real[box], regions, np.uint8(PADDING))


def some_pixel(mask: np.ndarray, value: int, rng: np.random.Generator) -> tuple[int, int] | None:
    """A coarse look comes first, so that a large mask is read whole only for a tiny class."""
    for step in (max(1, min(mask.shape) // 256), 1):
        top, left = rng.integers(step, size=2)
        coarse = mask[top::step, left::step]
        if len(found := np.flatnonzero(coarse == value)):
            row, column = divmod(int(rng.choice(found)), coarse.shape[1])
            return int(top + row * step), int(left + column * step)
    return None
