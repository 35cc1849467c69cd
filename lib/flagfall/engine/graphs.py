"""Passes over the chunks of a Dask array, on whatever scheduler Dask is set to use."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import uuid4

import dask
import psutil

from flagfall.engine.cluster.connect import current_client
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.passes import Engine, Item, Result, Threads, usable_cores

MEMORY_SHARE = 0.25


class Graphs(Engine):
    """An item with a `delayed` attribute stands for that value."""

    def __init__(self) -> None:
        client = current_client()
        self.threads = sum(client.nthreads().values()) if client else usable_cores()

    def for_gpus(self) -> Engine:
        """A graph cannot say which card a task needs, so those tasks fetch their chunks themselves."""
        client = current_client()
        return Cluster(client) if client else Threads()

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        return self.for_gpus().on_each_worker(function)

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        return [items]  # one graph, so that work shared between chunks is done once

    def _submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        task = dask.delayed(function, name=f"{name}-{uuid4().hex}", pure=False, traverse=False)
        return [task(getattr(item, "delayed", item)) for item in batch]

    def _collect(self, task: Any, worker: str = "") -> list[Any]:
        return list(dask.compute(*task))

    def _abandon(self, tasks: Iterable[Any]) -> None:
        """Dask has already stopped a graph that failed."""


def hold(array: Any) -> tuple[list[Any], list[int]]:
    """An array's row chunks and their lengths, made ready for many passes.

    On a cluster they are persisted. Without one they are NumPy arrays if they fit easily in memory, and
    are otherwise computed again in each pass.
    """
    client, chunks = current_client(), list(array.to_delayed().ravel())
    if client:
        chunks = [dask.delayed(future) for future in client.compute(chunks)]
    known = all(size == size for size in array.chunks[0])
    sizes = list(array.chunks[0] if known else dask.compute(*map(dask.delayed(len), chunks)))
    fits = sum(sizes) * array.shape[1] * array.itemsize < MEMORY_SHARE * psutil.virtual_memory().available
    return list(dask.compute(*chunks)) if fits and not client else chunks, sizes
