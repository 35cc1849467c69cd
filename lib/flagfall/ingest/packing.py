"""The ingest task: decode a partition once, and screen, measure and store its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.dataset.offsets import columns_with_offsets
from flagfall.dataset.stored import BlockArrays
from flagfall.errors import UserError
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, read_only
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.columns.values import add_rows_to_sums, add_to_sums, pack, typical_value
from flagfall.schema.features import Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.files import make_folder, write_whole

LARGEST_VALUE = 1e18  # its square still fits in float32


class PartitionStats(msgspec.Struct):
    """What a partition held. It is saved after the partition's chunks, so a killed run need not read it again."""

    fragment_rows: list[int]
    dropped: list[int]
    rows: list[int] = []
    source_rows: list[int] = []
    offsets: list[list[float]] = []  # of the columns that have one
    moments: bytes = b""  # as float64
    unfamiliar: Unfamiliar = msgspec.field(default_factory=Unfamiliar)  # in a test input

    def take_moments(self) -> Moments:
        """They leave the receipt, because those of large images are too many to keep for every partition."""
        moments = Moments(*np.frombuffer(self.moments).reshape(len(Moments._fields), -1))
        self.moments = b""
        return moments


class BlockBuffer:
    """Kept rows, less an offset for each column so that float32 keeps their detail."""

    def __init__(self, schema: Schema, dtype: str, capacity: int) -> None:
        self.slots = list(schema.slots())
        self.width = self.slots[-1][1].stop
        self.values = np.empty((self.width, capacity), dtype)
        self.kept = np.empty(capacity, bool)
        self.clear()

    def clear(self) -> None:
        self.size = self.source_rows = 0
        self._offsets, self._sums = np.full(self.width, np.nan), new_sums(self.width)
        self.kept[:] = False

    @property
    def offsets(self) -> Array:
        return np.nan_to_num(self._offsets)

    @property
    def moments(self) -> Moments:
        return Moments.from_sums(self._sums, self.offsets)

    def add(self, columns: list[Array], kept: Array) -> None:
        """`columns` holds the stored values of each feature."""
        count = int(np.count_nonzero(kept))
        for (feature, slot), values in zip(self.slots, columns, strict=True):
            if feature.shape:
                self._add_pixels(slot, values if count == len(kept) else values[:, kept])
                continue
            for column, one in zip(range(slot.start, slot.stop), values, strict=True):
                if np.isnan(self._offsets[column]):
                    exact = feature.kind == "categorical"
                    self._offsets[column] = 0 if exact else typical_value(one, kept)
                add_to_sums(one, kept, self._offsets[column], self._sums[column])
                pack(one, kept, self._offsets[column], self.values[column, self.size :])
        self.kept[self.source_rows : self.source_rows + len(kept)] = kept
        self.size += count
        self.source_rows += len(kept)

    def check_range(self, origin: str) -> None:
        present, *_, low, high = self._sums.T
        extremes = np.where(present > 0, np.maximum(-low, high), 0)
        if extremes.max() > LARGEST_VALUE:
            name = next(feature.name for feature, slot in self.slots if extremes.argmax() < slot.stop)
            raise UserError(
                f"Column {name!r} of {origin} reaches {extremes.max():.3g} in size; the limit is {LARGEST_VALUE:g}. "
                f'Drop such rows with a keep rule, like "-1e9 < {name} < 1e9", or rescale it.'
            )

    def _add_pixels(self, slot: slice, pixels: Array) -> None:
        self.values[slot, self.size : self.size + pixels.shape[1]] = pixels
        self._offsets[slot] = 0
        add_rows_to_sums(read_only(np.ascontiguousarray(pixels.T)), self._offsets[slot], self._sums[slot])


def batch_blocks(
    schema: Schema, encoding: Encoding, batch: Batch, kept: Array, dtype: str
) -> Iterator[Block]:
    """A batch's kept rows, as ingest would have stored them."""
    buffer = BlockBuffer(schema, dtype, batch.size)
    buffer.add([feature.stored_values(batch) for feature in schema.stored], kept)
    buffer.check_range(batch.origin)
    complete = bool((buffer.moments.present[encoding.sources] == buffer.size).all())
    step = encoding.window(buffer.size)
    for start in range(0, buffer.size, step):
        yield Block(
            0, min(step, buffer.size - start), buffer.values[:, start:], buffer.offsets, encoding, complete
        )


@dataclass(frozen=True)
class Packer:
    schema: Schema
    row_filter: RowFilter
    dtype: str
    capacity: int
    folder: Path
    training_partitions: int

    def arrays(self, partition: int) -> BlockArrays:
        return BlockArrays.at(
            self.folder / str(partition), self.dtype, self.schema.stored_width, self.capacity
        )

    def __call__(self, partition: Partition) -> PartitionStats:
        arrays, path = self.arrays(partition.index), self.folder / f"{partition.index}.receipt"
        try:
            receipt = msgspec.msgpack.decode(path.read_bytes(), type=PartitionStats)
            if all(array.holds(block) for array in arrays for block in range(len(receipt.rows))):
                return receipt
        except (FileNotFoundError, msgspec.DecodeError):
            pass
        for array in arrays:
            make_folder(array.path)
        receipt = self._pack(partition, arrays)
        write_whole(path, msgspec.msgpack.encode(receipt))
        return receipt

    def _pack(self, partition: Partition, arrays: BlockArrays) -> PartitionStats:
        buffer = BlockBuffer(self.schema, self.dtype, self.capacity)
        dropped = np.zeros(len(self.row_filter.reasons), int)
        receipt = PartitionStats([], [])
        moments = Moments.empty(buffer.width)
        with_offsets = columns_with_offsets(self.schema)

        def flush(origin: str) -> None:
            nonlocal moments
            moments = moments.merge(buffer.moments)
            buffer.check_range(origin)
            buffer.values[:, buffer.size :] = np.nan
            arrays.features.write(len(receipt.rows), buffer.values)
            arrays.kept.write(len(receipt.rows), np.packbits(buffer.kept, bitorder="little"))
            receipt.rows.append(buffer.size)
            receipt.source_rows.append(buffer.source_rows)
            receipt.offsets.append(buffer.offsets[with_offsets].tolist())
            buffer.clear()

        for fragment in partition.fragments:
            receipt.fragment_rows.append(0)
            for batch in fragment.batches():
                kept, lost = self.row_filter.apply(batch)
                dropped += lost
                if partition.index >= self.training_partitions:
                    receipt.unfamiliar.merge(Unfamiliar.of(self.schema.stored, batch, kept))
                receipt.fragment_rows[-1] += batch.size
                columns, start = [feature.stored_values(batch) for feature, _ in buffer.slots], 0
                while start < batch.size:
                    stop = min(batch.size, start + self.capacity - buffer.source_rows)
                    buffer.add([values[:, start:stop] for values in columns], kept[start:stop])
                    start = stop
                    if buffer.source_rows == self.capacity:
                        flush(batch.origin)
        if buffer.source_rows:
            flush(partition.fragments[-1].table.file.path)
        receipt.dropped = dropped.tolist()
        receipt.moments = np.array(moments).tobytes()
        return receipt
