"""What the Dask tasks of a pass do on a worker."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distributed import get_worker

from flagfall.engine.merge_tree import MergeTree, Subtotals
from flagfall.engine.worker_disk import set_worker_disk

STOP_POLL_SECONDS = 0.01

_running_passes: list[str] = []  # an entry for each running task
_stopped_passes: set[str] = set()


class TaskFailed(Exception):
    """Carries a task's error, as its only argument, to the driver, which reports it."""


def map_batch(pass_id: str, batch: Sequence[Any], function: Callable[[Any], Any]) -> list[Any]:
    """The result of `function` for each item of `batch`, as part of the pass `pass_id`."""
    with _running(pass_id):
        return list(_results(pass_id, function, batch))


def reduce_batch(
    pass_id: str, tree: MergeTree[Any], indices: range, batch: Sequence[Any], function: Callable[[Any], Any]
) -> Subtotals[Any]:
    """Like `map_batch`, with the results merged as far as `tree` allows. `indices` are the batch's in it."""
    with _running(pass_id):
        return tree.subtotals(indices, _results(pass_id, function, batch))


def merge_batches(
    pass_id: str, tree: MergeTree[Any], indices: range, *parts: Subtotals[Any]
) -> Subtotals[Any]:
    """Merge the `parts` of neighbouring batches, which cover `indices` of `tree`, in the pass `pass_id`."""
    with _running(pass_id):
        return tree.joined(indices, *parts)


async def stop_pass(pass_id: str, seconds: float) -> None:
    """Have this worker's tasks of the pass `pass_id` begin no more items. Waits up to `seconds` for them to end."""
    _stopped_passes.add(pass_id)
    deadline = time.monotonic() + seconds
    while pass_id in _running_passes and time.monotonic() < deadline:
        await asyncio.sleep(STOP_POLL_SECONDS)


@contextmanager
def _running(pass_id: str) -> Iterator[None]:
    set_worker_disk(get_worker().local_directory)
    _running_passes.append(pass_id)
    try:
        yield
    except Exception as error:
        raise TaskFailed(error) from error
    finally:
        _running_passes.remove(pass_id)


def _results(pass_id: str, function: Callable[[Any], Any], batch: Sequence[Any]) -> Iterator[Any]:
    for item in batch:
        if pass_id in _stopped_passes:
            raise InterruptedError("The pass has been stopped.")
        yield function(item)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """The worker would log a traceback for each failed task, even for a mistake in the user's file."""
    return f"{TaskFailed.__name__}(" not in str(record.args)


logging.getLogger("distributed.worker").addFilter(_is_worth_logging)
