"""What a file holds, in a few characters that stay the same when it is moved, renamed or zipped."""

import hashlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from daformer_pl.core.errors import UserError, first_line
from daformer_pl.core.files import digest
from daformer_pl.core.runtime import usable_cores
from daformer_pl.data.cache import Notes
from daformer_pl.data.inventory import Inventory
from daformer_pl.data.storage import File

# The scan reads no more than the header of most photographs. As they are compressed, their size and first part
# all but identify them, and a large set need not be read through.
FIRST_PART = 1 << 16
_COMPRESSED = ".png", ".jpg", ".jpeg"
_PARTIAL = "~"
_BLOCK = 1 << 20
_FILES_PER_TASK = 256


def is_whole(fingerprint: str) -> bool:
    """Whether it stands for every byte of its file."""
    return not fingerprint.endswith(_PARTIAL)


def fingerprint(file: File, whole: bool = True) -> str:
    size = file.version[0]
    content = hashlib.sha256(size.to_bytes(8))
    is_partial = not whole and size > FIRST_PART and str(file).lower().endswith(_COMPRESSED)
    wanted = FIRST_PART if is_partial else size
    try:
        with file.open(buffered=False) as stream:
            while wanted and (block := stream.read(min(wanted, _BLOCK))):
                content.update(block)
                wanted -= len(block)
    except Exception as error:  # the system, zip and each of its codecs have their own errors
        raise UserError(f"{file} cannot be read ({first_line(error)}). Replace or remove it.") from error
    return content.hexdigest()[:16] + _PARTIAL * is_partial


def _stamp(file: File) -> str:
    return f"{file.path}/{file.member}/{hash(file.version)}"


def _all_of(files: Sequence[File], whole: bool, key: str) -> list[str]:
    def read(stamps: Iterable[str]) -> dict[str, str]:
        return {stamp: fingerprint(by_stamp[stamp], whole) for stamp in stamps}

    notes, stamps = Notes(key), list(map(_stamp, files))
    by_stamp = dict(zip(stamps, files, strict=True))
    with notes.locked():
        known = notes.read()
        if new := [stamp for stamp in by_stamp if stamp not in known]:
            with ThreadPoolExecutor(min(8, usable_cores())) as pool:
                for part in pool.map(read, (new[i : i + _FILES_PER_TASK] for i in range(0, len(new), _FILES_PER_TASK))):
                    known.update(part)
            notes.write({stamp: known[stamp] for stamp in by_stamp})
    return [known[stamp] for stamp in stamps]


def fingerprints_of(inventory: Inventory) -> dict[File, str]:
    """Of its images and masks. Cached by file."""
    image_set = inventory.image_set
    found: dict[File, str] = {}
    place = [path and path.resolve() for path in (image_set.images, image_set.masks, image_set.root)]
    images, masks = [pair.image for pair in inventory.pairs], [pair.mask for pair in inventory.pairs if pair.mask]
    for files, whole in ((images, False), (masks, True)):
        if files:
            key = digest("fingerprints", place, image_set.dataset, image_set.split, image_set.match, whole)
            found.update(zip(files, _all_of(files, whole, key), strict=True))
    return found
