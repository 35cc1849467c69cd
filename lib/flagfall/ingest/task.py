"""The ingest task: decode a partition once, and filter, measure and store its rows."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from flagfall.dataset.offsets import columns_with_offsets
from flagfall.dataset.stored import BlockArrays
from flagfall.ingest.packing import BlockBuffer
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.files import make_folder, write_whole

STATS_SUFFIX = ".stats"


class PartitionStats(msgspec.Struct):
    """What a partition held. It is saved after the partition's chunks, so a killed run need not read it again."""

    fragment_rows: list[int]  # rows read, by fragment
    dropped: list[int]  # rows dropped, by the row filter's reason
    rows: list[int] = []  # rows kept, by block
    source_rows: list[int] = []  # rows read, by block
    offsets: list[list[float]] = []  # by block, of the columns that have one
    moments: bytes = b""  # as float64
    unfamiliar: Unfamiliar = msgspec.field(default_factory=Unfamiliar)  # in a test input

    def take_moments(self) -> Moments:
        """Remove and return the moments. Those of large images are too many to keep for every partition."""
        moments = Moments(*np.frombuffer(self.moments).reshape(len(Moments._fields), -1))
        self.moments = b""
        return moments


@dataclass(frozen=True)
class IngestTask:
    """Called with a partition, it writes that partition's chunks and returns its `PartitionStats`."""

    schema: Schema
    row_filter: RowFilter
    dtype: str
    capacity: int  # source rows in a block
    folder: Path  # it gets a subfolder of chunks for each partition
    training_partitions: int  # the later ones are of the test input

    def arrays(self, partition: int) -> BlockArrays:
        """Where the chunks go for the partition whose index is `partition`."""
        return BlockArrays.at(
            self.folder / str(partition), self.dtype, self.schema.stored_width, self.capacity
        )

    def __call__(self, partition: Partition) -> PartitionStats:
        arrays = self.arrays(partition.index)
        stats_path = self.folder / f"{partition.index}{STATS_SUFFIX}"
        if earlier := _finished_earlier(stats_path, arrays):
            return earlier
        for array in arrays:
            make_folder(array.path)
        stats = self._store(partition, arrays)
        write_whole(stats_path, msgspec.msgpack.encode(stats))
        return stats

    def _store(self, partition: Partition, arrays: BlockArrays) -> PartitionStats:
        stats = PartitionStats(fragment_rows=[], dropped=[])
        writer = _BlockWriter(self.schema, self.dtype, self.capacity, arrays, stats)
        dropped = np.zeros(len(self.row_filter.reasons), int)
        is_test = partition.index >= self.training_partitions
        for fragment in partition.fragments:
            rows_read = 0
            for batch in fragment.batches():
                kept, dropped_here = self.row_filter.apply(batch)
                dropped += dropped_here
                rows_read += batch.size
                if is_test:
                    stats.unfamiliar.merge(Unfamiliar.of(self.schema.stored, batch, kept))
                writer.add(batch, kept)
            stats.fragment_rows.append(rows_read)
        writer.finish(partition.fragments[-1].table.file.path)
        stats.dropped = dropped.tolist()
        return stats


def _finished_earlier(stats_path: Path, arrays: BlockArrays) -> PartitionStats | None:
    """The stats that a killed run saved, if all the chunks that they list are whole."""
    try:
        stats = msgspec.msgpack.decode(stats_path.read_bytes(), type=PartitionStats)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    is_whole = all(array.holds(block) for array in arrays for block in range(len(stats.rows)))
    return stats if is_whole else None


class _BlockWriter:
    """Writes each block to `arrays` as it fills, and records it in `stats`."""

    def __init__(
        self, schema: Schema, dtype: str, capacity: int, arrays: BlockArrays, stats: PartitionStats
    ) -> None:
        self._buffer = BlockBuffer(schema, dtype, capacity)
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
        self._stats.moments = np.array(self._moments).tobytes()

    def _write_block(self, origin: str) -> None:
        buffer = self._buffer
        self._moments = self._moments.merge(buffer.moments)
        buffer.check_range(origin)
        buffer.values[:, buffer.size :] = np.nan

        block = len(self._stats.rows)
        self._arrays.features.write(block, buffer.values)
        self._arrays.kept.write(block, np.packbits(buffer.kept, bitorder="little"))
        self._stats.rows.append(buffer.size)
        self._stats.source_rows.append(buffer.source_rows)
        self._stats.offsets.append(buffer.offsets[self._columns_with_offsets].tolist())
        buffer.clear()
