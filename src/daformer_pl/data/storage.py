"""Finding and opening files, in folders and in zip archives."""

import io
import json
import os
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from daformer_pl.core.errors import UserError
from daformer_pl.data.own_output import SIGNS, own_files


class File(NamedTuple):
    """A file, or the `member` of a zip archive. `version` begins with its size, and changes with its content."""

    path: str
    member: str = ""
    version: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.path}/{_member_name(self.member)}" if self.member else self.path

    def open(self, buffered: bool = True) -> IO[bytes]:
        return _archive(self.path).open(self.member) if self.member else open(self.path, "rb", -1 if buffered else 0)

    def held(self, most: int) -> "File":
        """Read once and kept in memory, if it has no more than `most` bytes."""
        if self.version[0] <= most:
            with suppress(Exception), self.open(buffered=False) as stream:  # whoever reads it next tells what is wrong
                held = _HeldFile(*self)
                held.content = stream.read()
                return held
        return self


class _HeldFile(File):
    content: bytes

    def open(self, buffered: bool = True) -> IO[bytes]:
        return io.BytesIO(self.content)


def read_text(file: File) -> str:
    """In UTF-8, or in UTF-16 with the mark that Windows gives it."""
    with file.open() as stream:
        content = stream.read()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UserError(f"{file} is not in UTF-8. Save it in that encoding.") from None


def _version(stat: os.stat_result) -> tuple[int, ...]:
    """Renaming, unzipping and `cp -p` can put other content behind the same name, size and modification time."""
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _archive(path: str) -> zipfile.ZipFile:
    # A forked loader worker must not share its parent's file position.
    return _open_archive(path, os.getpid(), _version(os.stat(path)))


@lru_cache(maxsize=64)
def _open_archive(path: str, process: int, version: tuple[int, ...]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is truncated or is no zip archive. Download it again, or remove it.") from error


def _is_clutter(name: str) -> bool:
    return (name.startswith(".") and name not in SIGNS) or name in ("__MACOSX", "@eaDir")


def _member_name(member: str) -> str:
    """Windows' tools write backslashes, and others begin with ./ or /."""
    return "/".join(part for part in member.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _members(path: str, inside: str = "") -> Iterator[tuple[str, File]]:
    for info in _archive(path).infolist():
        name = _member_name(info.filename)
        is_folder = info.filename.endswith(("/", "\\"))
        if not is_folder and f"{name}/".startswith(inside) and not any(map(_is_clutter, name.split("/"))):
            relative = name[len(inside) :] or name.rpartition("/")[2]
            yield relative, File(path, info.filename, (info.file_size, info.CRC))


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
                yield prefix + entry.name, File(entry.path, "", _version(stat))


def list_files(location: Path, search_archives: bool = False) -> dict[str, File]:
    """Every file below `location` by its relative name. The location may be a file, a zip, or lie in a zip.

    It may end in a pattern with *, which the files' own names must fit. What our commands wrote there is left out.
    With `search_archives`, the members of zips in the folder follow the unpacked files, which win a clash.
    """
    location = Path(os.path.abspath(location))
    if "*" in location.name and not os.path.exists(location):
        pattern, files = location.name, list_files(location.parent, search_archives)
        return {name: file for name, file in files.items() if fnmatchcase(name.rpartition("/")[2], pattern)}
    archive = next((path for path in (location, *location.parents) if path.is_file()), None)
    try:
        if location.is_dir():
            found = sorted(_walk(str(location), "", frozenset()))
        elif archive and archive.suffix.lower() == ".zip":
            inside = "".join(f"{part}/" for part in location.relative_to(archive).parts)
            found = sorted(_members(str(archive), inside))
        elif archive == location:
            found = [(location.name, File(str(location), "", _version(location.stat())))]
        else:
            raise UserError(f"There is no folder or file {location}.")
    except OSError as error:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.") from error
    if search_archives:
        archives = [file.path for name, file in found if name.lower().endswith(".zip") and not file.member]
        found += [member for path in archives for member in sorted(_members(path))]
    files = {}
    for name, file in found:
        files.setdefault(unicodedata.normalize("NFC", name), file)  # macOS writes accents decomposed
    for name in own_files(files):
        del files[name]
    return files
