"""One look at an image and its mask: size, bands, value range and class pixels."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from daformer_pl.core.errors import UserError
from daformer_pl.core.labels import IGNORE
from daformer_pl.core.preprocessing import Size, finite, real_pixels, take_bands, used_bands
from daformer_pl.data.annotations.painting import Painter
from daformer_pl.data.annotations.shapes import Drawing
from daformer_pl.data.decoding import is_video, opened_video, plain_header, read_pages, read_raster
from daformer_pl.data.description import ImageSet
from daformer_pl.data.fingerprints import FIRST_PART, fingerprint
from daformer_pl.data.masks import Mask, MaskReader
from daformer_pl.data.measuring import Measured, measure
from daformer_pl.data.pairing import Pair
from daformer_pl.data.picture import picture_of
from daformer_pl.data.planes import histogram
from daformer_pl.data.raster import QUARTER_TURNS, Raster, upright
from daformer_pl.data.storage import File
from daformer_pl.data.windows import training_windows

STORED = "If the masks were drawn on the pixels as they are stored, pass data.mask_orientation=stored."
UPRIGHT = "If the masks were drawn on the images as a viewer shows them, pass data.mask_orientation=upright."


class Record(NamedTuple):
    """Of one image. See `Mask` for `legend`, `foreground` and `doubt`.

    values: None for 8 bits.
    pages, page: how many the file has, and which this is, as `read_raster` takes it; None if it is the whole file.
    is_window: of a large raster.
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
    is_window: bool = False
    gaps: bool = False
    no_data: float | None = None
    cutout: bool = False
    orientation: int = 1
    mask_turn: int = 1
    fingerprint: str = ""
    mask_fingerprint: str = ""

    @property
    def mask_size(self) -> Size:
        """Before it is turned."""
        return (self.width, self.height) if self.mask_turn in QUARTER_TURNS else (self.height, self.width)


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
    paint: Painter | None = None

    def __call__(self, pair: Pair) -> Findings:
        # To open a small file takes about as long as to read it.
        mask = pair.mask.held(FIRST_PART) if pair.mask and not pair.drawing else None
        pair = Pair(pair.name, pair.image.held(FIRST_PART), mask, pair.drawing)
        try:
            records = list(self._records(pair))
            image_print, mask_print = fingerprint(pair.image, whole=False), mask and fingerprint(mask)
            return Findings([Record._make((*each[:-2], image_print, mask_print or each[-1])) for each in records], [])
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
        if is_video(str(pair.image)):
            images, masks = self._frames(pair.image), self._masks(pair, 1)
        elif not self.thorough and not self.select and (header := plain_header(pair.image)):
            images = [_Image(Record(header[0], header[1], 3, orientation=header[2]))]
            masks = self._masks(pair, 1)
        else:
            images, masks = self._decoded(pair)
        for (record, real), raster in zip(images, masks, strict=False):
            if real is not None and not real.any():
                continue
            if pair.drawing:
                yield self._drawn(record, real, pair.drawing, pair.image)
            elif raster is None:
                yield record
            elif (labelled := self._labelled(record, real, raster, pair)) and (
                labelled.classes or not record.is_window
            ):
                yield labelled

    def _frames(self, file: File) -> list[_Image]:
        """Unless it is `thorough`, the first and the last stand for all."""
        with opened_video(file) as video:
            times = video.chosen_times()
        if self.thorough:
            with opened_video(file) as video:
                for _ in tqdm(video.container.decode(video.stream), str(file), video.length, delay=1, leave=False):
                    pass
        record, _ = self._image(read_raster(file, times[0]), file)
        read_raster(file, times[-1])
        return [_Image(record._replace(page=time)) for time in times]

    def _windows(
        self, pair: Pair, windows: Iterator[Raster], size: Size
    ) -> tuple[Iterable[_Image], Iterable[Raster | None]]:
        shown = tqdm(windows, str(pair.image), len(training_windows(size)), unit="window", delay=1, leave=False)
        images = (self._image(raster, pair.image, page) for page, raster in enumerate(shown))
        if not (self.read_mask and pair.mask):
            return images, repeat(None)
        masks = read_pages(pair.mask, in_windows=True)
        if (first := next(masks)).whole != size:
            found, record = first.whole or first.pixels.shape[:2], Record(*size, bands=0)
            raise _other_size(f"{pair.mask} is", found, pair.image, record, "Save both at one size.")
        return images, chain([first], masks)

    def _decoded(self, pair: Pair) -> tuple[Iterable[_Image], Iterable[Raster | None]]:
        """With a mask page for each, an image's pages are a stack. With a single mask, they are bands."""
        pages, setting = read_pages(pair.image, in_windows=True), self.image_set.pages
        first = next(pages)
        if first.whole:
            return self._windows(pair, chain([first], pages), first.whole)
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
            is_window=raster.whole is not None,
            gaps=real is not None,
            no_data=raster.no_data,
            cutout=real is not None and raster.alpha and not raster.georeferenced,
            orientation=raster.orientation,
        )
        return _Image(record, real)

    def _labelled(self, record: Record, real: np.ndarray | None, raster: Raster, pair: Pair) -> Record | None:
        assert self.read_mask and pair.mask
        mask = self.read_mask.read(raster, pair.mask)
        record = self._turned(record, raster.orientation != 1)
        size, public = mask.ids.shape, self.image_set.public
        if size != record.mask_size and not (public and public.mask_sizes_vary):
            if public and size == record.mask_size[::-1]:  # as six of BDD100K are, with nothing to say which way round
                return None
            raise _other_size(f"{pair.mask} is", size, pair.image, record, "Save both at one size.")
        return _counted(record, real, mask)

    def _drawn(self, record: Record, real: np.ndarray | None, drawing: Drawing, image: File) -> Record:
        """Its fingerprint is that of its class ids, as one file may hold the labels of many images."""
        assert self.paint
        if record.page is not None:
            raise UserError(f"{image} is a stack or a large raster, whose labels must be a TIFF like it, not shapes.")
        record = self._turned(record, drawing.upright and drawing.size in (None, record[:2]))
        if drawing.size not in (None, record.mask_size):
            remedy = "Use the images that were labelled, at that size."
            raise _other_size(f"{drawing.file} has labels for", drawing.size or (), image, record, remedy)
        mask = self.paint(drawing, record.mask_size, real)
        return _counted(record, real, mask)._replace(mask_fingerprint=hashlib.sha256(mask.ids.data).hexdigest()[:16])

    def _turned(self, record: Record, mask_is_upright: bool) -> Record:
        orientation = 1 if mask_is_upright else record.orientation
        turn = orientation if self.image_set.mask_orientation == "stored" else 1
        return record._replace(orientation=orientation, mask_turn=turn)


