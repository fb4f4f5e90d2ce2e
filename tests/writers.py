"""The programs that people save images with. Each writer takes a path without a suffix, and returns the file."""

import struct
import warnings
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import rasterio
import tifffile
from PIL import Image

from daformer_pl import DomainDataModule, ImageSet, LabelSet
from daformer_pl.data.storage import File

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 41e5)}


def _writer(suffix, write):
    def to(stem, array):
        path = Path(f"{stem}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, array)
        return File(str(path))

    return to


def pillow(suffix, change=lambda image: image, **options):
    return _writer(suffix, lambda path, array: change(Image.fromarray(array)).save(path, **options))


def paletted(suffix, colours, **options):
    def with_palette(image):
        image.putpalette(np.array(colours, np.uint8).tobytes())
        return image

    return pillow(suffix, with_palette, **options)


def opencv(suffix):
    return _writer(suffix, lambda path, array: cv2.imwrite(str(path), array[..., ::-1] if array.ndim == 3 else array))


def tiff(change=lambda array: array, **options):
    return _writer(".tif", lambda path, array: tifffile.imwrite(path, change(array), **options))


def pages():
    return _writer(".tif", lambda path, stack: cv2.imwritemulti(str(path), list(stack)))


def jpeg_2000():
    return _writer(".jp2", lambda path, array: path.write_bytes(imagecodecs.jpeg2k_encode(array, reversible=True)))


def gdal(valid=None, colours=None, overviews=False, place=PLACE, **options):
    def write(path, array):
        bands = np.moveaxis(np.atleast_3d(array), 2, 0)
        layout = dict(zip(("count", "height", "width"), bands.shape, strict=True), dtype=array.dtype)
        with warnings.catch_warnings(action="ignore"), rasterio.open(path, "w", **layout, **place, **options) as file:
            file.write(bands)
            if valid is not None:
                file.write_mask(valid)
            if colours is not None:
                file.write_colormap(1, dict(enumerate(map(tuple, colours))))
            if overviews:
                file.build_overviews([2])

    return _writer(".tif", write)


def shallow_png(bits):
    """Grey, which no library here writes."""

    def write(path, array):
        rows = np.packbits(np.unpackbits(array[..., None], axis=2)[..., -bits:].reshape(len(array), -1), axis=1)
        head = b"IHDR" + struct.pack(">IIB4x", *array.shape[::-1], bits)
        chunks = head, b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND"
        packed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))

    return _writer(".png", write)


def folder_data(classes=3, target=True, val=False, source=None, **options):
    """Of the folders i and m, the target t, and vi and vm."""
    return DomainDataModule(
        LabelSet(names=("ground", "box", "bar", "d", "e")[:classes]),
        [ImageSet(images="i", masks="m", **(source or {}))],
        [ImageSet(images="t")] if target else [],
        [ImageSet(images="vi", masks="vm")] if val else [],
        **options,
    )
