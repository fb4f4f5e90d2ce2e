"""Telling the files that we wrote from the user's: ours are never data, and only ours are replaced."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daformer_pl.core.errors import UserError
from daformer_pl.core.files import digest

LEDGER = ".predictions"
CHECKED = ".checked"  # lies beside the picture that `check` saves
PREDICTION_FOLDERS = "masks", "overlays", "confidence"
# By the name of a file that gives a folder of ours away: what we put beside it
_BESIDE = {
    LEDGER: re.compile(rf"(?:{'|'.join(PREDICTION_FOLDERS)})/"),
    CHECKED: re.compile(r"check\.jpg$"),
    "run.json": re.compile(r"check\.jpg$|pictures/(?:train|val|target)_\d+\.jpg$|checkpoints/|wandb/|history\.jsonl$"),
    "metrics.json": re.compile(r"pictures/val_\d+\.jpg$"),
}
SIGNS = tuple(_BESIDE)


def own_files(names: Collection[str]) -> set[str]:
    """Of the relative names in a tree, those that our commands wrote, and the hidden files that say so."""
    patterns: dict[str, list[re.Pattern[str]]] = {}
    ours = set()
    for name in names:
        if name.endswith(SIGNS) and (sign := name.rpartition("/")[2]) in _BESIDE:
            patterns.setdefault(name.removesuffix(sign), []).append(_BESIDE[sign])
            ours.add(name)
    for name in names if patterns else ():
        starts = (0, *(slash.end() for slash in re.finditer("/", name)))
        if any(pattern.match(name, start) for start in starts for pattern in patterns.get(name[:start], ())):
            ours.add(name)
    return ours


def require_ours(path: Path, sign: bytes) -> None:
    """Refuse to replace a file unless it has `sign` near its start, as ours do."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if sign not in file.read(4096):
                raise UserError(
                    f"{path} is not from daformer_pl, and would be overwritten. Move it, or choose another output."
                )


class Ledger:
    """The name and checksum of each file that has been written to `folder`, one a line."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LEDGER
        self.checksums: dict[str, set[str]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError, TypeError):  # cut short by a kill, or the note of release 0.3
                written, checksum = json.loads(line)
                self.checksums.setdefault(written, set()).add(checksum)

    def __contains__(self, name: str) -> bool:
        return name in self.checksums

    def require_ours(self, name: str) -> None:
        path = self.folder / name
        if path.exists() and self.path.exists() and not self.checksums:
            raise UserError(
                f"There is no record of what in {self.folder} was predicted, as release 0.3 kept none; it may be "
                f"labels. Delete {name} and the old predictions, or choose another output."
            )
        if path.exists() and (name not in self or _checksum(path) not in self.checksums[name]):
            cause = "has been changed since it was predicted" if name in self else "is not on record as a prediction"
            raise UserError(f"{path} {cause}; it may be labels. Move or delete it, or choose another output.")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Gives a path to write to. The file takes `name` only once it is on record, so a kill leaves no stranger."""
        path = self.folder / name
        staged = path.with_name(f".{digest(name, os.getpid())}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield staged
            if staged.exists():
                self.require_ours(name)
                self._record(name, _checksum(staged))
                staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)

    def _record(self, name: str, checksum: str) -> None:
        if checksum not in self.checksums.setdefault(name, set()):
            self.checksums[name].add(checksum)
            with self.path.open("a") as file:
                file.write(f"\n{json.dumps([name, checksum])}")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
