"""From a mask file to class ids, however it encodes them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.core.files import digest
from daformer_pl.core.labels import IGNORE, LabelSet
from daformer_pl.core.preprocessing import real_pixels
from daformer_pl.data.decoding import read_raster
from daformer_pl.data.mask_values import GREY, WHITE, Values, ValueTable, colour_name, packed, some
from daformer_pl.data.planes import NOISE, histogram, is_black_and_white, looked_up, mapped, painted_over
from daformer_pl.data.raster import Raster
from daformer_pl.data.storage import File


class Mask(NamedTuple):
    """`ids` is H×W uint8.

    legend: of a palette file that is read by index, the index and class of each colour that it shows.
    foreground: of a two-class file that is read without settings, the value that was taken for class 1.
    doubt: the file has two readings, which this names. `ids` is the one that a `settled` set keeps.
    """

    ids: np.ndarray
    legend: dict[str, list[int]] | None = None
    foreground: int | None = None
    doubt: str | None = None


class MaskReader:
    """See `ValueTable` for `values`. With `first_band`, they are in the first of several bands.

    With two classes, values from `threshold` on are the second.
    """

    def __init__(
        self, labels: LabelSet, values: Values | None, first_band: bool = False, threshold: float | None = None
    ) -> None:
        if threshold is not None and len(labels) != 2:
            raise UserError(f"data.threshold parts two classes, but there are {len(labels)}. Use data.values.")
        self.labels, self.first_band, self.threshold = labels, first_band, threshold
        self.table = ValueTable(labels, values)
        self.black_and_white = self.table.of_black_and_white
        self.identity = digest(self.table.identity, bool(self.table.given), len(labels), first_band, threshold)

    def __call__(self, file: File) -> np.ndarray:
        """H×W uint8 class ids."""
        mask = self.read(read_raster(file), file)
        if mask.doubt:
            raise UserError(mask.doubt)
        return mask.ids

    def read(self, raster: Raster, file: File) -> Mask:
        empty, doubt = self._empty(raster, file)
        if empty is None:
            mask = self._read(raster, file)
        elif empty.all():
            mask = Mask(np.full(empty.shape, IGNORE, np.uint8))
        else:
            mask = self._read(raster._replace(pixels=painted_over(raster.pixels, empty)), file)
            mask.ids[empty] = IGNORE
        return mask._replace(doubt=doubt) if doubt else mask

    def _empty(self, raster: Raster, file: File) -> tuple[np.ndarray | None, str | None]:
        """A value that the user maps keeps its class, whatever the file declares."""
        empty, value, table = raster.declared_empty(), raster.no_data, self.table
        if empty is None or value is None or (real := real_pixels(np.atleast_3d(empty))) is None:
            return raster.absent, None
        is_id = 0 <= value < len(self.labels)
        if raster.palette is not None and table.has_colours:
            is_mapped, is_id = is_id and int(packed(raster.palette[int(value)])) in table.by_colour, False
        else:
            is_mapped = value in table.given or (table.has_colours and value * GREY in table.by_colour)
        if is_mapped:
            return raster.absent, None
        if table.given or not is_id or (table.has_colours and raster.pixels.ndim == 3):
            return ~real if raster.absent is None else ~real | raster.absent, None
        if len(self.labels) == 2:  # there would be nothing to tell the other class from
            return raster.absent, None
        return raster.absent, (
            f"{file} has {value:g} as its 'no data' value, which is also the id of {self.labels.names[int(value)]!r}. "
            f"For the class, pass 'data.values={{{table.own_ids()}}}'; "
            f"for no data, pass 'data.values={{{table.own_ids(int(value))}}}'."
        )

    def _read(self, raster: Raster, file: File) -> Mask:
        pixels = raster.pixels
        if raster.palette is not None:
            return self._from_palette(raster, raster.palette[:, :3], file)
        if pixels.ndim == 2 or self.first_band:
            return self._from_plane(np.atleast_3d(pixels)[..., 0], file, raster.lossy)
        if self.is_one_hot(raster):
            return Mask(pixels.argmax(2).astype(np.uint8))
        if raster.alpha:
            return self._from_layer(raster, file)
        return self._from_bands(pixels, file, raster.lossy)

    def is_one_hot(self, raster: Raster) -> bool:
        """Bands that may be colours count only with the value 1, and only if their order is sure."""
        pixels = raster.pixels
        if pixels.shape[2:] != (len(self.labels),) or (pixels.shape[2] > 2 and not raster.plain_array):
            return False
        top = pixels.max()
        if (raster.alpha or pixels.shape[2] == 3) and (top != 1 or self.table.has_colours):
            return False
        return bool((np.count_nonzero(pixels, axis=2) == 1).all() and (pixels.max(2) == top).all())

    def _from_bands(self, pixels: np.ndarray, file: File, lossy: bool) -> Mask:
        bands, coloured = pixels.shape[2], pixels.shape[2] == 3 and pixels.dtype == np.uint8
        if coloured and self.threshold is not None:
            return self._from_plane(pixels.max(2), file, lossy)
        if coloured and lossy and self.black_and_white and np.ptp(pixels, axis=2).max() < NOISE:
            return self._from_plane(pixels[..., 1], file, lossy)
        if not (coloured and self.table.has_colours) and (pixels[..., 1:] == pixels[..., :1]).all():
            return self._from_plane(pixels[..., 0], file, lossy)
        if coloured:
            return Mask(mapped(packed(pixels), partial(self.table.from_colours, file=file)))
        raise UserError(
            f"{file} has {bands} bands or pages of {pixels.dtype}, which are neither 8-bit colours, nor one-hot "
            f"planes of the {len(self.labels)} classes, nor the slices of a stack like its image. "
            "Save one band of class ids."
        )

    def _from_layer(self, raster: Raster, file: File) -> Mask:
        """Paint on a transparent ground, whose hidden colours mean nothing."""
        paint, opacity, table = raster.pixels[..., :-1], raster.pixels[..., -1], self.table
        clear, top = opacity == 0, opacity.max()
        if opacity.min() == top and (top or np.ptp(paint, axis=(0, 1)).any()):
            return self._from_bands(paint, file, raster.lossy)
        shown = paint[~clear]
        if top and not np.ptp(shown, axis=0).any():
            is_value = shown[0].min() == shown[0].max() > 0 and table.of_grey(int(shown[0, 0])) is not None
            only_outline = len(self.labels) == 2 or top < len(self.labels)
            if only_outline and not (is_value or table.has_colours or table.transparent):
                return self._from_plane(opacity, file, False)
            clear = opacity < top / 2
        ground = table.transparent if table.transparent is not None else table.of_grey(0) or 0
        if clear.all():
            mask, painted = Mask(np.zeros(clear.shape, np.uint8)), False
        else:
            mask = self._from_bands(painted_over(paint, clear), file, raster.lossy)
            painted = bool(clear.any() and (mask.ids == ground).any())
        mask.ids[clear] = ground
        if table.transparent is None and ground != IGNORE and clear.any() and (painted or ground):
            return mask._replace(
                doubt=f"{file} has transparent pixels, which may be a class or unlabelled. Say which, with "
                "'data.values={transparent:NAME}' or 'data.values={transparent:ignore}'."
            )
        return mask

    def _from_plane(self, plane: np.ndarray, file: File, lossy: bool) -> Mask:
        if plane.dtype.kind == "f" and not np.isfinite(plane).all():
            raise UserError(f"{file} holds NaN, so it is not a mask. Declare NaN as its 'no data' value.")
        is_whole = plane.dtype.kind != "f" or (plane == plane.round()).all()
        if self.threshold is not None:  # which leaves alone a file that holds just the ids 0 and 1
            are_ids = is_whole and not lossy and plane.min() >= 0 and plane.max() <= 1
            return Mask(self._parted(plane >= (1 if are_ids else self.threshold)))
        if not is_whole:
            raise UserError(
                f"{file} holds fractions, so it is not a mask of class ids. Save whole numbers or, for two classes, "
                f"pass 'data.threshold={0.5 if plane.max() <= 1 else 128}'."
            )
        if plane.dtype == np.uint16 and self.black_and_white and plane.max() == 65535 and not self.table.given:
            plane = (plane >> 8).astype(np.uint8) if np.isin(plane, (0, 65535)).all() else plane
        if plane.dtype != np.uint8 and not (plane.min() >= 0 and plane.max() <= WHITE):
            return Mask(mapped(plane, partial(self.table.from_values, file=file)))

        plane, table = np.ascontiguousarray(plane, np.uint8), self.table
        values = histogram(plane).nonzero()[0].tolist()
        unset = self.black_and_white and not (table.given or table.has_colours)
        listed = table.given.issuperset(values) or (table.other is not None and not lossy)
        if self.black_and_white and not listed and is_black_and_white(plane, values, lossy):
            return Mask(self._parted(plane > WHITE // 2), foreground=WHITE if unset else None)
        classes, doubt = table.from_values(values, file, lossy), None
        if lossy and len(set(classes[np.less(values, NOISE)].tolist()) - {IGNORE}) > 1:
            doubt = f"{file} has classes whose values its compression has mixed up. {table.soft_remedy(values)}"
        return Mask(looked_up(plane, values, classes), foreground=1 if unset and 1 in values else None, doubt=doubt)

    def _parted(self, is_white: np.ndarray) -> np.ndarray:
        return is_white.astype(np.uint8) ^ np.uint8((self.black_and_white or [0])[0])

    def _from_palette(self, raster: Raster, palette: np.ndarray, file: File) -> Mask:
        """By index, unless colours are given or the palette merely lists the greys of a grey mask."""
        indices, table, colours = raster.pixels, self.table, packed(palette)
        if indices.dtype != np.uint8:
            return self._from_plane(indices, file, False)
        values = np.flatnonzero(histogram(indices)).tolist()
        if table.has_colours:
            by_colour = table.from_colours(colours.take(values, mode="clip").tolist(), file)
            return Mask(looked_up(indices, values, by_colour))

        is_grey, brightness = np.ptp(palette, axis=1) == 0, palette.max(1)
        shown = partial(self._from_plane, file=file, lossy=False)
        greys = brightness.take(values, mode="clip").tolist()
        two_greys = len(self.labels) == 2 and len(values) > 1 and is_grey.take(values, mode="clip").all()
        if self.threshold is not None or (is_grey.all() and greys == values):
            return shown(brightness.take(indices, mode="clip"))
        is_bitmap = brightness.tolist() == [0, WHITE] and not table.given
        if is_bitmap or not (is_grey.all() or two_greys):
            return self._by_index(indices, values, colours, file)

        shades = set(brightness.tolist())
        if shades <= table.by_value.keys() and shades - {0, WHITE}:
            return shown(brightness.take(indices, mode="clip"))
        try:
            by_grey = shown(brightness.take(indices, mode="clip"))
        except UserError:
            return self._by_index(indices, values, colours, file)
        try:
            by_index = self._by_index(indices, values, colours, file)
        except UserError:
            return by_grey
        if raster.white_is_zero and len(palette) > WHITE and (by_grey.ids != IGNORE).any():
            usual, other = by_grey, by_index
        else:
            usual, other = by_index, by_grey
        is_sure = not (table.given or self.black_and_white) or (usual is by_grey and table.given.issuperset(greys))
        if is_sure or (table.other is not None and greys[0] == values[0]) or np.array_equal(usual.ids, other.ids):
            return usual
        return usual._replace(doubt=self._inversion(file, raster.white_is_zero, values, greys))

    def _by_index(self, indices: np.ndarray, values: list[int], colours: np.ndarray, file: File) -> Mask:
        is_binary = self.black_and_white and set(values) <= {0, WHITE} and not self.table.given
        classes = np.sign(values).astype(np.uint8) if is_binary else self.table.from_values(values, file)
        listed = colours.tolist()
        legend = {
            colour_name(listed[value]): [value, found]
            for value, found in zip(values, classes.tolist(), strict=True)
            if value < len(listed) and listed.count(listed[value]) == 1
        }
        return Mask(looked_up(indices, values, classes), legend)

    def _inversion(self, file: File, white_is_zero: bool, values: list[int], greys: list[int]) -> str:
        first, second = self.labels.names[:2]
        cause = "is a white-is-zero TIFF" if white_is_zero else "has a palette"
        return (
            f"{file} {cause} that shows the values {some(values)} as the greys {some(greys)}, so its classes go "
            f"either by value or by what a viewer shows. In place of any data.values, pass "
            f"'data.colours={{{first}:[0,0,0],{second}:[255,255,255]}}' if {second!r} is white in a viewer, or "
            f"'data.colours={{{first}:[255,255,255],{second}:[0,0,0]}}' if it is black."
        )
