"""Further per-pixel values that a method asks for, such as depth: one file for each image, paired by name."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from tqdm import tqdm

from daformer_pl.core.errors import UserError, listed
from daformer_pl.core.files import digest
from daformer_pl.core.runtime import usable_cores
from daformer_pl.data.cache import Notes
from daformer_pl.data.decoding import IMAGE_SUFFIXES, opened, read_raster
from daformer_pl.data.inventory import READING_VERSION
from daformer_pl.data.name_rules import pair_names
from daformer_pl.data.pairing import list_images
from daformer_pl.data.picture import picture_of
from daformer_pl.data.reading import Reader
from daformer_pl.data.storage import File

ASPECT_TOLERANCE = 0.03
ARRAY_SUFFIXES = ".npy", ".mat"
MATLAB_KEY = "depth_map"  # Foggy Cityscapes'
MEDIAN_GRID = 128  # values a side

Summary = tuple[int, int, float]  # a map's height and width, and the median of its positive values, or 0


def _matlab_array(stream: IO[bytes], file: File) -> np.ndarray:
    import scipy.io  # slow to import

    if scipy.io.matlab.matfile_version(stream)[0] > 1:
        raise UserError(f"{file} is in MATLAB's format 7.3. Save it with '-v7', or as .npy.")
    arrays = {key: each for key, each in scipy.io.loadmat(stream).items() if min(np.shape(each), default=0) > 1}
    if MATLAB_KEY not in arrays and len(arrays) != 1:
        raise UserError(f"{file} holds the arrays {list(arrays)}. Save the map alone, or name it {MATLAB_KEY}.")
    return arrays.get(MATLAB_KEY, next(iter(arrays.values())))


def read_map(file: File) -> np.ndarray:
    """H×W floats, NaN where the file has no data."""
    missing = None
    if (suffix := Path(str(file)).suffix.lower()) in ARRAY_SUFFIXES:
        with opened(file) as stream:
            values = (np.load(stream) if suffix == ".npy" else _matlab_array(stream, file)).squeeze()
        if values.ndim != 2 or values.dtype.kind not in "uif":
            raise UserError(
                f"{file} holds {values.dtype} of shape {values.shape}, but a map is height × width numbers."
            )
    else:
        values, missing = picture_of(read_raster(file))
    bands = np.atleast_3d(values)
    if not np.array_equal(bands[..., 1:], bands[..., :-1], equal_nan=True):
        raise UserError(f"{file} has several bands, but a map has one. Save its values, not colours.")
    values = bands[..., 0].astype(np.float32, order="C")
    if missing is not None:
        values[np.atleast_3d(missing)[..., 0]] = np.nan
    return values


def _summary(file: File) -> Summary:
    values = read_map(file)
    coarse = values[:: 1 + len(values) // MEDIAN_GRID, :: 1 + values.shape[1] // MEDIAN_GRID]
    positive = coarse[np.isfinite(coarse) & (coarse > 0)]
    return values.shape[0], values.shape[1], float(np.median(positive)) if positive.size else 0.0


def maps_in(folder: Path, reader: Reader) -> list[File]:
    """One for each of the reader's images."""
    files, pairs = list_images(folder, (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)), reader.inventory.pairs
    found = pair_names([pair.name for pair in pairs], files, some_images=True).pairs
    if lacking := [str(pair.image) for pair in pairs if pair.name not in found]:
        raise UserError(f"These need one file of the same name in {folder}:{listed(lacking)}")
    return [files[found[pair.name]] for pair in pairs]


class MapReader:
    """The files' own values as floats, at the size of the reader's images, and NaN where they have no data.

    Every file is checked when it is made.
    """

    interpolation = cv2.INTER_NEAREST_EXACT

    def __init__(self, reader: Reader, name: str) -> None:
        self.reader, self.name = reader, name
        self.files = self._files()
        self.summaries = self._summaries()
        inventory = reader.inventory
        misfits = [
            f"{file} is {width}×{height}, which is not the shape of {pair.image}."
            for file, (height, width, _), pair, image in zip(
                self.files, self.summaries, inventory.pairs, inventory.records, strict=True
            )
            if abs(width / height * image.height / image.width - 1) > ASPECT_TOLERANCE
        ]
        if misfits:
            raise UserError(f"A map may have any resolution, but must show the view of its image:{listed(misfits)}")

    def _files(self) -> list[File]:
        image_set, name = self.reader.inventory.image_set, self.name
        if folder := image_set.maps.get(name) or (image_set.depth if name == "depth" else None):
            return maps_in(folder, self.reader)
        raise UserError(
            f"The method needs the map {name!r} for {image_set.title}. Add 'maps={{{name}:DIR}}' to that set."
        )

    def _summaries(self) -> list[Summary]:
        notes = Notes(digest(READING_VERSION, "maps", [str(file) for file in self.files]))
        keys = [digest(*file) for file in self.files]
        with notes.locked():
            known = notes.read()
            if new := {key: file for key, file in zip(keys, self.files, strict=True) if key not in known}:
                pool = ThreadPoolExecutor(min(8, usable_cores()))
                try:
                    read = tqdm(pool.map(_summary, new.values()), "Scanning maps", len(new), leave=False, delay=1)
                    known |= dict(zip(new, read, strict=True))
                finally:
                    pool.shutdown(cancel_futures=True)
                notes.write({key: known[key] for key in keys})
        return [known[key] for key in keys]

    def __call__(self, index: int) -> np.ndarray:
        file, size = self.files[index], self.reader.size(index)
        key = digest(READING_VERSION, "map", file, size, self.interpolation)
        return self.reader.cache.get(key, partial(self._read, file, size))

    def _read(self, file: File, size: tuple[int, int]) -> np.ndarray:
        return cv2.resize(read_map(file), size[::-1], interpolation=self.interpolation)

    def crop(self, index: int, box: tuple[slice, slice]) -> np.ndarray:
        return self(index)[box]
