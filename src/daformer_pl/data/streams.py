"""Endless streams of training crops. A crop is a pure function of (seed, stream, index)."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch

from daformer_pl.core.batch import MARGIN, PADDING, TRUSTED, Crops
from daformer_pl.core.labels import IGNORE
from daformer_pl.data.maps import MapReader
from daformer_pl.data.planes import histogram
from daformer_pl.data.reading import Reader
from daformer_pl.data.sampling import ClassSampler, RareClassSampling
from daformer_pl.data.transforms import CropTransforms

REDRAWS = 10

Box = tuple[slice, slice]
Cut = tuple[int, Box, tuple[np.ndarray, np.ndarray, np.ndarray]]  # which image, where, and its pixels, labels, regions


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
    ) -> None:
        self.readers, self.crop, self.transforms, self.seed = readers, crop, transforms, seed
        self.shares, self.zoom, self.scale = set_shares(readers), zoom, scale
        self.maps = {name: [MapReader(reader, name) for reader in readers] for name in maps}

    def sample(self, index: int) -> list[np.ndarray]:
        """The image, its labels, its regions, and then each of the maps."""
        rng = np.random.default_rng([self.seed, self.stream, index])
        which = int(rng.choice(len(self.readers), p=self.shares))
        side = round(self.crop / self.scale * (2 ** rng.uniform(-self.zoom, self.zoom) if self.zoom else 1))
        number, box, (image, labels, regions) = self._cut(which, side, rng)
        labels, regions = self._fitted(labels, side, IGNORE), self._fitted(regions, side, PADDING)
        image = self._fitted(image, side, 0)
        maps = [self._fitted(read[which](number)[box], side, np.nan) for read in self.maps.values()]
        return self.transforms(image, labels, regions, rng, maps)

    def batch(self, indices: Iterable[int]) -> Crops:
        parts = zip(*map(self.sample, indices), strict=True)
        images, labels, regions, *maps = (torch.from_numpy(np.stack(part)) for part in parts)
        return Crops(images, labels, regions, dict(zip(self.maps, maps, strict=True)))

    def _cut(self, which: int, side: int, rng: np.random.Generator) -> Cut:
        reader = self.readers[which]
        index = int(rng.integers(len(reader)))
        image, real = reader.image(index), reader.real(index)
        height, width, _ = image.shape
        rows, columns = _random_box((height, width), side, rng)
        if real is not None and not real[rows, columns].any():
            rows, columns = _random_box((height, width), side, rng, _some_pixel(real, 1, rng))
        top, bottom, left, right = reader.inventory.image_set.margins
        y, x = np.arange(height)[rows, None], np.arange(width)[columns]
        trusted = ((y >= top) & (y < height - bottom)) & ((x >= left) & (x < width - right))
        regions = np.where(trusted, np.uint8(TRUSTED), np.uint8(MARGIN))
        box = rows, columns
        return index, box, (image[box], np.full_like(regions, IGNORE), _with_gaps(regions, real, box))

    def _fitted(self, array: np.ndarray, side: int, value: float) -> np.ndarray:
        """Scaled so that `side` becomes the crop's, and padded with `value`."""
        if side != self.crop:
            height, width = (max(1, round(length * self.crop / side)) for length in array.shape[:2])
            smooth = cv2.INTER_AREA if side > self.crop and array.shape[-1] <= 4 else cv2.INTER_LINEAR
            scaled = cv2.resize(
                array, (width, height), interpolation=smooth if array.ndim == 3 else cv2.INTER_NEAREST_EXACT
            )
            array = scaled.reshape(height, width, *array.shape[2:])
        if array.shape[:2] == (self.crop, self.crop):
            return array
        padded = np.full((self.crop, self.crop, *array.shape[2:]), value, array.dtype)
        padded[: array.shape[0], : array.shape[1]] = array
        return padded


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
    ) -> None:
        super().__init__(readers, crop, transforms, seed, maps, zoom, scale)
        self.max_class_share = max_class_share
        self.samplers = [ClassSampler(reader.inventory.class_pixels, rcs) if rcs else None for reader in readers]

    def _cut(self, which: int, side: int, rng: np.random.Generator) -> Cut:
        reader, sampler = self.readers[which], self.samplers[which]
        if sampler is None or rng.random() < sampler.options.uniform_share:
            index = int(rng.integers(len(reader)))
            mask = reader.mask(index)
            box = self._varied_box(mask, side, rng)
        else:
            index, wanted, least = sampler.draw(rng)
            mask = reader.mask(index)
            over = _some_pixel(mask, wanted, rng) if sampler.options.aim else None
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
        self, mask: np.ndarray, side: int, rng: np.random.Generator, over: Sequence[int] | None = None
    ) -> Box:
        box = _random_box(mask.shape, side, rng, over)
        for _ in range(REDRAWS if self.max_class_share else 0):
            counts = histogram(mask[box])[:IGNORE]
            if counts.max() < counts.sum() * self.max_class_share:
                break
            box = _random_box(mask.shape, side, rng, over)
        return box


def _random_box(size: Sequence[int], crop: int, rng: np.random.Generator, over: Sequence[int] | None = None) -> Box:
    """A crop's place, covering the pixel `over` if one is given."""
    spans = []
    for axis, side in enumerate(size):
        first, last = 0, max(side - crop, 0)
        if over is not None:
            first, last = max(first, over[axis] - crop + 1), min(last, over[axis])
        start = int(rng.integers(first, last + 1))
        spans.append(slice(start, start + crop))
    return spans[0], spans[1]


def _with_gaps(regions: np.ndarray, real: np.ndarray | None, box: Box) -> np.ndarray:
    return regions if real is None else np.where(real[box], regions, np.uint8(PADDING))


def _some_pixel(mask: np.ndarray, value: int, rng: np.random.Generator) -> tuple[int, int] | None:
    """A coarse look comes first, so that a large mask is read whole only for a tiny class."""
    for step in (max(1, min(mask.shape) // 256), 1):
        top, left = rng.integers(step, size=2)
        coarse = mask[top::step, left::step]
        if len(found := np.flatnonzero(coarse == value)):
            row, column = divmod(int(rng.choice(found)), coarse.shape[1])
            return int(top + row * step), int(left + column * step)
    return None
