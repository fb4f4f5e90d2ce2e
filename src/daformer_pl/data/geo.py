"""Where a raster lies on the earth and which of its pixels are empty, read and written by rasterio."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetWriter, MemoryFile

from daformer_pl.core.labels import Colour
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.raster import TIFF_STARTS
from daformer_pl.data.storage import File

log = logging.getLogger(__name__)

TILE = 256
CACHE_BYTES = 1 << 29  # holds a row of windows of a raster in strips, if it is not very wide

Georeference = dict[str, object]  # the arguments with which rasterio writes it

# Naming the driver keeps GDAL from following a virtual raster that poses as an image.
_DRIVERS = {**dict.fromkeys(TIFF_STARTS, "GTiff"), b"\0\0\0\x0c": "JP2OpenJPEG"}

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def read_mask_band(stream: IO[bytes]) -> np.ndarray:
    """The pixels that a TIFF's mask band marks as empty."""
    stream.seek(0)
    with MemoryFile(stream.read()) as memory, memory.open(driver="GTiff") as dataset:
        return dataset.read_masks(1) == 0


def read_georeference(file: File, stream: IO[bytes]) -> Georeference | None:
    """From the file itself, or from GDAL's side files."""
    if not (driver := _DRIVERS.get(stream.read(4))):
        return None
    stream.seek(0)
    is_plain_path = not file.member and file.path.isprintable()
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True),  # or each image lists its whole folder
        ExitStack() as stack,
    ):
        try:
            source = Path(file.path).absolute() if is_plain_path else stack.enter_context(MemoryFile(stream)).name
            dataset = stack.enter_context(rasterio.open(source, driver=driver))
        except RasterioIOError as error:  # GDAL lacks some of the codecs that tifffile has
            log.warning("Any georeference of %s cannot be read: %s", file, error)
            return None
        points, points_crs = dataset.gcps
        found = {
            "crs": dataset.crs or points_crs,
            "transform": None if dataset.transform.is_identity else dataset.transform,
            "gcps": points or None,
            "rpcs": dataset.rpcs,
        }
    return {key: value for key, value in found.items() if value is not None} or None


def bounded_cache() -> rasterio.Env:
    """GDAL would keep unpacked tiles in a twentieth of the machine's memory."""
    return rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN=True)


@contextmanager
def map_writer(
    path: Path | str, size: Size, georeference: Georeference | None, no_data: int, palette: Sequence[Colour] = ()
) -> Iterator[DatasetWriter]:
    """For one band of bytes, in compressed tiles."""
    layout = {"height": size[0], "width": size[1], "count": 1, "dtype": "uint8", "nodata": no_data}
    storage = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "compress": "deflate", "bigtiff": "if_safer"}
    with (
        bounded_cache(),
        rasterio.open(path, "w", driver="GTiff", **layout, **storage, **georeference or {}) as dataset,
    ):
        if palette:
            dataset.write_colormap(1, dict(enumerate(palette)))
        yield dataset


def encoded_geotiff(values: np.ndarray, georeference: Georeference, no_data: int, palette: Sequence[Colour]) -> bytes:
    with MemoryFile() as memory:
        with map_writer(memory.name, values.shape, georeference, no_data, palette) as dataset:
            dataset.write(values, 1)
        return memory.read()
