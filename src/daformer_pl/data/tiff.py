"""TIFF files as one image or as a stack.

GDAL knows neither the axes of ImageJ, OME and NumPy files nor all their codecs, so tifffile unpacks the pages.
"""

import math
from typing import IO

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from daformer_pl.core.errors import UserError
from daformer_pl.core.preprocessing import Pages
from daformer_pl.data.geo import read_mask_band
from daformer_pl.data.raster import MAX_BANDS, MAX_PIXELS, NeedsWindows, Raster, grey_palette, too_large, upright
from daformer_pl.data.storage import File

NARROWEST_SLICE = 32
_COLOUR_SPACES = (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB, PHOTOMETRIC.YCBCR)
_AIDS = tifffile.FILETYPE.REDUCEDIMAGE | tifffile.FILETYPE.MASK
_ORIENTATION, _GDAL_NODATA = 274, 42113  # a tag is found by its number much sooner than by its name
_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


class TiffImages:
    """`count` images, if the file is read as a stack."""

    def __init__(self, file: File, stream: IO[bytes]) -> None:
        self.file, self.stream, self.tiff = file, stream, tifffile.TiffFile(stream, name="image.tif")
        self.series = self._main_series()
        first = self.series[0]
        self.page = first.keyframe
        self.axes = _named_axes(first)
        sizes = dict(zip(self.axes, first.shape, strict=True))
        self.size = sizes["Y"], sizes["X"]
        self.is_large = math.prod(self.size) > MAX_PIXELS
        if first.dtype.kind == "c":
            raise UserError(f"{file} holds complex numbers. Save their magnitude, or their two parts as bands.")
        if sum(axis == "Q" and size > 1 for axis, size in zip(self.axes, first.shape, strict=True)) > 1:
            raise UserError(
                f"{file} is an array of shape {first.shape}, which may be slices or bands along two axes. "
                "Save it with the bands last, or with ImageJ's axes."
            )
        outer = [axis for axis in self.axes if axis not in "YXS"]
        self.sliced_by = [axis for axis in outer if axis != "C"] or outer
        self.per_series = math.prod(
            size for axis, size in zip(self.axes, first.shape, strict=True) if axis in self.sliced_by
        )
        if self.sliced_by == ["C"] and len(self.series) > 1:
            self.sliced_by, self.per_series = [], 1
        self.count = self.per_series * len(self.series)
        self.bands = first.size // (self.per_series * sizes["Y"] * sizes["X"])
        if self.is_large and (self.count > 1 or first.size != self.page.size):
            raise too_large(file)

    def _main_series(self) -> list[tifffile.TiffPageSeries]:
        """Without thumbnails, overviews and masks."""
        first, *others = self.tiff.series
        others = [each for each in others if not each.keyframe.subfiletype & _AIDS and 4 * each.size > first.size]
        if any((each.shape, each.dtype) != (first.shape, first.dtype) for each in others):
            raise UserError(f"{self.file} has pages of different sizes or types. Save each as a file of its own.")
        return [first, *others]

    @property
    def declared(self) -> Pages | None:
        return "images" if {"Z", "T"} & set(self.sliced_by) else "bands" if self.sliced_by == ["C"] else None

    def read(self, index: int | None) -> Raster:
        """One image of the stack, or with None the whole file, its pages as bands."""
        bands = self.bands * (self.count if index is None else 1)
        if bands > MAX_BANDS and bands == self.bands:
            raise UserError(f"{self.file} has {bands} bands, and the limit is {MAX_BANDS}. Save fewer.")
        if self.is_large:
            raise NeedsWindows(self.file, self.size)
        if index is None and self.count > 1:
            if bands > MAX_BANDS or self.bands > 1:
                raise UserError(f"{self.file} is a stack of {self.count} images, where one image is needed.")
            pages = [self.read(each) for each in range(self.count)]
            return pages[0]._replace(
                pixels=np.stack([page.pixels for page in pages], axis=2), palette=None, plain_array=True
            )
        absent = read_mask_band(self.stream) if self.has_mask else None
        return self.interpreted(self._samples(index or 0), absent, index or 0)

    @property
    def has_mask(self) -> bool:
        is_lerc = self.page.compression == tifffile.COMPRESSION.LERC  # which keeps NaN apart from the values
        return self.count == 1 and (is_lerc or any(series.keyframe.is_mask for series in self.tiff.series[1:]))

    @property
    def orientation(self) -> int:
        """A GIS disregards it, and the georeference holds for the pixels as they are stored."""
        return 1 if self.page.is_geotiff else int(self.page.tags.valueof(_ORIENTATION, 1))

    @property
    def needs_conversion(self) -> bool:
        """To RGB, which the decoder of JPEG does by itself."""
        photometric = self.page.photometric
        return photometric in _COLOUR_SPACES and not (
            self.page.compression in _JPEG and photometric == PHOTOMETRIC.YCBCR
        )

    def _samples(self, index: int) -> np.ndarray:
        series, axes = self.series[index // self.per_series], self.axes
        if self.per_series == 1:
            samples = series.asarray()
        else:
            kept = [place for place, axis in enumerate(axes) if axis not in self.sliced_by]
            shape = series.shape
            outer = next(place for place in range(len(shape)) if math.prod(shape[place:]) == self.page.size)
            numbers = np.arange(math.prod(shape[:outer])).reshape(shape[:outer])
            inner = [place for place in kept if place < outer]
            numbers = np.moveaxis(numbers, inner, range(outer - len(inner), outer)).reshape(self.per_series, -1)
            samples = np.stack([self._page(series, number) for number in numbers[index % self.per_series].tolist()])
            samples, axes = samples.reshape([shape[place] for place in kept]), "".join(axes[place] for place in kept)
        samples = samples.transpose(sorted(range(len(axes)), key=lambda place: axes[place] not in "YX"))
        return samples.reshape(*samples.shape[:2], *([self.bands] if self.bands > 1 else []))

    def _page(self, series: tifffile.TiffPageSeries, number: int) -> np.ndarray:
        if not series.is_truncated:
            page = series[number]
            if page is None:
                raise UserError(f"{self.file} lacks page {number}, as a part of a series of files does. Save it whole.")
            return page.asarray()
        assert series.dataoffset is not None
        self.tiff.filehandle.seek(series.dataoffset + number * self.page.nbytes)  # as ImageJ saves beyond 4 GB
        return self.tiff.filehandle.read_array(self.tiff.byteorder + series.dtype.char, self.page.size)

    def interpreted(self, pixels: np.ndarray, absent: np.ndarray | None, index: int = 0) -> Raster:
        page, palette = self.page, None
        white_is_zero = page.photometric == PHOTOMETRIC.MINISWHITE
        alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(page.extrasamples[-1:]))
        georeferenced, orientation = page.is_geotiff, self.orientation
        pixels = upright(pixels.astype(np.uint8) if pixels.dtype == bool else pixels, orientation)
        if self.needs_conversion:
            pixels, alpha = self._as_rgb(index), False
        elif page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and pixels.ndim == 2:
            palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        elif pixels.dtype == np.uint8 and (white_is_zero or page.bitspersample in range(8)) and pixels.ndim == 2:
            palette = grey_palette(page.bitspersample, white_is_zero)
        elif pixels.dtype == np.uint8 and page.photometric == PHOTOMETRIC.RGB and page.bitspersample in range(8):
            pixels = grey_palette(page.bitspersample)[pixels, 0]

        no_data = page.tags.valueof(_GDAL_NODATA)  # to ask rasterio would double the time that a small tile takes
        return Raster(
            pixels,
            palette,
            white_is_zero=white_is_zero,
            alpha=self.bands in (2, 4) and (alpha or (page.photometric == PHOTOMETRIC.RGB and not page.extrasamples)),
            plain_array=page.photometric != PHOTOMETRIC.RGB or (self.tiff.is_shaped and not georeferenced),
            lossy=page.compression in _JPEG,
            georeferenced=georeferenced,
            no_data=float(str(no_data).replace(",", ".")) if no_data else None,  # as some locales write it
            absent=None if absent is None else upright(absent, orientation),
            orientation=orientation,
            pages=self.count,
            pages_are=self.declared,
        )

    def _as_rgb(self, index: int) -> np.ndarray:
        """Upright, since Pillow turns a TIFF as it loads it."""
        self.stream.seek(0)
        try:
            image = Image.open(self.stream)
            image.seek(index)
            return np.array(image.convert("RGB"))
        except Image.UnidentifiedImageError as error:
            raise UserError(f"{self.file} is in a variant of CMYK, Lab or YCbCr that is not read. Save RGB.") from error


def _named_axes(series: tifffile.TiffPageSeries) -> str:
    """Given an H×W×C array, tifffile makes H pages of W×C unless C is 3 or 4."""
    axes, shape = series.axes, series.shape
    if axes.endswith("QYX") and (
        shape[-1] < min(NARROWEST_SLICE, *shape[-3:-1]) or 2 * shape[-1] <= min(2 * MAX_BANDS, *shape[-3:-1])
    ):
        return axes[:-3] + "YXS"
    return axes[:-1] + "S" if axes.endswith("YXQ") else axes
