"""Decoded and resized images on disk, from which a crop is read without touching the rest."""

import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from daformer_pl.files import atomic_write, cache_folder

log = logging.getLogger(__name__)

GIGABYTE = 10**9
KEEP_FREE = 20 * GIGABYTE
IN_USE_SECONDS = 24 * 3600


class ArrayCache:
    """Holds up to `gigabytes`, and leaves 20 GB of the disk free. When it is full, arrays are simply made anew."""

    def __init__(self, gigabytes: float) -> None:
        self.limit = int(gigabytes * GIGABYTE)
        self.folder = cache_folder("images")
        self.ledger = self.folder / "bytes"

    def get(self, key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        if not self.limit:
            return make()
        path = self.folder / f"{key}.npy"
        with suppress(OSError, ValueError, EOFError):  # absent, or cut short by a power failure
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
        with self._lock(), suppress(FileNotFoundError):
            entries = [(entry.path, entry.stat()) for entry in os.scandir(self.folder) if "." in entry.name]
            used = sum(stat.st_size for _, stat in entries)
            if used > 0.9 * self.limit or shutil.disk_usage(self.folder).free < 1.1 * KEEP_FREE:
                for path, stat in entries:
                    if time.time() - stat.st_mtime > IN_USE_SECONDS:
                        Path(path).unlink()
                        used -= stat.st_size
            self.ledger.write_bytes(used.to_bytes(8))
            if shutil.disk_usage(self.folder).free < KEEP_FREE:
                log.warning(
                    "The disk of %s is too full to cache images, so loading is slow. Set DAFORMER_CACHE.", self.folder
                )
