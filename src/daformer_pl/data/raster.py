"""What a decoder gives: a file's values, and what the file says of them."""

from typing import NamedTuple

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.core.preprocessing import Pages, Size
from daformer_pl.data.storage import File

MAX_PIXELS = 150_000_000
MAX_BANDS = 64
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class Raster(NamedTuple):
    """`pixels` is H×W or H×W×C, already turned upright by its EXIF `orientation`.

    palette: N×3 colours, or N×4 with their opacity, that `pixels` are indices into.
    white_is_zero: a viewer inverts these values; up to 8 bits, `palette` says so too.
    alpha: the last band is declared as opacity. Writers say so of any fourth band.
    clear_colour: the one that a viewer shows as transparent.
    plain_array: saved from an array, whose bands need not be colours.
    no_data, absent: the declared value, and the H×W pixels that the file marks as empty in another way.
    pages, pages_are: how many images the file holds if it is a stack, and what it declares them to be.
    whole: the size of the large raster that this is a window of.
    """

    pixels: np.ndarray
    palette: np.ndarray | None = None
    white_is_zero: bool = False
    alpha: bool = False
    clear_colour: int | tuple[int, ...] | None = None
    plain_array: bool = False
    lossy: bool = False
    georeferenced: bool = False
    no_data: float | None = None
    absent: np.ndarray | None = None
    orientation: int = 1
    pages: int = 1
    pages_are: Pages | None = None
    whole: Size | None = None

    @property
    def pages_may_be_bands(self) -> bool:
        return self.pixels.ndim == 2 and self.pages <= MAX_BANDS

    def is_stack(self, setting: Pages | None) -> bool:
        """Judged from its first page."""
        return self.pages > 1 and (not self.pages_may_be_bands or (setting or self.pages_are) == "images")

    def declared_empty(self) -> np.ndarray | None:
        """Which values are the declared "no data"."""
        if self.no_data is None:
            return None
        if self.pixels.dtype.kind != "f":
            return self.pixels == self.no_data
        with np.errstate(over="ignore"):
            return np.isnan(self.pixels) | (self.pixels == self.pixels.dtype.type(self.no_data))


def too_large(file: File) -> UserError:
    return UserError(
        f"{file} has more than {MAX_PIXELS // 10**6} megapixels, the limit for all but a TIFF of one page. "
        "Save it as one (gdal_translate -co TILED=YES -co COMPRESS=DEFLATE), or cut it into tiles."
    )


class NeedsWindows(UserError):
    """A large raster was to be read whole."""

    def __init__(self, file: File, size: Size) -> None:
        super().__init__(file, size)
        self.file, self.size = file, size

    def __str__(self) -> str:
        return (
            f"{self.file} has more than {MAX_PIXELS // 10**6} megapixels, which is too many to hold at once. "
            "daformer_pl.predict and the other commands read an image of that size in windows; here, cut it into tiles."
        )


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation in QUARTER_TURNS else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return np.ascontiguousarray(pixels)


def grey_palette(bits: int, white_is_zero: bool = False) -> np.ndarray:
    greys = np.linspace(0, 255, 1 << bits).round().astype(np.uint8)
    return (greys[::-1] if white_is_zero else greys)[:, None].repeat(3, axis=1)
