"""How decoded pixels become the network's input. Training, scoring and prediction share it."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import cv2
import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from daformer_pl.errors import UserError
from daformer_pl.options import Options

log = logging.getLogger(__name__)

Size = tuple[int, int]  # height, width


class Preprocessing(Options):
    """
    bands: how many the network takes. Grey is repeated to 3.
    select: indices of the files' bands to use; None for all.
    value_range: the 16-bit or float values that become 0 and 1, per band or for all. 8-bit files use 0 and 255.
    resize: long and short side that an image is scaled to fit before prediction.
    tile, overlap: larger images are predicted in overlapping windows.
    """

    bands: PositiveInt = 3
    select: tuple[NonNegativeInt, ...] | None = None
    value_range: tuple[tuple[float, float], ...] | None = None
    resize: tuple[PositiveInt, PositiveInt] | None = None
    tile: PositiveInt | None = None
    overlap: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tile and self.overlap >= self.tile:
            raise UserError(f"The overlap ({self.overlap}) must be smaller than the tile ({self.tile}).")
        if any(low >= high for low, high in self.value_range or ()):
            raise UserError("A value_range is [black, white], with the lower value first.")
        return self

    def changed(self, value_range: Sequence[float] | None = None, **changes: Any) -> Self:
        """With those of `changes` that are not None. One `value_range` serves all bands."""
        changes = {key: value for key, value in changes.items() if value is not None}
        if value_range:
            changes["value_range"] = [value_range]
        if "tile" in changes:
            changes.setdefault("overlap", changes["tile"] // 8)
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    @property
    def range_text(self) -> str:
        return ", ".join(f"{low:g} to {high:g}" for low, high in dict.fromkeys(self.value_range or [(0, 255)]))

    def conform(self, image: np.ndarray, name: str) -> np.ndarray:
        """An H×W×`bands` array that uses the whole range of uint8, or of uint16 if there is a `value_range`."""
        image = select_bands(image, self.select, name)
        if image.shape[2] != self.bands:
            image = essential_bands(image)
        if image.shape[2] != self.bands:
            raise UserError(
                f"{name} has {image.shape[2]} bands (counting transparency), but the model takes {self.bands}. "
                "Choose bands with data.bands=[0,1,2] in training, or bands=[0,1,2] in prediction."
            )
        if image.dtype == np.uint8:
            return image if self.value_range is None else image.astype(np.uint16) * 257
        if self.value_range is None:
            raise UserError(
                f"{name} holds {image.dtype} values, but the model knows only 8-bit images. Give the values of black "
                "and white: data.value_range=[0,4095] in training, or value_range=[0,4095] in prediction."
            )
        require_finite(image, name)
        low, high = np.array(self.value_range, np.float32).T
        scaled = np.subtract(image, low, dtype=np.float32)
        scaled *= 65535 / (high - low)
        if np.mean(np.abs(scaled[::16, ::16] - 32768) > 36000) > 0.5:
            log.warning("Most of %s lies outside the value range (%s), and is clipped.", name, self.range_text)
        return scaled.clip(0, 65535, out=scaled).round(out=scaled).astype(np.uint16)


def require_finite(image: np.ndarray, name: str) -> None:
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise UserError(f"{name} holds NaN or infinite values. Replace them with a number, such as the minimum.")


def select_bands(image: np.ndarray, select: tuple[int, ...] | None, name: str) -> np.ndarray:
    image = np.atleast_3d(image)
    if select and image.shape[2] == 1:
        image = essential_bands(image)
    if select and max(select) >= image.shape[2]:
        raise UserError(f"{name} has {image.shape[2]} bands, so band {max(select)} (from 0) cannot be selected.")
    return image[..., list(select)] if select else image


def essential_bands(image: np.ndarray) -> np.ndarray:
    """Drop a wholly opaque alpha band, which holds nothing, and repeat grey to RGB."""
    if image.shape[2] in (2, 4) and image.dtype.kind == "u" and image[..., -1].min() == np.iinfo(image.dtype).max:
        image = image[..., :-1]
    return image.repeat(3, axis=2) if image.shape[2] == 1 else image


def fitted_size(size: Size, box: tuple[int, int] | None) -> Size:
    """The size with the same aspect ratio whose long and short sides just fit those of `box`."""
    if box is None:
        return size
    scale = min(max(box) / max(size), min(box) / min(size))
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def fit(array: np.ndarray, box: tuple[int, int] | None) -> np.ndarray:
    """Resize an H×W×C image bilinearly, or an H×W mask by nearest neighbour, to fit `box`."""
    size = fitted_size(array.shape[:2], box)
    if size == array.shape[:2]:
        return array
    return cv2.resize(array, size[::-1], interpolation=cv2.INTER_NEAREST if array.ndim == 2 else cv2.INTER_LINEAR)
