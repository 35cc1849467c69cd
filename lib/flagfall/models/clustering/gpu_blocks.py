"""Blocks that lie together on a GPU, so that a Lloyd step over all of them is a few launches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import accumulate
from typing import Self

import cupy
import numpy as np

from flagfall.dataset.matrix import Block, BlockHandle
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.kmeans.gpu.lloyd import GpuRows, bytes_per_row, empty_rows
from flagfall.kernels.kmeans.nearest import ClusterTotals

SPARE_BYTES = 2 << 30  # for streamed rows and the tiles of a product
STREAMED_BYTES = 1 << 28  # go to the GPU at once, when there is no room to keep them
COPYING_THREADS = 8  # one thread reads a mapped file far more slowly than the GPU can take it
ROWS_SORTED_AT_ONCE = 1 << 22


class GpuBlocks:
    """Blocks on the current GPU. As many as fit stay there, and the others are sent again for each pass.

    Args:
        handles: The blocks, in order.
        width: The number of encoded columns.
        index: Its index as one large block of a pass.
    """

    def __init__(self, handles: Sequence[BlockHandle], width: int, index: int = 0) -> None:
        self.index = index
        self.size = sum(handle.size for handle in handles)
        self._width = width
        row_bytes = bytes_per_row(width)
        resident_count = _count_that_fit(handles, _spare_room() // row_bytes)
        try:
            self._resident_rows = self._upload(handles[:resident_count]) if resident_count else None
        except cupy.cuda.memory.OutOfMemoryError:  # another program took the room meanwhile
            resident_count = 0
            self._resident_rows = None
        self._resident = handles[:resident_count]
        self._streamed = list(_consecutive_runs(handles[resident_count:], STREAMED_BYTES // row_bytes))

    def load(self) -> Self:
        """Return itself, so that it can serve as its own `BlockHandle`."""
        return self

    def totals(self, centers: Doubles) -> ClusterTotals:
        """Assign each row to the nearest of the `centers`, and return the totals."""
        return reduce(ClusterTotals.merge, (rows.totals(centers) for _, rows in self._parts()))

    def assignments(self, centers: Doubles) -> Iterator[tuple[Array, list[ClusterTotals]]]:
        """Assign each row to the nearest of the `centers`, and yield each block's labels and a list of totals.

        Blocks that share a launch share their totals, which come with the first. The others' lists are empty.
        """
        for handles, rows in self._parts():
            assignment, totals = rows.assign(centers)
            for handle, start in zip(handles, _starts(handles), strict=True):
                labels = assignment.labels[start : start + handle.size].get()
                if start == 0:
                    yield labels, [totals]
                else:
                    yield labels, []

    def far_rows(self, centers: Doubles, count: int) -> Floats:
        """See `StepMethod.far_rows`."""
        candidates = []
        for _, rows in self._parts():
            distances = rows.assign(centers)[0].distances
            if rows.is_weighted:
                distances *= rows.weights > 0  # a row without weight must not reseed a cluster
            for start in range(0, rows.size, ROWS_SORTED_AT_ONCE):
                nearest_first = distances[start : start + ROWS_SORTED_AT_ONCE].argsort()
                farthest = start + nearest_first[-count:]
                candidates.append(np.column_stack([distances[farthest].get(), rows.values[farthest].get()]))
        return np.concatenate(candidates)

    def _parts(self) -> Iterator[tuple[Sequence[BlockHandle], GpuRows]]:
        """Each group of blocks that shares a launch, with its rows on the GPU."""
        if self._resident_rows:
            yield self._resident, self._resident_rows
        for handles in self._streamed:
            yield handles, self._upload(handles)

    def _upload(self, handles: Sequence[BlockHandle]) -> GpuRows:
        first = handles[0].load()
        size = sum(handle.size for handle in handles)
        rows = empty_rows(size, self._width, is_weighted=len(first.weights) > 0)
        gpu = cupy.cuda.Device().id
        _copy(rows, gpu, 0, first)
        starts = _starts(handles)
        with ThreadPoolExecutor(COPYING_THREADS) as pool:
            for next_block in range(1, len(handles), COPYING_THREADS):
                batch = range(next_block, min(next_block + COPYING_THREADS, len(handles)))
                # Loaded here, because a Dask array's chunk can be fetched only by the task's own thread.
                copies = [
                    pool.submit(_copy, rows, gpu, starts[block], handles[block].load()) for block in batch
                ]
                for copy in copies:
                    copy.result()
        return rows


def _copy(rows: GpuRows, gpu: int, start: int, block: Block) -> None:
    with cupy.cuda.Device(gpu):
        if block.values.flags.f_contiguous:  # an array that was given row by row
            rows.put_rows(start, block.dense())
        else:
            rows.put_columns(start, block.rows())
        if rows.is_weighted:
            rows.put_weights(start, block.weights)


def _spare_room() -> int:
    free, _ = cupy.cuda.Device().mem_info
    return free + cupy.get_default_memory_pool().free_bytes() - SPARE_BYTES


def _starts(handles: Sequence[BlockHandle]) -> list[int]:
    sizes = [handle.size for handle in handles]
    return list(accumulate(sizes[:-1], initial=0))


def _count_that_fit(handles: Sequence[BlockHandle], max_rows: int) -> int:
    ends = accumulate(handle.size for handle in handles)
    return sum(1 for end in ends if end <= max_rows)


def _consecutive_runs(handles: Sequence[BlockHandle], max_rows: int) -> Iterator[Sequence[BlockHandle]]:
    """Each run has at most `max_rows`, unless it is a single block."""
    run: list[BlockHandle] = []
    rows = 0
    for handle in handles:
        if run and rows + handle.size > max_rows:
            yield run
            run = []
            rows = 0
        run.append(handle)
        rows += handle.size
    if run:
        yield run
