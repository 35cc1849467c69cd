"""Blocks that lie together on a card, so that a Lloyd step over all of them is a few launches."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import accumulate
from typing import Self

import cupy
import numpy as np

from flagfall.dataset.matrix import Block, BlockHandle
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.kmeans.gpu.lloyd import CardRows, bytes_per_row, empty_rows
from flagfall.kernels.kmeans.nearest import Totals

SPARE_BYTES = 2 << 30  # for streamed rows and the tiles of a product
STREAMED_BYTES = 1 << 28  # go to the card at once, when there is no room to keep them
COPYING_THREADS = 8  # one thread reads a mapped file far more slowly than the card can take it
ROWS_SORTED_AT_ONCE = 1 << 22


class CardBlocks:
    """As many blocks as fit stay on the current card. The others are sent again for each pass."""

    def __init__(self, handles: Sequence[BlockHandle], width: int, index: int = 0) -> None:
        self.index = index
        self.size = sum(handle.size for handle in handles)
        self._width = width
        row_bytes = bytes_per_row(width)
        self._kept = handles[: _count_that_fit(handles, _spare_room() // row_bytes)]
        try:
            self._kept_rows = self._upload(self._kept) if self._kept else None
        except cupy.cuda.memory.OutOfMemoryError:  # another program took the room meanwhile
            self._kept = []
            self._kept_rows = None
        self._streamed = list(_cut(handles[len(self._kept) :], STREAMED_BYTES // row_bytes))

    def load(self) -> Self:
        return self

    def totals(self, centers: Doubles) -> Totals:
        return reduce(Totals.merge, (rows.totals(centers) for _, rows in self._parts()))

    def assignments(self, centers: Doubles) -> Iterator[tuple[Array, list[Totals]]]:
        """Each block's labels. All the totals, merged, are those of the step."""
        for handles, rows in self._parts():
            assignment, totals = rows.assign(centers)
            for handle, start in zip(handles, _starts(handles), strict=True):
                yield assignment.labels[start : start + handle.size].get(), [] if start else [totals]

    def far_rows(self, centers: Doubles, count: int) -> Floats:
        """At least the `count` farthest from any centre, each led by its squared distance from the nearest."""
        found = []
        for _, rows in self._parts():
            distances = rows.assign(centers)[0].distances
            if rows.is_weighted:
                distances *= rows.weights > 0
            for start in range(0, rows.size, ROWS_SORTED_AT_ONCE):
                chosen = start + distances[start : start + ROWS_SORTED_AT_ONCE].argsort()[-count:]
                found.append(np.column_stack([distances[chosen].get(), rows.values[chosen].get()]))
        return np.concatenate(found)

    def _parts(self) -> Iterator[tuple[Sequence[BlockHandle], CardRows]]:
        if self._kept_rows:
            yield self._kept, self._kept_rows
        for handles in self._streamed:
            yield handles, self._upload(handles)

    def _upload(self, handles: Sequence[BlockHandle]) -> CardRows:
        first = handles[0].load()
        rows = empty_rows(sum(handle.size for handle in handles), self._width, len(first.weights) > 0)
        gpu = cupy.cuda.Device().id
        _copy(rows, gpu, 0, first)
        starts = _starts(handles)
        with ThreadPoolExecutor(COPYING_THREADS) as pool:
            for next_block in range(1, len(handles), COPYING_THREADS):
                # Loaded here, because a Dask array's chunk can be fetched only by the task's own thread.
                copies = [
                    pool.submit(_copy, rows, gpu, starts[block], handles[block].load())
                    for block in range(next_block, min(next_block + COPYING_THREADS, len(handles)))
                ]
                for copy in copies:
                    copy.result()
        return rows


def _copy(rows: CardRows, gpu: int, start: int, block: Block) -> None:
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
    return list(accumulate((handle.size for handle in handles[:-1]), initial=0))


def _count_that_fit(handles: Sequence[BlockHandle], most_rows: int) -> int:
    return sum(end <= most_rows for end in accumulate(handle.size for handle in handles))


def _cut(handles: Sequence[BlockHandle], most_rows: int) -> Iterator[Sequence[BlockHandle]]:
    """Runs of consecutive blocks. Each has at least one."""
    run: list[BlockHandle] = []
    rows = 0
    for handle in handles:
        if run and rows + handle.size > most_rows:
            yield run
            run = []
            rows = 0
        run.append(handle)
        rows += handle.size
    if run:
        yield run
