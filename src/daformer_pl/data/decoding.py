"""Image files to arrays, with every band and bit that they hold."""

import io
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from daformer_pl.core.errors import UserError, first_line, import_extra
from daformer_pl.data.picture import picture_of
from daformer_pl.data.raster import (
    MAX_PIXELS,
    QUARTER_TURNS,
    TIFF_STARTS,
    NeedsWindows,
    Raster,
    grey_palette,
    too_large,
    upright,
)
from daformer_pl.data.storage import File
from daformer_pl.data.tiff import TiffImages
from daformer_pl.data.windows import Box, read_boxes, require_readable, training_windows

if TYPE_CHECKING:  # PyAV is optional
    from daformer_pl.data.video import VideoReader

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".gif", ".pgm", ".jp2", *TIFF_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")

_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
_HEAD = 41  # bytes of a PNG up to the name of its second chunk
_GREY, _RGB = 0, 2  # PNG's colour types
_ANIMATIONS = "GIF", "PNG", "WEBP"  # a JPEG's further images are previews and depth maps, which no viewer shows

# MAX_PIXELS, which is above the size that Pillow warns of, takes the warning's place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """Whatever goes wrong while it is read becomes an error that names the file."""
    try:
        with file.open() as stream:
            yield stream
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large(file) from error
    except Exception as error:  # each codec has its own errors
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise UserError(f"{file} cannot be read ({cause}). Replace or remove it.") from error


def _open_with_pillow(file: File, stream: IO[bytes]) -> Image.Image:
    image = Image.open(stream)
    if image.width * image.height > MAX_PIXELS:
        raise too_large(file)
    if getattr(image, "is_animated", False) and image.format in _ANIMATIONS:
        raise UserError(
            f"{file} is an animation of several frames, where one image is needed. Save each frame as a file of its "
            "own, or all as the pages of a TIFF."
        )
    return image


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1


def _png_bits(head: bytes) -> int:
    return head[24] if head.startswith(b"\x89PNG") else 8


def _bare_png(head: bytes, colour_types: tuple[int, ...]) -> tuple[int, int] | None:
    """Height and width of an 8-bit PNG with nothing but its pixels. Most of a small file's time in Pillow is saved."""
    if not head.startswith(b"\x89PNG") or head[37:_HEAD] != b"IDAT":
        return None
    width, height, bits, colour_type = struct.unpack_from(">IIBB", head, 16)
    return (height, width) if bits == 8 and colour_type in colour_types and 0 < width * height <= MAX_PIXELS else None


def pillow_raster(image: Image.Image) -> Raster:
    orientation, lossy = _orientation(image), image.format in ("JPEG", "MPO")
    if image.mode in ("CMYK", "YCbCr", "LAB", "HSV", "RGBX", "PA"):
        image = image.convert("RGBA" if image.mode == "PA" else "RGB")
    pixels, palette, clear = upright(np.array(image), orientation), None, image.info.get("transparency")
    if image.mode == "1":
        pixels, palette = pixels.astype(np.uint8), grey_palette(1)
    elif image.mode == "P":
        palette = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        if clear is not None:
            opacity = np.frombuffer(clear if isinstance(clear, bytes) else b"\xff" * clear + b"\0", np.uint8)
            palette[: len(opacity), 3] = opacity[: len(palette)]
    alpha, clear = image.mode in ("LA", "RGBA"), clear if palette is None else None
    return Raster(pixels, palette, alpha=alpha, clear_colour=clear, lossy=lossy, orientation=orientation)


def _decoded(file: File, content: bytes) -> Raster:
    if _bare_png(content, (_GREY,)):
        with suppress(imagecodecs.PngError):  # Pillow is more lenient, and otherwise names the fault
            return Raster(imagecodecs.png_decode(content))
    image, bits = _open_with_pillow(file, io.BytesIO(content)), _png_bits(content)
    if bits == 16 or image.format == "JPEG2000":  # Pillow cuts these to 8 bits if they have several bands
        pixels = imagecodecs.png_decode(content) if bits == 16 else imagecodecs.jpeg2k_decode(content)
        orientation = _orientation(image)
        return Raster(upright(pixels, orientation), alpha=pixels.shape[2:] in ((2,), (4,)), orientation=orientation)
    raster = pillow_raster(image)
    if bits < 8 and image.mode == "L":  # Pillow has stretched the values, which a mask needs as they are
        return raster._replace(pixels=raster.pixels >> (8 - bits), palette=grey_palette(bits))
    return raster._replace(lossy=b"VP8 " in content[:64]) if image.format == "WEBP" else raster


def _is_tiff(stream: IO[bytes]) -> bool:
    head = stream.read(4)
    stream.seek(0)
    return head in TIFF_STARTS


def read_raster(file: File, page: int | None = None) -> Raster:
    """The whole file as one image, or one `page`: of a stack, of a large raster's windows, or a video's timestamp."""
    if page is not None and is_video(str(file)):
        with opened_video(file) as video:
            return Raster(video.frame_at(page), lossy=True)
    with opened(file) as stream:
        if not _is_tiff(stream):
            return _decoded(file, stream.read())
        images = TiffImages(file, stream)
        if images.is_large and page is not None:
            (window,) = read_boxes(images, [training_windows(images.size)[page]])
            return window
        return images.read(page)


def read_pages(file: File, in_windows: bool = False) -> Iterator[Raster]:
    """The file as a stack; most hold one image. `in_windows` takes a large raster for a stack of its windows."""
    with opened(file) as stream:
        if not _is_tiff(stream):
            yield _decoded(file, stream.read())
        elif (images := TiffImages(file, stream)).is_large:
            require_readable(images)
            if not in_windows:
                raise NeedsWindows(file, images.size)
            yield from read_boxes(images, training_windows(images.size))
        else:
            yield from map(images.read, range(images.count))


def read_windows(file: File, boxes: Iterable[Box]) -> Iterator[Raster]:
    """Of a large raster."""
    with opened(file) as stream:
        yield from read_boxes(TiffImages(file, stream), boxes)


@contextmanager
def opened_video(file: File) -> Iterator["VideoReader"]:
    import_extra("av", "video")
    from daformer_pl.data.video import VideoReader

    with opened(file) as stream, VideoReader(stream) as video:
        yield video


def read_image(file: File, page: int | None = None) -> np.ndarray:
    """The values that a viewer shows."""
    return picture_of(read_raster(file, page)).pixels


def plain_header(file: File) -> tuple[int, int, int] | None:
    """Upright height, width and the orientation of an 8-bit grey or RGB file that ends as it should; else None."""
    if str(file).lower().endswith(TIFF_SUFFIXES):
        return None
    with opened(file) as stream:
        head = stream.read(_HEAD)
        if size := _bare_png(head, (_GREY, _RGB)):
            return (*size, 1) if _ends_well(file, stream, "PNG") else None
        image = _open_with_pillow(file, stream)
        if image.mode not in ("L", "RGB") or "transparency" in image.info or _png_bits(head) == 16:
            return None
        orientation = _orientation(image)
        height, width = image.size if orientation in QUARTER_TURNS else image.size[::-1]
        return (height, width, orientation) if _ends_well(file, stream, image.format) else None


def _ends_well(file: File, stream: IO[bytes], kind: str | None) -> bool:
    if kind not in _ENDINGS:
        return False
    if file.member:  # to seek in an archive's member is to unpack it
        return True
    stream.seek(-len(_ENDINGS[kind]), io.SEEK_END)
    return stream.read() == _ENDINGS[kind]
