"""Folders of files that only save time: any may be missing when it is next wanted."""

import mmap
import shutil
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flagfall.engine.worker_disk import worker_disk
from flagfall.store.files import map_file, remove, write_whole

PREFIX = "flagfall-"
MIN_FREE_BYTES = 1 << 30
ABANDONED_SECONDS = 24 * 3600  # a killed job's cache is removed when it has not changed for this long

_bytes_kept: Counter[str] = Counter()  # by this process, in each cache


class Cache(Protocol):
    """Named files."""

    def get(self, name: str) -> mmap.mmap | bytes | None:
        """The content of the file `name`, read-only, or None if there is none."""

    def put(self, name: str, *buffers: bytes | memoryview) -> None:
        """Keep the `buffers`, one after another, as the file `name`."""


@dataclass(frozen=True)
class SharedCache:
    """A `Cache` in a `folder` that all workers see."""

    folder: Path

    def get(self, name: str) -> mmap.mmap | bytes | None:
        """See `Cache.get`."""
        try:
            return map_file(self.folder / name)
        except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
            return None

    def put(self, name: str, *buffers: bytes | memoryview) -> None:
        """See `Cache.put`."""
        write_whole(self.folder / name, *buffers)

    def discard(self, name: str) -> None:
        """Remove the file `name`, if it is there."""
        (self.folder / name).unlink(missing_ok=True)


@dataclass(frozen=True)
class WorkerCache:
    """A `Cache` that each worker has on its own disk, for one attempt at a job, which `key` names.

    It takes at most half of the free space, and then keeps what it has. Every pass reads the blocks in the same
    order, so dropping the oldest would drop each one just before its next use.
    """

    key: str

    def get(self, name: str) -> mmap.mmap | bytes | None:
        """See `Cache.get`."""
        folder = self._folder()
        return SharedCache(folder).get(name) if folder else None

    def put(self, name: str, *buffers: bytes | memoryview) -> None:
        """See `Cache.put`. A disk that is full or fails keeps nothing."""
        folder = self._folder()
        if not folder:
            return
        with suppress(OSError):
            if not folder.exists():
                _remove_abandoned(folder.parent)
                folder.mkdir(exist_ok=True, mode=0o700)
            path = folder / name
            if not path.exists():
                if shutil.disk_usage(folder).free < _bytes_kept[self.key] + MIN_FREE_BYTES:
                    return
                _bytes_kept[self.key] += sum(memoryview(buffer).nbytes for buffer in buffers)
            write_whole(path, *buffers)

    def clear(self) -> None:
        """Remove this worker's files."""
        del _bytes_kept[self.key]
        if folder := self._folder():
            remove(folder)

    def _folder(self) -> Path | None:
        disk = worker_disk()
        return disk / f"{PREFIX}{self.key}" if disk else None


def _remove_abandoned(disk: Path) -> None:
    for folder in disk.glob(f"{PREFIX}*"):
        if folder.stat().st_mtime < time.time() - ABANDONED_SECONDS:
            remove(folder)
