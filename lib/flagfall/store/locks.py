"""Sole use of a run folder: by `flock` where the file system has it, and otherwise by a lease."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Self
from uuid import uuid4

from flagfall.errors import UserError
from flagfall.store.files import is_local, map_file, remove, write_new, write_whole

LOCK = ".lock"
RENEW_SECONDS = 2.0  # how often a lease's holder rewrites it
LEASE_SECONDS = 12.0  # a lease that stays the same for this long is stale


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Hold the lock of `folder` while the context lasts.

    Yields:
        A function that raises a `UserError` if the lock has been lost, which only a lease can be.

    Raises:
        UserError: If another run holds the lock.
    """
    lock = folder / LOCK
    descriptor = _flock(lock) if is_local(folder) else None
    if descriptor is None:
        with _LeaseFile(lock) as lease:
            yield lease.check
        return
    try:
        yield lambda: None
    finally:
        lock.unlink(missing_ok=True)
        os.close(descriptor)


def _flock(lock: Path) -> int | None:
    """The descriptor that holds the lock, or None on a file system without `flock`.

    The system lets go when the holder dies, so such a lock is never stale.
    """
    _remove_if_link(lock)
    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file since it was opened.
        is_held = os.path.samestat(os.fstat(descriptor), lock.lstat())
    except (BlockingIOError, FileNotFoundError):
        is_held = False
    except OSError:  # file systems without `flock` differ in the error that they give
        os.close(descriptor)
        return None
    if not is_held:
        os.close(descriptor)
        raise _in_use_error(lock)
    return descriptor


def _remove_if_link(lock: Path) -> None:
    """A link, hard or symbolic, would have the lock taken on a file outside the folder."""
    with suppress(FileNotFoundError):
        status = lock.lstat()
        if stat.S_ISDIR(status.st_mode):
            raise UserError(
                f"{lock} is a folder, where a run keeps its lock. Move it, or choose another --out."
            )
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            lock.unlink()


class _LeaseFile:
    """A lock file that its holder keeps rewriting, with its own name and a count.

    A stale one is known by its content staying the same, so the machines' clocks need not agree.
    """

    def __init__(self, lock: Path) -> None:
        self._lock = lock
        self._owner = uuid4().hex.encode()
        self._released = Event()
        self._renewer = Thread(target=self._renew_until_released, daemon=True)

    def __enter__(self) -> Self:
        content = self._read()
        if content:
            content = self._await_stale(content)
        # Only the run that has made a claim file may write the lock, and that is a conditional write.
        claims = [self._lock.with_name(f"{LOCK}-0")]
        while not write_new(claims[-1], self._owner):
            content = self._await_stale(content)  # so the other run was killed while it held that claim
            claims.append(self._lock.with_name(f"{LOCK}-{len(claims)}"))
        try:
            if self._read() != content:
                raise _in_use_error(self._lock)
            write_whole(self._lock, self._owner)
        finally:
            for claim in claims:
                remove(claim)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(Exception):
            self.check()
            remove(self._lock)

    def check(self) -> None:
        if not self._read().startswith(self._owner):
            raise _in_use_error(self._lock)

    def _await_stale(self, content: bytes) -> bytes:
        """Wait until the lock has had this `content` for a whole lease, or is released. Returns what it holds."""
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            latest = self._read()
            if latest and latest != content:
                raise _in_use_error(self._lock)
            if latest != content:
                return latest
        return content

    def _renew_until_released(self) -> None:
        renewals = 0
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # a failed request is made good by the next
                self.check()
                write_whole(self._lock, b"%s %d" % (self._owner, renewals))
            renewals += 1

    def _read(self) -> bytes:
        try:
            if is_local(self._lock):
                return self._lock.read_bytes()  # it may be empty, and then cannot be mapped
            return bytes(map_file(self._lock))
        except FileNotFoundError:
            return b""


def _in_use_error(lock: Path) -> UserError:
    return UserError(f"Another run is using {lock.parent}. Wait for it, or choose another --out.")
