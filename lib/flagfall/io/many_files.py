"""Do something for each of an input's files, several at once, with a progress line if they are many."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from flagfall.events import Advanced, Listener, PassStarted, ignore
from flagfall.store import remote

Result = TypeVar("Result")

LOCAL_THREADS = 4  # they help on a network's disk. More would only wait for Python's lock.
MIN_FILES_SHOWN = 20


def for_each_file(
    stage: str, function: Callable[[str], Result], paths: Sequence[str], listener: Listener = ignore
) -> list[Result]:
    """Call `function` on each of `paths`, and return the results in order. The first path's error is raised.

    `listener` hears of the progress, under the name `stage`.
    """
    if len(paths) < MIN_FILES_SHOWN:
        listener = ignore
    listener(PassStarted(stage, len(paths), unit="files"))
    results = []
    for result in remote.concurrently(function, paths, _threads_for(paths)):
        results.append(result)
        listener(Advanced(1))
    return results


def _threads_for(paths: Sequence[str]) -> int:
    urls = [path for path in paths if "://" in path]
    if not urls:
        return LOCAL_THREADS
    return remote.CONCURRENT_REQUESTS if all(map(remote.is_remote, urls)) else 1
