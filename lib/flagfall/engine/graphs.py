"""Passes over the chunks of a Dask array, on whatever scheduler Dask is set to use."""

from collections.abc import Callable, Iterable, Sequence
from math import isnan
from typing import Any
from uuid import uuid4

import dask
import psutil

from flagfall.engine.cluster.connect import current_client
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.passes import Engine, Item, Result, Threads, usable_cores

MEMORY_SHARE = 0.25  # of the available memory, up to which an array is loaded whole


class Graphs(Engine):
    """Runs each pass as one Dask graph.

    If an item has a `delayed` attribute, the pass's function gets that computed value in place of the item.
    """

    def __init__(self) -> None:
        client = current_client()
        self.threads = sum(client.nthreads().values()) if client else usable_cores()

    def for_gpus(self) -> Engine:
        """Another engine, because a graph cannot say which GPU a task needs. Its tasks fetch their own chunks."""
        client = current_client()
        return Cluster(client) if client else Threads()

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        """See `Engine.on_each_worker`."""
        return self.for_gpus().on_each_worker(function)

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        return [items]  # one graph, so that work shared between chunks is done once

    def submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        """See `Engine.submit`. This only builds the graph, which `collect` runs."""
        task = dask.delayed(function, name=f"{name}-{uuid4().hex}", pure=False, traverse=False)
        return [task(getattr(item, "delayed", item)) for item in batch]

    def collect(self, task: Any, worker: str = "") -> list[Any]:
        """See `Engine.collect`."""
        return list(dask.compute(*task))

    def abandon(self, tasks: Iterable[Any]) -> None:
        """See `Engine.abandon`. Dask has already stopped a graph that failed."""


def prepare_chunks(array: Any) -> tuple[list[Any], list[int]]:
    """Make the row chunks of a two-dimensional Dask `array` ready for many passes.

    On a cluster they are persisted. Without one they are loaded if they fit easily in memory, and are otherwise
    computed again in each pass.

    Returns:
        The chunks, as NumPy arrays if they were loaded and otherwise as delayed values, and the rows in each.
    """
    client = current_client()
    chunks = list(array.to_delayed().ravel())
    if client:
        chunks = [dask.delayed(future) for future in client.compute(chunks)]
    lengths = _chunk_lengths(array, chunks)
    array_bytes = sum(lengths) * array.shape[1] * array.itemsize
    if not client and array_bytes < MEMORY_SHARE * psutil.virtual_memory().available:
        chunks = list(dask.compute(*chunks))
    return chunks, lengths


def _chunk_lengths(array: Any, chunks: list[Any]) -> list[int]:
    declared = list(array.chunks[0])
    if not any(isnan(length) for length in declared):  # Dask gives NaN for a length that it does not know
        return declared
    delayed_lengths = [dask.delayed(len)(chunk) for chunk in chunks]
    return list(dask.compute(*delayed_lengths))
