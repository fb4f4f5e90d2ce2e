"""How decoded pixels become the network's input. Training, scoring and prediction share it."""

import logging
import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from daformer_pl.core.errors import UserError
from daformer_pl.core.options import Options

log = logging.getLogger(__name__)

LEVELS_GRID = 32  # pixels a side, at least
SCALE_UNITS = 1024

Size = tuple[int, int]  # height, width
ValueRange = tuple[tuple[float, float], ...]  # black and white, per band or for all
Pages = Literal["images", "bands"]


class Domain(Options):
    """Images on one scale. `least` and `most` bound their `levels`, by which one more is known as theirs."""

    value_range: ValueRange
    least: tuple[float, ...]
    most: tuple[float, ...]

    def distance(self, found: np.ndarray) -> float:
        spans = np.tile(np.ptp(self.value_range, axis=1), 2)
        return float((np.abs(found - found.clip(self.least, self.most)) / spans).sum())


class Conformed(NamedTuple):
    """`pixels` is H×W×bands, and spans uint8 or uint16. `real` is H×W, or None if every pixel is."""

    pixels: np.ndarray
    real: np.ndarray | None = None


class Preprocessing(Options):
    """
    bands: how many the network takes. Grey is repeated to 3.
    select: indices of the files' bands to use; None for all.
    value_range: the 16-bit or float values that become 0 and 1, per band or for all. 8-bit files use 0 and 255.
    domains: where the sets were on unlike scales, the range of each. The first is the target's, and is `value_range`.
    pages: what the pages of a TIFF are, if the file's own word is not to count.
    resize: long and short side that an image is scaled to fit before prediction.
    scale: the factor by which it is then enlarged, so that its objects are as large as the network knows them.
    source_scale: the same for the source's images.
    tile, overlap: larger images are predicted in overlapping windows.

    An exported graph sees neither a file's type nor its tags, so for it:
    no_data: the value that the target's files declare.
    bytes_are_8_bit: an image of whole numbers from 0 to 255 comes from an 8-bit file.
    """

    bands: PositiveInt = 3
    select: tuple[NonNegativeInt, ...] | None = None
    value_range: ValueRange | None = None
    domains: tuple[Domain, ...] = ()
    pages: Pages | None = None
    resize: tuple[PositiveInt, PositiveInt] | None = None
    scale: PositiveFloat = 1.0
    source_scale: PositiveFloat = 1.0
    tile: PositiveInt | None = None
    overlap: NonNegativeInt = 0
    no_data: float | None = None
    bytes_are_8_bit: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tile and self.overlap >= self.tile:
            raise UserError(f"The overlap ({self.overlap}) must be smaller than the tile ({self.tile}).")
        if any(low >= high for low, high in self.value_range or ()):
            raise UserError("A value_range is [black, white], with the lower value first.")
        return self

    def changed(self, value_range: Sequence[float] | None = None, **changes: object) -> Self:
        """With those of `changes` that are not None. One `value_range` serves all bands and domains."""
        changes = {key: value for key, value in changes.items() if value is not None}
        if value_range:
            changes |= {"value_range": [value_range], "domains": ()}
        if isinstance(tile := changes.get("tile"), int):
            changes.setdefault("overlap", tile // 8)
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    @property
    def range_text(self) -> str:
        ranges = [domain.value_range for domain in self.domains] or [self.value_range or ((0, 255),)]
        return "; in other sets ".join(map(_range_text, ranges))

    @property
    def blank(self) -> np.ndarray:
        """The colour, from 0 to 1, that a network sees where there is no data: ImageNet's mean."""
        return np.resize([0.485, 0.456, 0.406], self.bands)

    def input_size(self, size: Size) -> Size:
        """At which the network sees an image of `size`."""
        fitted = fitted_size(size, self.resize)
        return [fitted, *scaling_steps(fitted, self.scale)][-1]

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        """A conformed image at its `input_size`."""
        return rescale(fit(pixels, self.resize), self.scale)

    def conform(self, image: np.ndarray, name: str) -> np.ndarray:
        return self.conform_picture(image, None, name).pixels

    def conform_picture(
        self, image: np.ndarray, missing: np.ndarray | None, name: str, value_range: ValueRange | None = None
    ) -> Conformed:
        """In uint16 if there is a `value_range`. One that is given here is that of the image's domain."""
        image = np.atleast_3d(image)
        bands = used_bands(image, self.select, name, self.bands)
        if len(bands) != self.bands:
            raise UserError(
                f"{name} has {len(bands)} bands (counting transparency), but the model takes {self.bands}. "
                "Choose bands with data.bands=[0,1,2] in training, or bands=[0,1,2] in prediction."
            )
        image, missing = take_bands(image, bands), None if missing is None else take_bands(missing, bands)
        if image.dtype != np.uint8:
            pixels = self._scaled(image, missing, name, value_range)
        else:
            pixels = image if self.value_range is None else image.astype(np.uint16) * 257
        if (real := real_pixels(missing)) is None:
            return Conformed(pixels)
        pixels = pixels.copy() if pixels is image else pixels
        pixels[~real] = (self.blank * np.iinfo(pixels.dtype).max).round()
        return Conformed(pixels, real)

    def _scaled(
        self, image: np.ndarray, missing: np.ndarray | None, name: str, value_range: ValueRange | None
    ) -> np.ndarray:
        if self.value_range is None:
            raise UserError(
                f"{name} holds {image.dtype} values, but the model knows only 8-bit images. Give the values of black "
                "and white: data.value_range=[0,4095] in training, or value_range=[0,4095] in prediction."
            )
        image = finite(image, missing, name)
        if value_range is None and self.domains:
            found = levels(image, missing)
            value_range = min(self.domains, key=lambda domain: domain.distance(found)).value_range
        value_range = value_range or self.value_range
        low, high = np.array(value_range, np.float32).T
        scaled = np.subtract(image, low, dtype=np.float32)
        scaled *= 65535 / (high - low)
        if missing is not None:
            np.putmask(scaled, missing, 0)
        if np.mean(np.abs(scaled[::16, ::16] - 32768) > 36000) > 0.5:
            log.warning("Most of %s lies outside the value range (%s), and is clipped.", name, _range_text(value_range))
        return scaled.clip(0, 65535, out=scaled).round(out=scaled).astype(np.uint16)


def _range_text(value_range: ValueRange) -> str:
    return ", ".join(f"{low:g} to {high:g}" for low, high in dict.fromkeys(value_range))


def finite(image: np.ndarray, missing: np.ndarray | None, name: str) -> np.ndarray:
    """With zeros for the missing values."""
    if image.dtype.kind != "f":
        return image
    image = image if missing is None else np.where(missing, 0, image)
    if not np.isfinite(image).all():
        raise UserError(f"{name} holds NaN or infinite values. Declare NaN as its 'no data' value, or write -9999.")
    return image


def real_pixels(missing: np.ndarray | None) -> np.ndarray | None:
    """Those with a value in some band, or None if all have one."""
    if missing is None:
        return None
    empty = reduce(np.logical_and, np.moveaxis(missing, 2, 0))  # several times faster than `all` over a short axis
    return ~empty if empty.any() else None


def levels(image: np.ndarray, missing: np.ndarray | None) -> np.ndarray:
    """The bands' means, then their standard deviations, over a grid of pixels."""
    grid = tuple(slice(None, None, max(1, side // LEVELS_GRID)) for side in image.shape[:2])
    values = image[grid].reshape(-1, image.shape[2]).T.astype(np.float64, order="C")
    weights = np.ones_like(values) if missing is None else ~missing[grid].reshape(-1, image.shape[2]).T
    counts = np.maximum(weights.sum(1), 1)
    means = (values * weights).sum(1) / counts
    return np.concatenate([means, np.sqrt(((values - means[:, None]) ** 2 * weights).sum(1) / counts)])


def used_bands(image: np.ndarray, select: Sequence[int] | None, name: str, wanted: int | None = None) -> list[int]:
    """Those selected. Unless just so many are `wanted`, a wholly opaque alpha band goes and grey is repeated to RGB."""
    bands = list(range(image.shape[2]))
    if select:
        bands *= 3 if len(bands) == 1 else 1
        if max(select) >= len(bands):
            raise UserError(f"{name} has {len(bands)} bands, so band {max(select)} (from 0) cannot be selected.")
        bands = [bands[index] for index in select]
    if len(bands) == wanted:
        return bands
    if len(bands) in (2, 4) and image.dtype.kind == "u" and image[..., bands[-1]].min() == np.iinfo(image.dtype).max:
        bands.pop()
    return bands * 3 if len(bands) == 1 else bands


def take_bands(image: np.ndarray, bands: list[int]) -> np.ndarray:
    if bands == list(range(image.shape[2])):
        return image
    return image.repeat(len(bands), axis=2) if image.shape[2] == 1 else image[..., bands]


def fitted_size(size: Size, box: tuple[int, int] | None) -> Size:
    """The size with the same aspect ratio whose long and short sides just fit those of `box`."""
    if box is None:
        return size
    scale = min(max(box) / max(size), min(box) / min(size))
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def scaling_steps(size: Size, scale: float) -> list[Size]:
    """The sizes on the way to `scale`. Bilinear steps of at most an octave skip no pixel, and any runtime has them.

    In whole numbers and without a branch on `size`, which an exported graph leaves open.
    """
    halvings = [0.5**count for count in range(1, math.ceil(-math.log2(scale)))]
    units = [max(1, round(factor * SCALE_UNITS)) for factor in (*halvings, scale) if factor != 1]
    return [((size[0] * each - 1) // SCALE_UNITS + 1, (size[1] * each - 1) // SCALE_UNITS + 1) for each in units]


def rescale(image: np.ndarray, scale: float) -> np.ndarray:
    """An H×W×C image."""
    for height, width in scaling_steps(image.shape[:2], scale):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR).reshape(height, width, -1)
    return image


def fit(array: np.ndarray, box: tuple[int, int] | None) -> np.ndarray:
    """Resize an H×W×C image bilinearly, or an H×W mask by nearest neighbour, to fit `box`."""
    size = fitted_size(array.shape[:2], box)
    if size == array.shape[:2]:
        return array
    return cv2.resize(array, size[::-1], interpolation=cv2.INTER_NEAREST if array.ndim == 2 else cv2.INTER_LINEAR)