def _other_size(subject: str, size: tuple[int, ...], image: File, record: Record, remedy: str) -> UserError:
    if size == record.mask_size[::-1] and record.orientation in QUARTER_TURNS:
        remedy = f"Only the image has an EXIF rotation. {STORED if record.mask_turn == 1 else UPRIGHT}"
    height, width = size[::-1] if record.mask_turn in QUARTER_TURNS else size
    return UserError(
        f"{subject} {width}×{height}, but its image {image} is "
        f"{record.width}×{record.height} (upright, as a viewer shows it). {remedy}"
    )


def _counted(record: Record, real: np.ndarray | None, mask: Mask) -> Record:
    ids = upright(mask.ids, record.mask_turn)
    counts = histogram(without_gaps(ids, real))[:IGNORE]
    return record._replace(
        classes=tuple(counts.nonzero()[0].tolist()),
        pixels=tuple(counts[counts > 0].tolist()),
        cutout=record.cutout and bool(10 * counts[0] < np.count_nonzero(ids == 0)),
        legend=mask.legend,
        foreground=mask.foreground,
        doubt=record.doubt or mask.doubt,
    )


def without_gaps(ids: np.ndarray, real: np.ndarray | None) -> np.ndarray:
    return ids if real is None or real.shape != ids.shape else np.where(real, ids, np.uint8(IGNORE))
