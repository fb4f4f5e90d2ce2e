"""What a file holds, in a few characters that stay the same when it is moved, renamed or zipped."""

import hashlib

from daformer_pl.data.decoding import opened
from daformer_pl.data.storage import File

# The scan reads no more than the header of most photographs. As they are compressed, their size and first part
# all but identify them, and a large set need not be read through.
FIRST_PART = 1 << 16
_COMPRESSED = ".png", ".jpg", ".jpeg"
_PARTIAL = "~"
_BLOCK = 1 << 20


def is_whole(fingerprint: str) -> bool:
    """Whether it stands for every byte of its file."""
    return not fingerprint.endswith(_PARTIAL)


def fingerprint(file: File, whole: bool = True) -> str:
    size = file.version[0]
    content = hashlib.sha256(size.to_bytes(8))
    is_partial = not whole and size > FIRST_PART and str(file).lower().endswith(_COMPRESSED)
    wanted = FIRST_PART if is_partial else size
    with opened(file) as stream:
        while wanted and (block := stream.read(min(wanted, _BLOCK))):
            content.update(block)
            wanted -= len(block)
    return content.hexdigest()[:16] + _PARTIAL * is_partial
