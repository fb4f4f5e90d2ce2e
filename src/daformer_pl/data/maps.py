"""Further per-pixel values that a method asks for, such as depth: one file for each image, paired by name."""

from functools import partial

import cv2
import numpy as np

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import digest
from daformer_pl.core.preprocessing import fitted_size
from daformer_pl.data.decoding import read_raster
from daformer_pl.data.inventory import READING_VERSION
from daformer_pl.data.name_rules import pair_names
from daformer_pl.data.pairing import list_images
from daformer_pl.data.picture import picture_of
from daformer_pl.data.reading import Reader

ASPECT_TOLERANCE = 0.03


class MapReader:
    """The files' own values as floats, at the size of the reader's images, and NaN where they have no data."""

    def __init__(self, reader: Reader, name: str) -> None:
        self.reader, self.name = reader, name
        image_set, pairs = reader.inventory.image_set, reader.inventory.pairs
        if name not in image_set.maps:
            raise UserError(
                f"The method needs the map {name!r} for {image_set.title}. Add 'maps={{{name}:DIR}}' to that set."
            )
        files = list_images(image_set.maps[name])
        found = pair_names([pair.name for pair in pairs], files, some_images=True).pairs
        if lacking := [str(pair.image) for pair in pairs if pair.name not in found]:
            raise UserError(f"These need one file of the same name in {image_set.maps[name]}:{listed(lacking)}")
        self.files = [files[found[pair.name]] for pair in pairs]
        self(0)  # a fault that all share shows before training

    def __call__(self, index: int) -> np.ndarray:
        record = self.reader.inventory.records[index]
        size = fitted_size((record.height, record.width), self.reader.box)
        key = digest(READING_VERSION, "map", self.files[index], size)
        return self.reader.cache.get(key, partial(self._read, index, size))

    def _read(self, index: int, size: tuple[int, int]) -> np.ndarray:
        file = self.files[index]
        picture = picture_of(read_raster(file))
        bands = np.atleast_3d(picture.pixels)
        if not np.array_equal(bands[..., 1:], bands[..., :-1], equal_nan=True):
            raise UserError(f"{file} has several bands, but a {self.name} map has one. Save its values, not colours.")
        if abs(bands.shape[1] / bands.shape[0] * size[0] / size[1] - 1) > ASPECT_TOLERANCE:
            image = self.reader.inventory.pairs[index].image
            raise UserError(f"{file} is {bands.shape[1]}×{bands.shape[0]}, which is not the shape of {image}.")
        values = bands[..., 0].astype(np.float32)
        if picture.missing is not None:
            values[np.atleast_3d(picture.missing)[..., 0]] = np.nan
        return cv2.resize(values, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
