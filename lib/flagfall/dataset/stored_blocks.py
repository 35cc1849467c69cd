"""The handles of blocks on disk, which a task turns into rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, overload

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, HandleTable
from flagfall.dataset.offsets import Offsets
from flagfall.dataset.stored import Dataset
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.rows import gather
from flagfall.store.caches import Cache
from flagfall.store.chunked import BlockArray
from flagfall.store.scratch import DiskScratch, MemoryScratch

# Given a chunk's stored values and the rows chosen so far: which of those rows stay.
Step = Callable[[Array, Array], Array | slice]


class SelectedRows(NamedTuple):
    """A subset's rows in one chunk."""

    chunk: int
    stored: int  # rows in the chunk
    size: int  # rows selected
    steps: tuple[Step, ...] = ()

    def rows(self, values: Array) -> Array:
        """The indices of the selected rows, given the chunk's (stored column, row) `values`."""
        rows = np.arange(self.stored, dtype=np.uint32)
        for step in self.steps:
            rows = rows[step(values, rows)]
        return rows

    def narrowed(self, size: int, step: Step) -> "SelectedRows":
        """The `size` rows that `step` keeps of these. A step that keeps them all is left out."""
        if size == self.size:
            return self
        return self._replace(size=int(size), steps=(*self.steps, step))


@dataclass(frozen=True)
class StoredBlock:
    """The handle of a block on disk: `size` of one chunk's chosen rows, from `start`."""

    index: int
    array: BlockArray
    selected: SelectedRows
    start: int
    size: int
    offsets: Offsets  # of its chunk alone
    encoding: Encoding
    complete: bool
    scratch: Cache | None

    def load(self) -> Block:
        """Read the chunk, and return the block. Its rows are copied only if some step selects them."""
        values = self.array.read(self.selected.chunk)
        if self.selected.steps:
            values = gather(values, self.selected.rows(values)[self.start : self.start + self.size])
        else:
            values = values[:, self.start :]
        scratch = DiskScratch(self.scratch, self.index) if self.scratch else MemoryScratch()
        offsets = self.offsets.of_block(0)
        return Block(self.index, self.size, values, offsets, self.encoding, self.complete, scratch)


@dataclass(frozen=True, eq=False)
class StoredBlocks(HandleTable[StoredBlock]):
    """Many blocks' handles, held as arrays. The driver slices and sends these, and never makes each handle."""

    array: BlockArray
    encoding: Encoding
    complete: bool
    scratch: Cache | None
    # The rest have an entry for each block.
    indices: range
    selections: Array  # the chunk, stored and size of its `SelectedRows`
    steps: list[tuple[Step, ...]]
    starts: Array
    sizes: Array
    offsets: Offsets

    @classmethod
    def of(
        cls, dataset: Dataset, chunks: Sequence[SelectedRows], encoding: Encoding, scratch: Cache | None
    ) -> Self:
        """The rows that `chunks` select of `dataset`, as blocks that are small enough for `encoding` to fill in.

        The blocks keep their scratch arrays in `scratch`, or else only while they are loaded.
        """
        encoding = encoding.without_names()
        complete = bool((dataset.moments.present[encoding.sources] == dataset.size).all())
        max_rows = encoding.window(dataset.manifest.capacity)

        by_chunk = np.array([selected[:3] for selected in chunks], np.int64).reshape(-1, 3)
        block_counts = -(-by_chunk[:, 2] // max_rows)
        owners = np.repeat(np.arange(len(chunks)), block_counts)
        first_blocks = np.cumsum(block_counts) - block_counts
        selections = by_chunk[owners]
        starts = (np.arange(len(owners)) - first_blocks[owners]) * max_rows
        return cls(
            dataset.arrays.features,
            encoding,
            complete,
            scratch,
            indices=range(len(owners)),
            selections=selections,
            steps=[chunks[owner].steps for owner in owners.tolist()],
            starts=starts,
            sizes=np.minimum(selections[:, 2] - starts, max_rows),
            offsets=dataset.offsets.for_blocks(selections[:, 0]),
        )

    def of_chunks(self, chunks: range) -> Self:
        """The blocks of the `chunks` with these numbers."""
        start, stop = np.searchsorted(self.selections[:, 0], [chunks.start, chunks.stop])
        return self[start:stop]

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[StoredBlock]:
        return map(self._handle, range(len(self)))

    @overload
    def __getitem__(self, which: int) -> StoredBlock: ...

    @overload
    def __getitem__(self, which: slice) -> Self: ...

    def __getitem__(self, which: int | slice) -> StoredBlock | Self:
        if not isinstance(which, slice):
            return self._handle(range(len(self))[which])
        return replace(
            self,
            indices=self.indices[which],
            selections=self.selections[which],
            steps=self.steps[which],
            starts=self.starts[which],
            sizes=self.sizes[which],
            offsets=self.offsets.for_blocks(which),
        )

    def _handle(self, position: int) -> StoredBlock:
        chunk, stored, selected = self.selections[position].tolist()
        return StoredBlock(
            self.indices[position],
            self.array,
            SelectedRows(chunk, stored, selected, self.steps[position]),
            self.starts.item(position),
            self.sizes.item(position),
            self.offsets.for_blocks(slice(position, position + 1)),
            self.encoding,
            self.complete,
            self.scratch,
        )
