"""Sole use of a run folder."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from flagfall.errors import UserError
from flagfall.store.files import is_local, map_file, remove, write_whole

LOCK = ".lock"
RENEW_SECONDS, LEASE_SECONDS = 2.0, 12.0


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that fails if the lock has been lost."""
    lock = folder / LOCK
    descriptor = _flock(lock) if is_local(folder) else None
    if descriptor is None:
        with _lease(lock) as check:
            yield check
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
    except OSError:  # file systems differ in the error by which they say so
        os.close(descriptor)
        return None
    if not is_held:
        os.close(descriptor)
        raise _in_use(lock)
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


@contextmanager
def _lease(lock: Path) -> Iterator[Callable[[], None]]:
    """A file that its holder keeps rewriting. One that stays the same is stale, whatever the clocks say."""
    owner, done = uuid4().hex.encode(), Event()

    def holder() -> bytes:
        try:
            return lock.read_bytes() if is_local(lock) else bytes(map_file(lock))
        except FileNotFoundError:
            return b""

    def check() -> None:
        if not holder().startswith(owner):
            raise _in_use(lock)

    def renew() -> None:
        for beat in count():
            if done.wait(RENEW_SECONDS):
                return
            with suppress(Exception):  # a failed request is made good by the next
                check()
                write_whole(lock, b"%s %d" % (owner, beat))

    found, deadline = holder(), time.monotonic() + LEASE_SECONDS
    while found and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        if (now := holder()) not in (found, b""):
            raise _in_use(lock)
        found = now
    write_whole(lock, owner)
    time.sleep(RENEW_SECONDS / 8)  # of two that came at once, the later write wins
    check()
    (renewing := Thread(target=renew, daemon=True)).start()
    try:
        yield check
    finally:
        done.set()
        renewing.join()
        with suppress(Exception):
            check()
            remove(lock)


def _in_use(lock: Path) -> UserError:
    return UserError(f"Another run is using {lock.parent}. Wait for it, or choose another --out.")
