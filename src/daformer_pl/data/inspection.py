"""One look at an image and its mask: size, bands, value range and class pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import finite, real_pixels, take_bands, used_bands
from daformer_pl.data.decoding import plain_header, read_pages, read_raster
from daformer_pl.data.description import ImageSet
from daformer_pl.data.fingerprints import FIRST_PART, fingerprint
from daformer_pl.data.masks import MaskReader
from daformer_pl.data.measuring import Measured, measure
from daformer_pl.data.pairing import Pair
from daformer_pl.data.picture import picture_of
from daformer_pl.data.planes import histogram
from daformer_pl.data.raster import QUARTER_TURNS, Raster, upright
from daformer_pl.data.storage import File

STORED = "If the masks were drawn on the pixels as they are stored, pass data.mask_orientation=stored."
UPRIGHT = "If the masks were drawn on the images as a viewer shows them, pass data.mask_orientation=upright."


class Record(NamedTuple):
    """Of one image. See `Mask` for `legend`, `foreground` and `doubt`.

    values: None for 8 bits.
    pages, page: how many the file has, and which this is; None if it is the whole file.
    gaps: some of its pixels have no data. no_data: the value that it declares for them.
    cutout: its gaps are transparency, and hold nearly all of its first class.
    orientation, mask_turn: the EXIF orientation of the image if its mask has none, and that to be given to the mask.
    fingerprint, mask_fingerprint: of the files that it lies in.
    """

    height: int
    width: int
    bands: int
    values: Measured | None = None
    classes: tuple[int, ...] = ()
    pixels: tuple[int, ...] = ()
    legend: dict[str, list[int]] | None = None
    foreground: int | None = None
    doubt: str | None = None
    pages: int = 1
    page: int | None = None
    gaps: bool = False
    no_data: float | None = None
    cutout: bool = False
    orientation: int = 1
    mask_turn: int = 1
    fingerprint: str = ""
    mask_fingerprint: str = ""


class Findings(NamedTuple):
    """Of one pair of files. With neither, it is left out."""

    records: list[Record]
    problems: list[str]


class _Image(NamedTuple):
    record: Record
    real: np.ndarray | None = None


@dataclass(frozen=True)
class Inspector:
    image_set: ImageSet
    read_mask: MaskReader | None
    select: tuple[int, ...] | None
    thorough: bool

    def __call__(self, pair: Pair) -> Findings:
        # To open a small file takes about as long as to read it.
        pair = Pair(pair.name, pair.image.held(FIRST_PART), pair.mask and pair.mask.held(FIRST_PART))
        try:
            records = list(self._records(pair))
            prints = fingerprint(pair.image, whole=False), fingerprint(pair.mask) if pair.mask else ""
            return Findings([Record._make(record[: -len(prints)] + prints) for record in records], [])
        except UserError as error:
            problems = [str(error)]
        try:  # so that one look finds the faults of both files
            if self.read_mask and pair.mask and not problems[0].startswith(str(pair.mask)):
                self.read_mask.read(read_raster(pair.mask, 0), pair.mask)
        except UserError as error:
            problems.append(str(error))
        return Findings([], problems)

    def _records(self, pair: Pair) -> Iterator[Record]:
        images: Iterable[_Image]
        if not self.thorough and not self.select and (header := plain_header(pair.image)):
            images = [_Image(Record(header[0], header[1], 3, orientation=header[2]))]
            masks = self._masks(pair, 1)
        else:
            images, masks = self._decoded(pair)
        for (record, real), raster in zip(images, masks, strict=False):
            if real is not None and not real.any():
                continue
            if raster is None:
                yield record
            elif labelled := self._labelled(record, real, raster, pair):
                yield labelled

    def _decoded(self, pair: Pair) -> tuple[Iterable[_Image], Iterable[Raster | None]]:
        """With a mask page for each, an image's pages are a stack. With a single mask, they are bands."""
        pages, setting = read_pages(pair.image), self.image_set.pages
        first = next(pages)
        if first.pages == 1:
            return [self._image(first, pair.image)], self._masks(pair, 1)
        is_stack, doubt = first.is_stack(setting), None
        if self.read_mask and pair.mask and first.pages_may_be_bands and setting is None:
            mask = read_raster(pair.mask, 0)
            is_stack = mask.pages == first.pages and not (
                mask.pages_may_be_bands and self.read_mask.is_one_hot(read_raster(pair.mask))
            )
            if first.pages_are == "images" and not is_stack:
                doubt = (
                    f"{pair.image} is a stack of slices, but its mask is not. Save a mask for each slice or, "
                    "if the slices are the bands of one image, pass data.pages=bands."
                )
        if not is_stack:
            record, real = self._image(read_raster(pair.image), pair.image)
            return [_Image(record._replace(doubt=doubt), real)], self._masks(pair, 1)
        images = (self._image(raster, pair.image, page) for page, raster in enumerate(chain([first], pages)))
        return images, self._masks(pair, first.pages)

    def _masks(self, pair: Pair, count: int) -> Iterable[Raster | None]:
        if not (self.read_mask and pair.mask):
            return repeat(None)
        if count == 1:
            return [read_raster(pair.mask)]
        masks = read_pages(pair.mask)
        if (first := next(masks)).pages != count:
            raise UserError(
                f"{pair.mask} holds {first.pages} mask(s), but its image is a stack of {count}. "
                "Save a mask for each slice, in one TIFF."
            )
        return chain([first], masks)

    def _image(self, raster: Raster, file: File, page: int | None = None) -> _Image:
        pixels, missing = picture_of(raster, self.select)
        image = np.atleast_3d(pixels)
        bands = used_bands(image, self.select, str(file))
        real = None if missing is None else real_pixels(take_bands(missing, bands))
        if self.select:  # the others may hold anything
            distinct = sorted(set(bands))
            image, missing = take_bands(image, distinct), None if missing is None else take_bands(missing, distinct)
            bands = [distinct.index(band) for band in bands]
        record = Record(
            image.shape[0],
            image.shape[1],
            len(bands),
            None if image.dtype == np.uint8 else measure(finite(image, missing, str(file)), missing, bands),
            pages=raster.pages,
            page=page,
            gaps=real is not None,
            no_data=raster.no_data,
            cutout=real is not None and raster.alpha and not raster.georeferenced,
            orientation=raster.orientation,
        )
        return _Image(record, real)

    def _labelled(self, record: Record, real: np.ndarray | None, raster: Raster, pair: Pair) -> Record | None:
        assert self.read_mask and pair.mask
        mask = self.read_mask.read(raster, pair.mask)
        orientation = record.orientation if raster.orientation == 1 else 1
        turn = orientation if self.image_set.mask_orientation == "stored" else 1
        ids, size, public = upright(mask.ids, turn), (record.height, record.width), self.image_set.public
        if ids.shape != size and not (public and public.mask_sizes_vary):
            if public and ids.shape == size[::-1]:  # as six of BDD100K are, with nothing to say which way round
                return None
            remedy = "Save both at one size."
            if ids.shape == size[::-1] and orientation in QUARTER_TURNS:
                remedy = f"Only the image has an EXIF rotation. {STORED if turn == 1 else UPRIGHT}"
            raise UserError(
                f"{pair.mask} is {ids.shape[1]}×{ids.shape[0]}, but its image {pair.image} is "
                f"{record.width}×{record.height} (upright, as a viewer shows it). {remedy}"
            )
        counts = histogram(without_gaps(ids, real))[:IGNORE]
        return record._replace(
            classes=tuple(counts.nonzero()[0].tolist()),
            pixels=tuple(counts[counts > 0].tolist()),
            cutout=record.cutout and bool(10 * counts[0] < np.count_nonzero(ids == 0)),
            legend=mask.legend,
            foreground=mask.foreground,
            doubt=record.doubt or mask.doubt,
            orientation=orientation,
            mask_turn=turn,
        )


def without_gaps(ids: np.ndarray, real: np.ndarray | None) -> np.ndarray:
    return ids if real is None or real.shape != ids.shape else np.where(real, ids, np.uint8(IGNORE))
