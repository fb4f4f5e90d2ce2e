"""A TIFF that is too large to hold, read through rasterio one window at a time."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from daformer_pl.core.errors import UserError
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.geo import bounded_cache
from daformer_pl.data.raster import MAX_BANDS, Raster
from daformer_pl.data.tiff import TiffImages

Box = tuple[slice, slice]

SIDE = 1024  # at least, of the windows that count as a large raster's images
LONGEST_SIDE = 1_000_000
MOST_PIXELS = 100 * 10**9
LARGEST_BLOCK = 1 << 28  # bytes of a tile or strip, which is unpacked whole
_RETILE = "Save it anew, as in: gdal_translate -co TILED=YES -co COMPRESS=DEFLATE -co BIGTIFF=YES IN.tif OUT.tif"


def training_windows(size: Size) -> list[Box]:
    """Row by row. They share the remainder, so that none is a sliver."""
    edges = (np.linspace(0, side, max(1, side // SIDE) + 1).astype(int).tolist() for side in size)
    rows, columns = ([slice(*span) for span in pairwise(each)] for each in edges)
    return list(product(rows, columns))


def require_readable(tiff: TiffImages) -> None:
    file = tiff.file
    if file.member:
        raise UserError(f"{file} is a large raster, whose windows cannot be read from a zip. Unpack it.")
    if math.prod(tiff.size) > MOST_PIXELS or max(tiff.size) > LONGEST_SIDE or tiff.bands > MAX_BANDS:
        raise UserError(
            f"{file} is beyond the limits of a raster: {MOST_PIXELS // 10**9} gigapixels, {LONGEST_SIDE:,} pixels a "
            f"side and {MAX_BANDS} bands. Cut it into parts."
        )
    if tiff.needs_conversion or tiff.orientation != 1:
        raise UserError(f"{file} is a large raster in CMYK, Lab or YCbCr, or with a rotation. Save it upright, in RGB.")


def read_boxes(tiff: TiffImages, boxes: Iterable[Box]) -> Iterator[Raster]:
    """GDAL unpacks the values; what they mean is decided as for any TIFF."""
    require_readable(tiff)
    with bounded_cache():
        dataset = rasterio.open(Path(tiff.file.path).absolute(), driver="GTiff")
    with closing(dataset):
        if math.prod(dataset.block_shapes[0]) * dataset.count * np.dtype(dataset.dtypes[0]).itemsize > LARGEST_BLOCK:
            raise UserError(f"{tiff.file} is stored in pieces that are too large to unpack. {_RETILE}")
        for box in boxes:
            window = Window.from_slices(*box)
            pixels = np.empty((int(window.height), int(window.width), dataset.count), dataset.dtypes[0])
            with bounded_cache():
                dataset.read(out=pixels.transpose(2, 0, 1), window=window)
                absent = dataset.read_masks(1, window=window) == 0 if tiff.has_mask else None
            raster = tiff.interpreted(pixels if dataset.count > 1 else pixels[..., 0], absent)
            if raster.alpha and not pixels[..., -1].any():  # alone, it could pass for a band of measurements
                raster = raster._replace(pixels=np.zeros_like(pixels))
            yield raster._replace(whole=tiff.size)
