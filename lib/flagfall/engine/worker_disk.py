"""Where the worker that runs this process may keep files on its own disk."""

import os
from pathlib import Path

VARIABLE = "FLAGFALL_WORKER_DISK"  # by which a worker tells its ranks, which are child processes

_location = os.environ.get(VARIABLE, "")


def set_worker_disk(location: str) -> None:
    """Record the `location` of the worker's local directory, which Dask removes when the worker ends."""
    global _location
    _location = location


def worker_disk() -> Path | None:
    """The worker's local directory, or None in a process that has run no task."""
    return Path(_location) if _location else None
