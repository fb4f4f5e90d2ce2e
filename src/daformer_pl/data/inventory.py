"""What is in every file of a set, found in parallel and cached by file."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from tqdm import tqdm

from daformer_pl.core.errors import listed
from daformer_pl.core.files import digest
from daformer_pl.core.labels import LabelSet
from daformer_pl.core.runtime import usable_cores
from daformer_pl.data.annotations.painting import Painter
from daformer_pl.data.cache import Notes
from daformer_pl.data.description import ImageSet
from daformer_pl.data.inspection import Findings, Inspector, Record
from daformer_pl.data.measuring import Measured
from daformer_pl.data.pairing import Pair, find_pairs

log = logging.getLogger(__name__)

READING_VERSION = 5  # in the keys of the caches: raise it when any file is read differently


@dataclass(frozen=True)
class Inventory:
    """A stack has a pair and a record for each image. `class_pixels` is images × classes, at the masks' own size."""

    image_set: ImageSet
    pairs: list[Pair]
    records: list[Record]
    class_pixels: np.ndarray
    paint: Painter | None = None  # if its labels are shapes

    def __len__(self) -> int:
        return len(self.pairs)

    def subset(self, chosen: np.ndarray) -> Self:
        indices = np.flatnonzero(chosen)
        pairs, records = [self.pairs[index] for index in indices], [self.records[index] for index in indices]
        return replace(self, pairs=pairs, records=records, class_pixels=self.class_pixels[indices])


def _inspect_in_parallel(pairs: list[Pair], inspector: Inspector, title: str) -> list[Findings]:
    chunk = min(64, 1 + len(pairs) // 64)
    results: list[Findings] = []
    starts = range(0, len(pairs), chunk)
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    try:
        with tqdm(total=len(pairs), desc=f"Scanning {title}", unit="image", delay=1, leave=False) as progress:
            for part in pool.map(lambda start: list(map(inspector, pairs[start : start + chunk])), starts):
                results += part
                progress.update(len(part))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _record(fields: Iterable[object]) -> Record:
    """From a record itself, or from its JSON."""
    record = Record._make(fields)
    return record._replace(values=Measured(*record.values)) if record.values else record


def _named(pair: Pair, record: Record) -> Pair:
    return pair if record.page is None else pair._replace(name=f"{pair.name}/{record.page:06}")


def _painter(image_set: ImageSet, labels: LabelSet, pairs: list[Pair]) -> Painter | None:
    if not (drawings := [pair.drawing for pair in pairs if pair.drawing]):
        return None
    drawn = {shape.label for drawing in drawings for shape in drawing.shapes}
    return Painter(labels, drawn, image_set.rename or {}, image_set.background)


def take_inventory(
    image_set: ImageSet,
    labels: LabelSet,
    labelled: bool,
    problems: list[str],
    select: tuple[int, ...] | None = None,
    thorough: bool = False,
) -> Inventory:
    """The sound files of the set; the others go to `problems`. `thorough` decodes every image, cached or not."""
    pairs = find_pairs(image_set, labelled, problems)
    paint = _painter(image_set, labels, pairs)
    read_mask = image_set.mask_reader(labels) if labelled and not paint else None
    inspector = Inspector(image_set, read_mask, select, thorough, paint)
    place = [path and path.resolve() for path in (image_set.images, image_set.masks, image_set.root)]
    reading = paint.identity if paint else read_mask and read_mask.identity, image_set.pages, image_set.mask_orientation
    notes = Notes(digest(READING_VERSION, place, image_set.dataset, image_set.split, image_set.match, select, reading))
    stamps = [
        digest(*pair.image, *(pair.mask or ()), *(pair.drawing.also_from if pair.drawing else ())) for pair in pairs
    ]

    with notes.locked():
        cached = {} if thorough else notes.read()
        new = [index for index, stamp in enumerate(stamps) if stamp not in cached]
        results = _inspect_in_parallel([pairs[index] for index in new], inspector, image_set.title)
        for index, result in zip(new, results, strict=True):
            problems += result.problems
            if not result.problems:
                cached[stamps[index]] = result.records
        if new:
            notes.write({stamp: cached[stamp] for stamp in stamps if stamp in cached})

    sound = [(pair, cached[stamp]) for pair, stamp in zip(pairs, stamps, strict=True) if stamp in cached]
    records = [_record(fields) for _, found in sound for fields in found]
    files = [pair for pair, found in sound for _ in found]
    pairs = list(map(_named, files, records))
    if left_out := [str(pair.image) for pair, found in sound if not found]:
        cause = "whose masks are turned against them" if image_set.public else "that hold no data at all"
        log.warning("Leaving out images %s:%s", cause, listed(left_out, 6))
        if not records:
            problems.append(f"{image_set.title} has only images {cause}. Choose others.")
    class_pixels = np.zeros((len(records), len(labels) if labelled else 0), np.int32)
    rows = np.repeat(np.arange(len(records)), [len(record.classes) for record in records])
    columns = np.array([index for record in records for index in record.classes], int)
    class_pixels[rows, columns] = [count for record in records for count in record.pixels]
    return Inventory(image_set, pairs, records, class_pixels, paint)
