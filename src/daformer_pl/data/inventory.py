"""One look at every file of a set: its size, bands, value range and class pixels. Cached by file."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from daformer_pl.data.decoding import plain_image_size, read_image
from daformer_pl.data.description import ImageSet
from daformer_pl.data.masks import MaskReader, histogram
from daformer_pl.data.pairing import Pair, find_pairs
from daformer_pl.errors import UserError
from daformer_pl.files import cache_folder, digest, write_text
from daformer_pl.labels import IGNORE, LabelSet
from daformer_pl.preprocessing import essential_bands, require_finite, select_bands
from daformer_pl.runtime import usable_cores

RECORD_VERSION = 2
OUTLIERS = 1e-4  # hot and dead pixels do not set the value range


class Record(NamedTuple):
    height: int
    width: int
    bands: int
    value_range: list[list[float]] | None  # per band; None for 8 bits
    classes: list[int]
    pixels: list[int]
    legend: dict[str, int]  # see `MaskReader.read`


@dataclass(frozen=True)
class Inventory:
    """`class_pixels` is images × classes, at the masks' own resolution."""

    image_set: ImageSet
    pairs: list[Pair]
    records: list[Record]
    class_pixels: np.ndarray

    def __len__(self) -> int:
        return len(self.pairs)

    def subset(self, chosen: np.ndarray) -> Self:
        indices = np.flatnonzero(chosen)
        pairs, records = [self.pairs[index] for index in indices], [self.records[index] for index in indices]
        return type(self)(self.image_set, pairs, records, self.class_pixels[indices])


@dataclass(frozen=True)
class _Inspector:
    read_mask: MaskReader | None
    select: tuple[int, ...] | None
    mask_sizes_vary: bool
    thorough: bool

    def __call__(self, pairs: list[Pair]) -> list[Record | list[str]]:
        return [self._record_or_problems(pair) for pair in pairs]

    def _record_or_problems(self, pair: Pair) -> Record | list[str]:
        problems = []
        try:
            record = self._image_record(pair)
        except UserError as error:
            problems.append(str(error))
        try:
            mask, legend = self.read_mask.read(pair.mask) if self.read_mask and pair.mask else (None, {})
        except UserError as error:
            problems.append(str(error))
        if problems or mask is None:
            return problems or record
        if mask.shape != record[:2] and not self.mask_sizes_vary:
            return [
                f"{pair.mask} is {mask.shape[1]}×{mask.shape[0]}, but its image {pair.image} is "
                f"{record.width}×{record.height} (upright, as a viewer shows it). Save both at one size."
            ]
        counts = histogram(mask)[:IGNORE]
        return record._replace(
            classes=np.flatnonzero(counts).tolist(), pixels=counts[counts > 0].tolist(), legend=legend
        )

    def _image_record(self, pair: Pair) -> Record:
        if not self.thorough and not self.select and (size := plain_image_size(pair.image)):
            return Record(*size, 3, None, [], [], {})
        image = essential_bands(select_bands(read_image(pair.image), self.select, str(pair.image)))
        require_finite(image, str(pair.image))
        height, width, bands = image.shape
        if image.dtype == np.uint8:
            return Record(height, width, bands, None, [], [], {})
        step = max(1, min(height, width) // 512)
        value_range = np.quantile(image[::step, ::step], (OUTLIERS, 1 - OUTLIERS), axis=(0, 1))
        return Record(height, width, bands, value_range.T.tolist(), [], [], {})


def _inspect_in_parallel(pairs: list[Pair], inspector: _Inspector, title: str) -> list[Record | list[str]]:
    chunk = min(64, 1 + len(pairs) // 64)
    results: list[Record | list[str]] = []
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    try:
        with tqdm(total=len(pairs), desc=f"Scanning {title}", unit="image", delay=1, leave=False) as progress:
            for part in pool.map(inspector, (pairs[start : start + chunk] for start in range(0, len(pairs), chunk))):
                results += part
                progress.update(len(part))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def take_inventory(
    image_set: ImageSet,
    labels: LabelSet,
    labelled: bool,
    problems: list[str],
    select: tuple[int, ...] | None = None,
    thorough: bool = False,
) -> Inventory:
    """The sound files of the set; the others go to `problems`. `thorough` decodes every image, cached or not."""
    read_mask = image_set.mask_reader(labels) if labelled else None
    pairs = find_pairs(image_set, labelled, problems)
    inspector = _Inspector(read_mask, select, bool(image_set.public and image_set.public.mask_sizes_vary), thorough)
    place = [path and path.resolve() for path in (image_set.images, image_set.masks, image_set.root)]
    reading = (read_mask.identity, len(labels)) if read_mask else None
    key = digest(RECORD_VERSION, place, image_set.dataset, image_set.split, image_set.match, select, reading)
    path = cache_folder("statistics") / f"{key}.json"
    stamps = [digest(*pair.image, *(pair.mask or ())) for pair in pairs]

    with FileLock(path.with_suffix(".lock")):  # of several ranks or jobs, one scans and the others wait
        cached = json.loads(path.read_bytes()) if path.exists() and not thorough else {}
        new = [index for index, stamp in enumerate(stamps) if stamp not in cached]
        results = _inspect_in_parallel([pairs[index] for index in new], inspector, image_set.title)
        for index, result in zip(new, results, strict=True):
            if isinstance(result, Record):
                cached[stamps[index]] = result
            else:
                problems += result
        if new:
            write_text(path, json.dumps({stamp: cached[stamp] for stamp in stamps if stamp in cached}))

    pairs = [pair for pair, stamp in zip(pairs, stamps, strict=True) if stamp in cached]
    records = [Record(*cached[stamp]) for stamp in stamps if stamp in cached]
    class_pixels = np.zeros((len(records), len(labels) if labelled else 0), np.int32)
    rows = np.repeat(np.arange(len(records)), [len(record.classes) for record in records])
    columns = np.array([index for record in records for index in record.classes], int)
    class_pixels[rows, columns] = [count for record in records for count in record.pixels]
    return Inventory(image_set, pairs, records, class_pixels)
