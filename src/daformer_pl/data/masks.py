"""From the values or colours in a mask file to class ids."""

import re
from collections.abc import Callable, Mapping
from functools import partial

import cv2
import numpy as np

from daformer_pl.data.decoding import read_raster
from daformer_pl.data.storage import File
from daformer_pl.errors import UserError
from daformer_pl.files import digest
from daformer_pl.labels import IGNORE, LabelSet

Values = Mapping[int | str, int | str]

OTHER = "other"
IGNORED = "ignore"
_GREY = 0x010101  # times a grey value gives its packed colour


def histogram(mask: np.ndarray) -> np.ndarray:
    """The number of pixels of each of a uint8 mask's 256 values."""
    rows = max(1, (1 << 24) // mask.shape[1])  # OpenCV returns float32, which is exact up to 2²⁴
    parts = (cv2.calcHist([mask[top : top + rows]], [0], None, [256], [0, 256]) for top in range(0, len(mask), rows))
    return sum((part.ravel().astype(np.int64) for part in parts), np.zeros(256, np.int64))


def _packed(colours: np.ndarray) -> np.ndarray:
    packed = colours[..., 0].astype(np.int32)
    for band in (1, 2):
        packed <<= 8
        packed |= colours[..., band]
    return packed


def _colour_name(packed: int) -> str:
    return f"{packed >> 16}-{packed >> 8 & 255}-{packed & 255}"


class MaskReader:
    """`values` maps a file's values (7), colours ("128-64-128") or all "other" ones to a class's name, id, or "ignore".

    Without numeric entries, a value is the class id itself and 255 is ignored.
    With `first_band`, the values are in the first of several bands.
    """

    def __init__(self, labels: LabelSet, values: Values | None, first_band: bool = False) -> None:
        self.labels, self.first_band = labels, first_band
        self.by_value: dict[int, int] = {}
        self.by_colour: dict[int, int] = {}
        self.other: int | None = None
        for key, target in (values or {}).items():
            if key == OTHER:
                self.other = self._class_id(target)
            elif re.fullmatch(r"-?\d+", str(key)):
                self.by_value[int(key)] = self._class_id(target)
            elif re.fullmatch(r"\d+-\d+-\d+", str(key)):
                self.by_colour[int(_packed(np.array(str(key).split("-"), int)))] = self._class_id(target)
            else:
                raise UserError(f"data.values: {key!r} is not a number, a colour such as 128-64-128, or '{OTHER}'.")
        self.has_values = bool(self.by_value)
        self.has_table = bool(self.by_colour) and not self.has_values
        if not self.has_values:
            self.by_value = {index: index for index in range(len(labels))}
        # With two classes, 255 is as likely to be the foreground, so the user must say.
        if len(labels) > 2 and self.other is None:
            self.by_value.setdefault(IGNORE, IGNORE)
        self.identity = digest(sorted(self.by_value.items()), sorted(self.by_colour.items()), self.other, first_band)

    def _class_id(self, target: int | str) -> int:
        if isinstance(target, str):
            return IGNORE if target == IGNORED and target not in self.labels.names else self.labels.ids([target])[0]
        if not (0 <= target < len(self.labels) or target == IGNORE):
            raise UserError(f"data.values: there is no class {target}; the ids are 0 to {len(self.labels) - 1}.")
        return target

    def __call__(self, file: File) -> np.ndarray:
        """H×W uint8 class ids."""
        return self.read(file)[0]

    def read(self, file: File) -> tuple[np.ndarray, dict[str, int]]:
        """The ids and, for a palette file that is read by index, the index of each colour that it shows."""
        pixels, palette, *_ = read_raster(file)
        if pixels.ndim == 3:
            coloured = pixels.shape[2] >= 3 and not self.first_band
            if not coloured or (not self.has_table and (pixels[..., 1:3] == pixels[..., :1]).all()):
                pixels = pixels[..., 0]
            elif pixels.dtype == np.uint8:
                return _mapped(_packed(pixels), partial(self._from_colours, file=file)), {}
            else:
                raise UserError(f"{file} has {pixels.shape[2]} bands of {pixels.dtype}. Save one band of class ids.")
        if pixels.dtype.kind == "f" and not (np.isfinite(pixels) & (pixels == pixels.round())).all():
            raise UserError(f"{file} holds fractions or NaN, so it is not a mask. Save whole numbers.")
        if pixels.dtype != np.uint8:
            return _mapped(pixels, partial(self._from_values, file=file)), {}

        values = np.flatnonzero(histogram(pixels)).tolist()
        table, legend = np.zeros(256, np.uint8), {}
        if palette is None:
            table[values] = self._from_values(values, file)
        elif self.has_table:
            table[values] = self._from_colours(_packed(palette).take(values, mode="clip").tolist(), file)
        else:
            table[values] = self._from_values(values, file)
            colours = _packed(palette).tolist()
            unique = [value for value in values if value < len(colours) and colours.count(colours[value]) == 1]
            legend = {_colour_name(colours[value]): value for value in unique}
        return cv2.LUT(pixels, table), legend

    def _from_colours(self, colours: list[int], file: File) -> np.ndarray:
        ids = [self.by_colour.get(colour, self.other) for colour in colours]
        if None in ids:
            unknown = [_colour_name(colour) for colour, found in zip(colours, ids, strict=True) if found is None]
            raise UserError(
                f"{file} has the unknown colour {_some(unknown)}. Give the classes' colours as "
                f"'data.colours={{NAME:[R,G,B],…}}', and map any others with 'data.values={{{unknown[0]}:ignore}}'."
                + _lossy_hint(unknown)
            )
        return np.array(ids, np.uint8)

    def _from_values(self, values: list[int], file: File) -> np.ndarray:
        ids = [self.by_value.get(value, self.other) for value in values]
        if self.has_table and min(values) >= 0 and max(values) <= IGNORE:
            greys = [value * _GREY for value in values]
            if any(value >= len(self.labels) and value * _GREY in self.by_colour for value in values):
                return self._from_colours(greys, file)
            if all(grey in self.by_colour for grey in greys) and ids != [self.by_colour[grey] for grey in greys]:
                raise UserError(
                    f"{file} is grey, and its values {_some(values)} are both class ids and colours of other classes. "
                    "Save it as RGB, or say which with 'data.values={0:NAME,1:NAME,…}'."
                )
        if None in ids:
            unknown = [value for value, found in zip(values, ids, strict=True) if found is None]
            raise UserError(f"{file} has the unknown value {_some(unknown)}. {self._remedy(unknown)}")
        return np.array(ids, np.uint8)

    def _remedy(self, unknown: list[int]) -> str:
        count = len(self.labels)
        if self.has_values:
            return f"Add it to data.values, as {unknown[0]}:NAME or {unknown[0]}:ignore.{_lossy_hint(unknown)}"
        if count == 2 and unknown == [IGNORE]:
            return (
                f"If that is {self.labels.names[1]!r}, pass 'data.values={{0:0,1:1,255:1}}'; "
                "if it means 'unlabelled', pass 'data.values={0:0,1:1,255:ignore}'."
            )
        if unknown == [count]:
            shifted = ",".join(f"{value}:{value - 1}" for value in range(1, count + 1))
            same = ",".join(f"{value}:{value}" for value in range(count))
            return (
                f"The class ids are 0 to {count - 1}. If 0 means 'no data', pass 'data.values={{0:ignore,{shifted}}}'; "
                f"if {count} does, pass 'data.values={{{same},{count}:ignore}}'."
            )
        return (
            f"The class ids are 0 to {count - 1}. Map each value, as in 'data.values={{0:NAME,{unknown[0]}:NAME}}'; "
            f"for instance masks, pass 'data.values={{0:0,other:1}}'.{_lossy_hint(unknown)}"
        )


def _mapped(pixels: np.ndarray, ids_of: Callable[[list[int]], np.ndarray]) -> np.ndarray:
    """Through a function of the distinct values. Masks are mostly long runs, so only those are sorted."""
    flat = pixels.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    values, indices = np.unique(flat[starts].astype(np.int64), return_inverse=True)
    return ids_of(values.tolist())[indices].repeat(np.diff(starts, append=len(flat))).reshape(pixels.shape)


def _some(values: list[int] | list[str]) -> str:
    return ", ".join(map(str, values[:6])) + (f" and {len(values) - 6} more" if len(values) > 6 else "")


def _lossy_hint(unknown: list[int] | list[str]) -> str:
    return " JPEG and smooth resizing also cause so many values." if len(unknown) > 20 else ""
