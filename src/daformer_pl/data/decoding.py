"""Image files to arrays, with every band and bit that they hold."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from daformer_pl.data.storage import File
from daformer_pl.errors import UserError, first_line

MAX_PIXELS = 150_000_000
MAX_BANDS = 64
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".pgm", ".jp2", *TIFF_SUFFIXES)

_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_NO_DATA_TAG = 42113

# MAX_PIXELS, which is above the size that Pillow warns of, takes the warning's place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Raster(NamedTuple):
    """`pixels` is H×W or H×W×C, turned upright. With a `palette` (N×3) they are indices into it."""

    pixels: np.ndarray
    palette: np.ndarray | None = None
    no_data: float | None = None
    georeference: tuple[Any, ...] = ()


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_tiff(file: File) -> bool:
    return str(file).lower().endswith(TIFF_SUFFIXES)


@contextmanager
def _opened(file: File) -> Iterator[IO[bytes]]:
    try:
        with file.open() as stream:
            yield stream
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(file) from error
    except Exception as error:  # each codec has its own errors
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise UserError(f"{file} cannot be read ({cause}). Replace or remove it.") from error


def _too_large(file: File) -> UserError:
    return UserError(f"{file} has more than {MAX_PIXELS // 10**6} megapixels, the limit. Cut it into tiles.")


def _open_with_pillow(file: File, stream: IO[bytes]) -> tuple[Image.Image, int]:
    """The image, not yet decoded, and its EXIF orientation."""
    image = Image.open(stream)
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(file)
    return image, image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return np.ascontiguousarray(pixels)


def _is_deep_png(head: bytes) -> bool:
    """Pillow cuts these to 8 bits if they have several bands."""
    return head.startswith(b"\x89PNG") and head[24] == 16


def _read_tiff(file: File, stream: IO[bytes]) -> Raster:
    with tifffile.TiffFile(stream, name="image.tif") as tiff:
        series = tiff.series[0]
        page: Any = series.keyframe
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise _too_large(file)
        if series.ndim > 3 or series.size > MAX_BANDS * page.imagewidth * page.imagelength:
            raise UserError(f"{file} is a stack of shape {series.shape}. Save 2D images of up to {MAX_BANDS} bands.")
        pixels = series.asarray()
        pixels = np.moveaxis(pixels, 0, -1) if series.ndim == 3 and series.axes.endswith("YX") else pixels
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype == np.uint8:
            pixels = ~pixels
        indexed = page.photometric == tifffile.PHOTOMETRIC.PALETTE
        no_data = page.tags.valueof(_NO_DATA_TAG)
        return Raster(
            _upright(pixels, page.tags.valueof("Orientation", 1)),
            (page.colormap.T >> 8).astype(np.uint8) if indexed else None,
            None if no_data is None else float(no_data),
            tuple(tag.astuple() for tag in page.tags if tag.code in _GEO_TAGS),
        )


def read_raster(file: File) -> Raster:
    with _opened(file) as stream:
        if is_tiff(file):
            return _read_tiff(file, stream)
        content = stream.read()
        image, orientation = _open_with_pillow(file, io.BytesIO(content))
        if _is_deep_png(content):
            return Raster(_upright(imagecodecs.png_decode(content), orientation))
        if image.format == "JPEG2000":
            return Raster(imagecodecs.jpeg2k_decode(content))
        if image.mode in ("CMYK", "YCbCr", "PA"):
            image = image.convert("RGB")
        palette = np.array(image.getpalette("RGB"), np.uint8).reshape(-1, 3) if image.mode == "P" else None
        return Raster(_upright(np.array(image), orientation), palette)


def image_pixels(raster: Raster) -> np.ndarray:
    """The raster as a picture: colours for palette indices, and its darkest value where it declares "no data"."""
    pixels, palette, no_data, _ = raster
    if palette is not None:
        return palette.take(pixels, axis=0, mode="clip")
    if pixels.dtype == bool:
        return pixels.astype(np.uint8) * 255
    if no_data is not None and pixels.dtype != np.uint8:
        missing = np.isnan(pixels) if np.isnan(no_data) else pixels == no_data
        return np.where(missing, 0 if missing.all() else pixels[~missing].min(), pixels)
    return pixels


def read_image(file: File) -> np.ndarray:
    return image_pixels(read_raster(file))


def plain_image_size(file: File) -> tuple[int, int] | None:
    """Height and width of an 8-bit grey or RGB file that ends as it should, without decoding it; None for others."""
    if is_tiff(file):
        return None
    with _opened(file) as stream:
        head = stream.read(32)
        image, orientation = _open_with_pillow(file, stream)
        ending = _ENDINGS.get(image.format or "")
        if ending is None or image.mode not in ("L", "RGB") or _is_deep_png(head):
            return None
        if not file.member:  # to seek in an archive's member is to unpack it
            stream.seek(-len(ending), io.SEEK_END)
            if stream.read() != ending:
                return None
        return (image.width, image.height) if orientation in (5, 6, 7, 8) else (image.height, image.width)
