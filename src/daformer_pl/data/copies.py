"""Finding an image among those that are trained on, under whatever name and in whatever lossless format."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np

from daformer_pl.core.errors import listed
from daformer_pl.core.preprocessing import take_bands, used_bands
from daformer_pl.data.decoding import read_image
from daformer_pl.data.fingerprints import fingerprint, is_whole
from daformer_pl.data.inventory import Inventory, Record
from daformer_pl.data.storage import File

# A copy in another format is found through its mask: images whose masks are alike are decoded and compared.
# So that this stays a small job, it is left out where many masks are alike, unless all are few and small.
MOST_ALIKE = 32
FEW_IMAGES, FEW_PIXELS = 1000, 32_000_000
BLANK_PIXELS_PER_BYTE = 5  # at least, in any compressed format
TELLING_CLASSES = 4  # with fewer, the class counts of a large set often agree by chance


Place = tuple[int, int]  # a set's number, and a row in it


def _pixels(file: File, page: int | None) -> np.ndarray:
    image = np.atleast_3d(read_image(file, page))
    return take_bands(image, used_bands(image, None, str(file)))


def is_blank(file: File, record: Record) -> bool:
    """Tiles of one colour are alike without being copies."""
    worth_decoding = len(record.classes) < 2 or BLANK_PIXELS_PER_BYTE * file.version[0] < record.height * record.width
    return worth_decoding and bool(((pixels := _pixels(file, record.page)) == pixels[0, 0]).all())


class Copies:
    """Among the `trained` sets. Only files that fingerprints or masks point to are read."""

    def __init__(self, trained: Sequence[Inventory]) -> None:
        self.trained = trained
        self.alike: dict[Hashable, list[Place]] = defaultdict(list)
        self._found: dict[Hashable, list[Place]] = {}
        self.are_few = sum(map(len, trained)) <= FEW_IMAGES
        for number, inventory in enumerate(trained):
            for row, record in enumerate(inventory.records):
                place = number, row
                self.alike[record.fingerprint, record.page].append(place)
                self.alike[self._mask_key(record)].append(place)
        self._bytes_of = cache(lambda file, known: known if is_whole(known) else fingerprint(file))
        self._pixels_of = cache(lambda file, page: hashlib.sha256(_pixels(file, page).tobytes()).digest())

    def _mask_key(self, record: Record) -> Hashable:
        if self.are_few or len(record.classes) >= TELLING_CLASSES:
            return record.height, record.width, *record.pixels
        return record.mask_fingerprint, "mask", record.page

    def _with_like_masks(self, record: Record) -> list[Place]:
        places = self.alike.get(self._mask_key(record), [])
        is_small_job = self.are_few and len(places) * record.height * record.width <= FEW_PIXELS
        return places if is_small_job or (len(record.classes) > 1 and len(places) <= MOST_ALIKE) else []

    def _image(self, place: Place) -> tuple[File, int | None]:
        inventory, row = self.trained[place[0]], place[1]
        return inventory.pairs[row].image, inventory.records[row].page

    def of(self, inventory: Inventory, row: int) -> Sequence[Place]:
        """Where that image is trained on, which includes itself if it is. Nowhere, for one of several blank ones."""
        file, record = inventory.pairs[row].image, inventory.records[row]
        same_start, suspects = self.alike.get((record.fingerprint, record.page), []), self._with_like_masks(record)
        if all(self._image(place) == (file, record.page) for place in chain(same_start, suspects)):
            return same_start
        # Worked out once for each content, however many files hold it
        whole = self._bytes_of(file, record.fingerprint)
        content = whole, record.page, self._mask_key(record)
        if content not in self._found:
            found = {each for each in same_start if self._bytes_of(self._image(each)[0], record.fingerprint) == whole}
            for place in set(suspects) - found:
                if self._pixels_of(*self._image(place)) == self._pixels_of(file, record.page):
                    found.add(place)
            self._found[content] = [] if found and is_blank(file, record) else sorted(found)
        return self._found[content]

    def leaks(self, scored: Sequence[Inventory]) -> Iterator[str]:
        for inventory in scored:
            lines = []
            for row, pair in enumerate(inventory.pairs):
                for place in self.of(inventory, row)[:1]:
                    copy = self._image(place)[0]
                    if copy == pair.image:
                        lines.append(str(copy))
                    # A public set's own splits are scored as everyone scores them.
                    elif not (inventory.image_set.public and self.trained[place[0]].image_set.public):
                        lines.append(f"{pair.image} is a copy of {copy}")
            if lines:
                yield (
                    f"Of the {len(inventory)} scored images in {inventory.image_set.title}, {len(lines)} would also "
                    f"be trained on with their labels, which inflates the score:{listed(lines)}\n"
                    "Keep each in one set only: remove it from the other, or select files with `match`."
                )
