"""A set's images and masks at the scale that the network sees."""

from functools import cached_property, partial

import cv2
import numpy as np

from daformer_pl.core.files import digest
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.preprocessing import Conformed, Preprocessing, fit, fitted_size
from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.decoding import read_raster
from daformer_pl.data.inspection import without_gaps
from daformer_pl.data.inventory import READING_VERSION, Inventory
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.picture import picture_of
from daformer_pl.data.raster import upright
from daformer_pl.data.value_range import ranges_by_type


class Reader:
    def __init__(self, inventory: Inventory, labels: LabelSet, preprocessing: Preprocessing, cache: ArrayCache) -> None:
        self.inventory, self.preprocessing, self.cache = inventory, preprocessing, cache
        self.box = inventory.image_set.box
        self.labels = labels
        self.ranges = ranges_by_type(inventory, preprocessing.domains)
        self._key = digest(
            READING_VERSION, self.box, preprocessing.bands, preprocessing.select, preprocessing.value_range, self.ranges
        )
        self._latest: tuple[int, Conformed] | None = None

    @cached_property
    def read_mask(self) -> MaskReader:
        return self.inventory.image_set.mask_reader(self.labels)

    def __len__(self) -> int:
        return len(self.inventory)

    def size(self, index: int) -> tuple[int, int]:
        """Of `image(index)`."""
        record = self.inventory.records[index]
        return fitted_size((record.height, record.width), self.box)

    def image(self, index: int) -> np.ndarray:
        return self.cache.get(self._image_key(index), lambda: fit(self._conformed(index).pixels, self.box))

    def real(self, index: int) -> np.ndarray | None:
        """1 where `image(index)` has data and 0 elsewhere, or None if it has data everywhere."""
        if not self.inventory.records[index].gaps:
            return None
        return self.cache.get(digest(self._image_key(index), "real"), partial(self._resized_real, index))

    def native_real(self, index: int) -> np.ndarray | None:
        return self._conformed(index).real if self.inventory.records[index].gaps else None

    def native_mask(self, index: int) -> np.ndarray:
        """Ignored where the image has no data."""
        pair, record, paint = self.inventory.pairs[index], self.inventory.records[index], self.inventory.paint
        assert pair.mask is not None
        if paint and pair.drawing:
            mask = paint(pair.drawing, record.mask_size)
        else:
            mask = self.read_mask.read(read_raster(pair.mask, record.page), pair.mask)
        return without_gaps(upright(mask.ids, record.mask_turn), self.native_real(index))

    def mask(self, index: int) -> np.ndarray:
        """At the size of `image(index)`."""
        file, record = self.inventory.pairs[index].mask, self.inventory.records[index]
        reading = record.mask_fingerprint if self.inventory.paint else self.read_mask.identity
        key = digest(file, record.mask_turn, self._image_key(index), reading)
        return self.cache.get(key, lambda: self._resized(self.native_mask(index), index))

    def _image_key(self, index: int) -> str:
        return digest(*self.inventory.pairs[index].image, self.inventory.records[index].page, self._key)

    def _conformed(self, index: int) -> Conformed:
        if self._latest and self._latest[0] == index:
            return self._latest[1]
        file, record, how = self.inventory.pairs[index].image, self.inventory.records[index], self.preprocessing
        picture = picture_of(read_raster(file, record.page), how.select, how.bands)
        conformed = how.conform_picture(*picture, str(file), record.values and self.ranges.get(record.values.dtype))
        self._latest = (index, conformed) if record.gaps else None  # whose mask and regions need it too
        return conformed

    def _resized_real(self, index: int) -> np.ndarray:
        pixels, real = self._conformed(index)
        return self._resized(np.ones(pixels.shape[:2], np.uint8) if real is None else real.view(np.uint8), index)

    def _resized(self, plane: np.ndarray, index: int) -> np.ndarray:
        return cv2.resize(plane, self.size(index)[::-1], interpolation=cv2.INTER_NEAREST)
