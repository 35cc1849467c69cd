"""The ingest task: decode a partition once, and filter, measure and store its rows."""

from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from flagfall.dataset.offsets import columns_with_offsets
from flagfall.dataset.stored import BlockArrays
from flagfall.ingest.destination import Destination
from flagfall.ingest.packing import BlockBuffer, batch_parts
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.files import file_sizes, map_file, remove, write_whole

STATS_SUFFIX = ".stats"


class PartitionStats(msgspec.Struct):
    """What some partitions held. Each one's is saved after its chunks, so a killed run need not read it again."""

    fragment_rows: list[int]  # rows read, by fragment
    dropped: list[int]  # rows dropped, by the row filter's reason
    partition_blocks: list[int] = []  # how many blocks each partition gave
    rows: list[int] = []  # rows kept, by block
    source_rows: list[int] = []  # rows read, by block
    offsets: bytes = b""  # as float64, by block, of the columns that have one
    packed_moments: bytes = b""  # as float64
    unfamiliar: Unfamiliar = msgspec.field(default_factory=Unfamiliar)  # in a test input

    @property
    def moments(self) -> Moments:
        """Those of the stored columns."""
        return Moments(*np.frombuffer(self.packed_moments).reshape(len(Moments._fields), -1))

    def merge(self, other: Self) -> "PartitionStats":
        """Of these partitions and then those of `other`."""
        return PartitionStats(
            self.fragment_rows + other.fragment_rows,
            list(map(add, self.dropped, other.dropped)),
            self.partition_blocks + other.partition_blocks,
            self.rows + other.rows,
            self.source_rows + other.source_rows,
            self.offsets + other.offsets,
            np.array(self.moments.merge(other.moments)).tobytes(),
            self.unfamiliar.plus(other.unfamiliar),
        )


@dataclass(frozen=True)
class IngestTask:
    """Called with a partition, it writes that partition's chunks and returns its `PartitionStats`."""

    schema: Schema
    row_filter: RowFilter
    destination: Destination
    training_partitions: int  # the later ones are of the test input

    def finished_partitions(self) -> set[int]:
        """The indices of those that a killed run has left stats of."""
        names = file_sizes(self.destination.work)
        return {int(name.removesuffix(STATS_SUFFIX)) for name in names if name.endswith(STATS_SUFFIX)}

    def __call__(self, partition: Partition) -> PartitionStats:
        arrays, first_chunk = self.destination.for_partition(partition.index)
        stats_path = self.destination.work / f"{partition.index}{STATS_SUFFIX}"
        if earlier := _finished_earlier(stats_path, arrays, first_chunk):
            return earlier
        self.destination.make_folders(partition.index)
        stats = self._store(partition, arrays, first_chunk)
        write_whole(stats_path, msgspec.msgpack.encode(stats))
        return stats

    def _store(self, partition: Partition, arrays: BlockArrays, first_chunk: int) -> PartitionStats:
        stats = PartitionStats(fragment_rows=[], dropped=[])
        writer = _BlockWriter(self.schema, arrays, first_chunk, stats)
        dropped = np.zeros(len(self.row_filter.reasons), int)
        is_test = partition.index >= self.training_partitions
        for fragment in partition.prefetched_fragments():
            rows_read = 0
            for batch in fragment.batches():
                kept, dropped_here = self.row_filter.apply(batch)
                dropped += dropped_here
                rows_read += batch.size
                if is_test:
                    stats.unfamiliar.merge(Unfamiliar.of(self.schema.stored, batch, kept))
                for part, part_kept in batch_parts(self.schema, batch, kept):
                    writer.add(part, part_kept)
            stats.fragment_rows.append(rows_read)
        writer.finish(partition.fragments[-1].table.file.path)
        stats.dropped = dropped.tolist()
        return stats


def _finished_earlier(stats_path: Path, arrays: BlockArrays, first_chunk: int) -> PartitionStats | None:
    """The stats that a killed run saved, if all the chunks that they list are whole."""
    try:
        stats = msgspec.msgpack.decode(map_file(stats_path), type=PartitionStats)
    except (FileNotFoundError, ValueError):
        return None
    chunks = range(first_chunk, first_chunk + len(stats.rows))
    damaged = [array.chunk_path(chunk) for array in arrays for chunk in chunks if not array.holds(chunk)]
    for path in damaged:
        remove(path)  # in an object store, it would not be written over
    return None if damaged else stats


class _BlockWriter:
    """Writes each block to `arrays` as it fills, numbered from `first_chunk`, and records it in `stats`."""

    def __init__(self, schema: Schema, arrays: BlockArrays, first_chunk: int, stats: PartitionStats) -> None:
        _, capacity = arrays.features.block_shape
        self._buffer = BlockBuffer(schema, arrays.features.dtype, capacity)
        self._first_chunk = first_chunk
        self._arrays = arrays
        self._stats = stats
        self._moments = Moments.empty(schema.stored_width)
        self._columns_with_offsets = columns_with_offsets(schema)

    def add(self, batch: Batch, kept: Array) -> None:
        buffer = self._buffer
        groups = buffer.column_groups(batch)
        start = 0
        while start < batch.size:
            room = buffer.capacity - buffer.source_rows
            stop = min(batch.size, start + room)
            buffer.add(groups, start, kept[start:stop])
            if buffer.source_rows == buffer.capacity:
                self._write_block(batch.origin)
            start = stop

    def finish(self, origin: str) -> None:
        if self._buffer.source_rows:
            self._write_block(origin)
        self._stats.partition_blocks = [len(self._stats.rows)]
        self._stats.packed_moments = np.array(self._moments).tobytes()

    def _write_block(self, origin: str) -> None:
        buffer = self._buffer
        self._moments = self._moments.merge(buffer.moments)
        buffer.check_range(origin)
        buffer.values[:, buffer.size :] = np.nan

        block = self._first_chunk + len(self._stats.rows)
        self._arrays.features.write(block, buffer.values)
        self._arrays.kept.write(block, np.packbits(buffer.kept, bitorder="little"))
        self._stats.rows.append(buffer.size)
        self._stats.source_rows.append(buffer.source_rows)
        self._stats.offsets += buffer.offsets[self._columns_with_offsets].astype(float).tobytes()
        buffer.clear()
