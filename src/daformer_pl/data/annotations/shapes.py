"""What all tools' exports are read into, and the pixels of each kind of shape."""

import io
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.preprocessing import Size
from daformer_pl.data.storage import File

ELLIPSE_CORNERS = 128
FARTHEST = 4  # times the image's long side. Filling takes memory by the length of an outline, visible or not.

warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")  # of how it hands arrays to NumPy


class Patch(NamedTuple):
    """`inside` is boolean, and lies in the image from `top` and `left` on."""

    inside: np.ndarray
    top: int = 0
    left: int = 0

    @property
    def box(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + self.inside.shape[0], self.left : self.left + self.inside.shape[1]]


class Shape(NamedTuple):
    """`patch` gives its pixels in an image of some size. `is_box`: only a box round the object is known."""

    label: str
    patch: Callable[[Size], Patch]
    is_box: bool = False


class Drawing(NamedTuple):
    """All shapes of one image, in the order in which they were drawn.

    names: the paths that may be its image's, the likeliest first, as they go from the folder of `file`.
    size: that which the export states.
    upright: its tool turns images by their EXIF tags.
    lines: how many shapes without an area were left out.
    fault: why it cannot be read, which matters only if it has an image.
    also_from: other files that it was read from.
    """

    file: File
    names: tuple[str, ...]
    shapes: Sequence[Shape] = ()
    size: Size | None = None
    upright: bool = True
    lines: int = 0
    fault: str | None = None
    also_from: tuple[File, ...] = ()


class Export(NamedTuple):
    """`classes` are those that it declares, in its order."""

    drawings: Sequence[Drawing] = ()
    classes: Sequence[str] = ()


def clean(label: object) -> str:
    return unicodedata.normalize("NFC", str(label)).strip()


@contextmanager
def malformed(file: File, kind: str) -> Iterator[None]:
    """A missing or unfit entry becomes an error that names the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # any entry may be absent or of another type
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise UserError(f"{file} cannot be read as {kind} ({cause}). Mend it, or export it again.") from error


def polygons(rings: Sequence[np.ndarray], size: Size, relative: bool = False) -> Patch:
    """The pixels whose centres lie in any of the rings, each N×2 of x and y: in pixels, or in shares of the sides."""
    rings = [ring.astype(float) * (size[::-1] if relative else 1) for ring in rings if len(ring) > 2]
    corners = np.concatenate(rings or [np.zeros((1, 2))])
    if not np.abs(corners).max() <= FARTHEST * max(size):
        raise ValueError("a point lies far outside the image")
    start = np.floor(corners.min(0)).clip(0, size[::-1]).astype(int)
    width, height = (np.ceil(corners.max(0)).clip(0, size[::-1]).astype(int) - start).tolist()
    if not (width and height):
        return Patch(np.zeros((0, 0), bool))
    runs = coco_mask.frPyObjects([(ring - start).ravel().tolist() for ring in rings], height, width)
    return Patch(coco_mask.decode(coco_mask.merge(runs)).view(bool), start[1], start[0])


def rectangle(corner: Sequence[float], opposite: Sequence[float]) -> np.ndarray:
    (left, top), (right, bottom) = corner, opposite
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def ellipse(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii + centre


def placed(inside: np.ndarray, top: int, left: int, size: Size) -> Patch:
    """Without what lies outside the image."""
    rows, columns = (slice(max(0, -start), max(0, side - start)) for start, side in zip((top, left), size, strict=True))
    return Patch(inside[rows, columns], max(0, top), max(0, left))


def trimmed(inside: np.ndarray) -> Patch:
    rows, columns = np.flatnonzero(inside.any(1)), np.flatnonzero(inside.any(0))
    if not len(rows):
        return Patch(np.zeros((0, 0), bool))
    return Patch(inside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy(), rows[0], columns[0])


def require_size(found: Sequence[int], size: Size) -> None:
    if tuple(found) != size:
        raise ValueError(f"a mask is {found[1]}×{found[0]}, but its image is {size[1]}×{size[0]}")


def painted(values: np.ndarray) -> np.ndarray:
    """A brush's soft edge counts from half of its strength on."""
    return values > values.max() / 2


def png_values(content: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(content), formats=["PNG"]).convert("L"))
