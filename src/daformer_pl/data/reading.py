"""A set's images and masks at the scale that the network sees."""

from functools import cached_property, partial

import cv2
import numpy as np

from daformer_pl.data.cache import ArrayCache
from daformer_pl.data.decoding import read_image
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.masks import MaskReader
from daformer_pl.files import digest
from daformer_pl.labels import LabelSet
from daformer_pl.preprocessing import Preprocessing, Size, fit, fitted_size


class Reader:
    def __init__(self, inventory: Inventory, labels: LabelSet, preprocessing: Preprocessing, cache: ArrayCache) -> None:
        self.inventory, self.preprocessing, self.cache = inventory, preprocessing, cache
        self.box = inventory.image_set.box
        self.labels = labels
        self._image_key = digest(self.box, preprocessing.bands, preprocessing.select, preprocessing.value_range)

    @cached_property
    def read_mask(self) -> MaskReader:
        return self.inventory.image_set.mask_reader(self.labels)

    def __len__(self) -> int:
        return len(self.inventory)

    def image(self, index: int) -> np.ndarray:
        file = self.inventory.pairs[index].image
        return self.cache.get(
            digest(*file, self._image_key),
            lambda: fit(self.preprocessing.conform(read_image(file), str(file)), self.box),
        )

    def native_mask(self, index: int) -> np.ndarray:
        file = self.inventory.pairs[index].mask
        assert file is not None
        return self.read_mask(file)

    def mask(self, index: int) -> np.ndarray:
        """At the size of `image(index)`."""
        record = self.inventory.records[index]
        size = fitted_size((record.height, record.width), self.box)
        key = digest(self.inventory.pairs[index].mask, size, self.read_mask.identity)
        return self.cache.get(key, partial(self._resized_mask, index, size))

    def _resized_mask(self, index: int, size: Size) -> np.ndarray:
        return cv2.resize(self.native_mask(index), size[::-1], interpolation=cv2.INTER_NEAREST)
