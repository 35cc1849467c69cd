"""The ingested rows, as they lie in `data.zarr`."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flagfall.dataset.offsets import Offsets
from flagfall.errors import UserError
from flagfall.inputs.source import Plan
from flagfall.io.table import InputFile
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray

DROPPED = -2  # as a label: the row was not kept. Noise is -1.


STORED_KEYS = {"partition_blocks": "portion_blocks", "training_partitions": "training_portions"}


class Manifest(msgspec.Struct, rename=STORED_KEYS):
    """The attributes of `data.zarr`. They are written last, so a group that has them is whole."""

    fingerprint: str
    schema: Schema
    dtype: str
    capacity: int
    files: list[InputFile]
    file_rows: list[int]
    plan: Plan
    partition_blocks: list[int]
    training_partitions: int  # the others are the test input's
    dropped: dict[str, int]
    notes: list[str]


class BlockArrays(NamedTuple):
    features: BlockArray
    kept: BlockArray  # a bit for each of the block's source rows

    @classmethod
    def at(cls, path: Path, dtype: str, columns: int, capacity: int) -> Self:
        features = BlockArray(path / "features", dtype, (columns, capacity))
        return cls(features, BlockArray(path / "kept", "uint8", (capacity // 8,)))


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.manifest = manifest = msgspec.convert(chunked.read_attributes(path), Manifest)
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"{path} is missing or damaged. Run the job again to rebuild it.") from error
        self.rows = chunked.read_small(path / "rows")
        self.source_rows = chunked.read_small(path / "source_rows")
        self.offsets = Offsets.read(path / "offset", manifest.schema)
        self.moments = Moments(*chunked.read_small(path / "moments"))
        self.arrays = BlockArrays.at(path, manifest.dtype, self.offsets.width, manifest.capacity)

    @cached_property
    def size(self) -> int:
        return int(self.rows.sum())

    def labels(self, clusters: int) -> BlockArray:
        dtype = "int8" if clusters <= 1 << 7 else "int16" if clusters <= 1 << 15 else "int32"
        return BlockArray(self.path / "labels", dtype, (self.manifest.capacity,))

    def column(self, chunk: int, name: str) -> Doubles:
        """A stored column of one chunk, in its own units."""
        place = self.manifest.schema.stored_names.index(name)
        return (
            self.arrays.features.read(chunk)[place, : self.rows[chunk]] + self.offsets.of_block(chunk)[place]
        )

    def present(self, name: str) -> int:
        """The rows that have a value in a stored column, if there is one of that name."""
        names = self.manifest.schema.stored_names
        return int(self.moments.present[names.index(name)]) if name in names else 0

    @cached_property
    def class_column(self) -> int | None:
        schema = self.manifest.schema
        return schema.target_columns.start if schema.classes else None

    @property
    def split(self) -> BlockArray:
        """0 for a training row and 1 for a test row."""
        return BlockArray(self.path / "split", "int8", (self.manifest.capacity,))

    def is_whole(self, *others: BlockArray) -> bool:
        return all(array.holds(block) for array in (*self.arrays, *others) for block in range(len(self.rows)))

    def kept(self, chunk: int) -> Array:
        """Which of the chunk's source rows it holds."""
        bits = self.arrays.kept.read(chunk)
        return np.unpackbits(bits, count=self.source_rows[chunk], bitorder="little").view(bool)

    def chunks_of(self, partition: int) -> range:
        blocks = self.manifest.partition_blocks
        return range(sum(blocks[:partition]), sum(blocks[: partition + 1]))

    def source_labels(self, stored: BlockArray | None, partition: int) -> "ArrayStream":
        """A label for each source row of one partition, in order. Without `stored`, each kept row has 0."""

        def of_chunk(chunk: int) -> Array:
            labels = np.full(self.source_rows[chunk], DROPPED, np.int32)
            labels[self.kept(chunk)] = stored.read(chunk)[: self.rows[chunk]] if stored else 0
            return labels

        return ArrayStream(map(of_chunk, self.chunks_of(partition)), np.empty(0, np.int32))


class ArrayStream:
    """Arrays laid end to end, which are made only as they are needed."""

    def __init__(self, parts: Iterable[Array], empty: Array) -> None:
        self._parts, self._held = iter(parts), empty

    def take(self, count: int) -> Array:
        """The next `count` rows, or as many as are left."""
        while len(self._held) < count and (part := next(self._parts, None)) is not None:
            self._held = np.concatenate([self._held, part])
        taken, self._held = self._held[:count], self._held[count:]
        return taken
