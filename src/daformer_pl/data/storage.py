"""Finding and opening files, in folders and in zip archives."""

import os
import unicodedata
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from daformer_pl.errors import UserError


class File(NamedTuple):
    """A file, or the `member` of a zip archive. `version` changes when its content does."""

    path: str
    member: str = ""
    version: tuple[int, int] = (0, 0)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def open(self) -> IO[bytes]:
        return _archive(self.path).open(self.member) if self.member else open(self.path, "rb")


def _archive(path: str) -> zipfile.ZipFile:
    # A forked loader worker must not share its parent's file position.
    return _open_archive(path, os.getpid(), os.stat(path).st_mtime_ns)


@lru_cache(maxsize=64)
def _open_archive(path: str, process: int, modified: int) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is truncated or is no zip archive. Download it again, or remove it.") from error


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _members(path: str, inside: str = "") -> Iterator[tuple[str, File]]:
    for info in _archive(path).infolist():
        name = info.filename
        if not info.is_dir() and name.startswith(inside) and not any(map(_is_clutter, name.split("/"))):
            yield name.removeprefix(inside).lstrip("/"), File(path, name, (info.file_size, info.CRC))


def _walk(folder: str, prefix: str, ancestors: frozenset[int]) -> Iterator[tuple[str, File]]:
    inode = hash(os.stat(folder)[1:3])
    if inode in ancestors:  # a loop of links
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {inode})
            else:
                stat = entry.stat(follow_symlinks=entry.is_file())  # a broken link is reported when it is read
                yield prefix + entry.name, File(entry.path, "", (stat.st_size, stat.st_mtime_ns))


def list_files(location: Path, search_archives: bool = False) -> dict[str, File]:
    """Every file below `location` by its relative name. The location may be a file, a zip, or a folder in a zip.

    With `search_archives`, the members of zips in the folder follow the unpacked files, which win a clash.
    """
    location = Path(os.path.abspath(location))
    archive = next((path for path in (location, *location.parents) if path.is_file()), None)
    try:
        if location.is_dir():
            found = sorted(_walk(str(location), "", frozenset()))
        elif archive and archive.suffix.lower() == ".zip":
            inside = "".join(f"{part}/" for part in location.relative_to(archive).parts)
            found = sorted(_members(str(archive), inside))
        elif archive == location:
            found = [(location.name, File(str(location), "", (location.stat().st_size, location.stat().st_mtime_ns)))]
        else:
            raise UserError(f"There is no folder or file {location}.")
    except OSError as error:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if search_archives:
        archives = [file.path for name, file in found if name.lower().endswith(".zip") and not file.member]
        found += [member for path in archives for member in sorted(_members(path))]
    files: dict[str, File] = {}
    for name, file in found:
        files.setdefault(unicodedata.normalize("NFC", name), file)  # macOS writes accents decomposed
    return files
