"""Sole use of a run folder."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from flagfall.errors import UserError
from flagfall.store.files import is_local, map_file, remove

LOCK = ".lock"
RENEW_SECONDS, LEASE_SECONDS = 2.0, 12.0


def locked(folder: Path) -> AbstractContextManager[Callable[[], None]]:
    """Gives a function that fails if the lock has been lost."""
    return (_file_lock if is_local(folder) else _lease)(folder / LOCK)


@contextmanager
def _file_lock(lock: Path) -> Iterator[Callable[[], None]]:
    """The system lets go when the holder dies, so none is ever stale."""
    with lock.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.stat()  # the last holder may have removed it since it was opened
        except (BlockingIOError, FileNotFoundError):
            raise _in_use(lock) from None
        try:
            yield lambda: None
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def _lease(lock: Path) -> Iterator[Callable[[], None]]:
    """An object that its holder keeps rewriting. One that stays the same is stale, whatever the clocks say."""
    owner, done = uuid4().hex.encode(), Event()

    def holder() -> bytes:
        try:
            return bytes(map_file(lock))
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
                lock.write_bytes(b"%s %d" % (owner, beat))

    found, deadline = holder(), time.monotonic() + LEASE_SECONDS
    while found and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 4)
        if (now := holder()) not in (found, b""):
            raise _in_use(lock)
        found = now
    lock.write_bytes(owner)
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
