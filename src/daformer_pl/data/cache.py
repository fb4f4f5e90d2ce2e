"""What is kept on disk to save time. A cache that is full, read-only or damaged costs that time, and no more."""

import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock

from daformer_pl.core.files import atomic_write, cache_folder
from daformer_pl.core.options import Config

log = logging.getLogger(__name__)

GIGABYTE = 10**9
KEEP_FREE = 20 * GIGABYTE
IN_USE_SECONDS = 24 * 3600


@cache
def _warn_of(folder: Path) -> None:
    log.warning("%s is full or cannot be written to, so loading is slow. Set DAFORMER_CACHE to another folder.", folder)


class Notes:
    """What a scan found in each file of a set, as JSON."""

    def __init__(self, key: str) -> None:
        self.path = cache_folder("statistics") / f"{key}.notes"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Of several ranks or jobs, one scans and the others wait."""
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(FileLock(self.path.with_suffix(".lock")))
            yield

    def read(self) -> Config:
        with suppress(OSError):
            content = self.path.read_bytes()
            if content[4:] and zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
                return json.loads(content[4:])
        return {}

    def write(self, notes: Config) -> None:
        content = json.dumps(notes).encode()
        try:
            with atomic_write(self.path, durable=False) as file:
                file.writelines([zlib.crc32(content).to_bytes(4), content])
        except OSError:
            _warn_of(self.path.parents[1])


class ArrayCache:
    """Decoded and resized images, from which a crop is read without touching the rest.

    Holds up to `gigabytes`, and leaves 20 GB of the disk free. When it is full, arrays are simply made anew.
    """

    def __init__(self, gigabytes: float) -> None:
        self.limit = int(gigabytes * GIGABYTE)
        self.folder = cache_folder("images")
        self.ledger = self.folder / "bytes"

    def get(self, key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        if not self.limit:
            return make()
        path = self.folder / f"{key}.npy"
        with suppress(Exception):  # absent or damaged; what numpy raises depends on where
            array = np.load(path, mmap_mode="r")
            os.utime(path)
            return np.asarray(array)
        array = make()
        with suppress(OSError):  # the cache only saves time
            if self._reserve(array.nbytes):
                with atomic_write(path, durable=False) as file:
                    np.save(file, array)
        return array

    def _reserve(self, size: int) -> bool:
        with self._lock():
            used = int.from_bytes(self.ledger.read_bytes()) if self.ledger.exists() else 0
            fits = used + size <= self.limit and shutil.disk_usage(self.folder).free - size > KEEP_FREE
            if fits:
                self.ledger.write_bytes((used + size).to_bytes(8))
            return fits

    def _lock(self) -> FileLock:
        return FileLock(self.folder / "lock")

    def make_room(self) -> None:
        """If space is short, delete what no run has read for a day. Also corrects the ledger after a kill."""
        if not self.limit:
            return
        try:
            with self._lock(), suppress(FileNotFoundError):
                self._delete_unused()
            if shutil.disk_usage(self.folder).free < KEEP_FREE:
                _warn_of(self.folder.parent)
        except OSError:
            _warn_of(self.folder.parent)

    def _delete_unused(self) -> None:
        entries = [(entry.path, entry.stat()) for entry in os.scandir(self.folder) if "." in entry.name]
        used = sum(stat.st_size for _, stat in entries)
        if used > 0.9 * self.limit or shutil.disk_usage(self.folder).free < 1.1 * KEEP_FREE:
            for path, stat in entries:
                if time.time() - stat.st_mtime > IN_USE_SECONDS:
                    Path(path).unlink()
                    used -= stat.st_size
        self.ledger.write_bytes(used.to_bytes(8))
