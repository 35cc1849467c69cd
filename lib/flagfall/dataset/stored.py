"""The ingested rows, as they lie in `data.zarr`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flagfall.dataset.offsets import Offsets, columns_with_offsets
from flagfall.errors import UserError
from flagfall.inputs.planning import Plan
from flagfall.io.table import InputFile
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.features import Schema
from flagfall.store import chunked
from flagfall.store.caches import Cache
from flagfall.store.chunked import BlockArray

DROPPED = -2  # as a label: the row was not kept. Noise is -1.
# The manifest's fields that have other names in `data.zarr`.
STORED_KEYS = {"partition_blocks": "portion_blocks", "training_partitions": "training_portions"}


class Manifest(msgspec.Struct, rename=STORED_KEYS):
    """The attributes of `data.zarr`. They are written last, so a group that has them is whole."""

    fingerprint: str  # of the input and of the settings that ingest depends on
    schema: Schema
    dtype: str
    capacity: int  # source rows in a full chunk
    files: list[InputFile]
    file_rows: list[int]  # rows read from each file, kept or not
    plan: Plan
    partition_blocks: list[int]  # how many chunks each partition gave
    training_partitions: int  # the others are the test input's
    dropped: dict[str, int]  # rows, by the reason for dropping them
    notes: list[str]


class BlockArrays(NamedTuple):
    """The arrays that ingest writes, with a chunk for each block."""

    features: BlockArray  # (stored column, row) values, less their offsets
    kept: BlockArray  # a bit for each of the block's source rows

    @classmethod
    def at(cls, path: Path, dtype: str, columns: int, capacity: int) -> Self:
        """The arrays in the folder `path`, for chunks of `capacity` rows of so many `columns` of `dtype`."""
        features = BlockArray(path / "features", dtype, (columns, capacity))
        return cls(features, BlockArray(path / "kept", "uint8", (capacity // 8,)))


def write_small_arrays(
    path: Path, schema: Schema, rows: list[int], source_rows: list[int], offsets: Doubles, moments: Moments
) -> None:
    """Write the arrays that a `Dataset` reads at once.

    Args:
        path: Its folder.
        schema: Its columns.
        rows: For each chunk, the rows that it holds.
        source_rows: For each chunk, the rows that were read for it.
        offsets: By chunk, those of `columns_with_offsets`.
        moments: Of the stored columns.
    """
    columns = columns_with_offsets(schema)
    chunked.write_small(path / "rows", np.array(rows), ["block"])
    chunked.write_small(path / "source_rows", np.array(source_rows), ["block"])
    Offsets(schema.stored_width, columns, offsets.reshape(len(rows), len(columns))).write(path / "offset")
    chunked.write_small(path / "moments", np.array(moments), ["moment", "feature"])
    chunked.write_names(path / "moment", Moments._fields)
    chunked.write_names(path / "feature", schema.stored_names)


class Dataset:
    """An opened `data.zarr`. Only its small arrays are read at once.

    Args:
        path: Its folder.
        cache: For a folder in an object store, where each worker keeps the features that it has read.
        chunks_path: Another `data.zarr` of the same rows, if that holds the chunks of `arrays`.
        scratch: A folder that all workers see, for datasets that are derived from this one.

    Attributes:
        manifest: Its attributes.
        rows: For each chunk, the rows that it holds.
        source_rows: For each chunk, the rows that were read for it, kept or not.
        offsets: What was subtracted from each chunk's stored columns.
        moments: Of the stored columns, over all rows.
        arrays: The chunks themselves.

    Raises:
        UserError: It is missing or damaged.
    """

    def __init__(
        self,
        path: Path,
        cache: Cache | None = None,
        chunks_path: Path | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.path = path
        self.scratch = scratch
        self.cache = cache
        try:
            manifest = msgspec.convert(chunked.read_attributes(path), Manifest)
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"{path} is missing or damaged. Run the job again to rebuild it.") from error
        self.manifest = manifest
        self.rows = chunked.read_small(path / "rows")
        self.source_rows = chunked.read_small(path / "source_rows")
        self.offsets = Offsets.read(path / "offset", manifest.schema)
        self.moments = Moments(*chunked.read_small(path / "moments"))
        features, kept = BlockArrays.at(
            chunks_path or path, manifest.dtype, self.offsets.width, manifest.capacity
        )
        self.arrays = BlockArrays(replace(features, cache=cache, cache_name=manifest.fingerprint), kept)

    @property
    def is_cached(self) -> bool:
        """Whether workers keep the chunks that they read, so that passes should be pinned."""
        return self.cache is not None

    @cached_property
    def size(self) -> int:
        """The number of stored rows."""
        return int(self.rows.sum())

    def labels(self, clusters: int) -> BlockArray:
        """The array of each row's cluster, in the smallest type that can number so many `clusters`."""
        if clusters <= 1 << 7:
            dtype = "int8"
        elif clusters <= 1 << 15:
            dtype = "int16"
        else:
            dtype = "int32"
        return BlockArray(self.path / "labels", dtype, (self.manifest.capacity,))

    def column(self, chunk: int, name: str) -> Doubles:
        """The stored column `name` of one `chunk`, in its own units."""
        index = self.manifest.schema.stored_names.index(name)
        values = self.arrays.features.read(chunk)[index, : self.rows[chunk]]
        return values + self.offsets.of_block(chunk)[index]

    def present(self, name: str) -> int:
        """How many rows have a value in the stored column `name`, or 0 if there is no such column."""
        names = self.manifest.schema.stored_names
        return int(self.moments.present[names.index(name)]) if name in names else 0

    @cached_property
    def class_column(self) -> int | None:
        """The stored column of the target, if it holds classes."""
        schema = self.manifest.schema
        return schema.target_columns.start if schema.classes else None

    @property
    def split(self) -> BlockArray:
        """0 for a training row and 1 for a test row."""
        return BlockArray(self.path / "split", "int8", (self.manifest.capacity,))

    def is_whole(self, *others: BlockArray) -> bool:
        """Whether every chunk of its own arrays, and of the `others`, is there at its full size."""
        return all(array.holds_all(len(self.rows)) for array in (*self.arrays, *others))

    def kept(self, chunk: int) -> Array:
        """A mask of the source rows of `chunk` that it holds."""
        bits = self.arrays.kept.read(chunk)
        return np.unpackbits(bits, count=self.source_rows[chunk], bitorder="little").view(bool)

    def chunks_of(self, partition: int) -> range:
        """The numbers of the chunks that one `partition` of the input gave."""
        blocks = self.manifest.partition_blocks
        return range(sum(blocks[:partition]), sum(blocks[: partition + 1]))

    def source_labels(self, stored: BlockArray | None, partition: int) -> "ArrayStream":
        """A label for each source row of one `partition`, in order: `DROPPED`, or the `stored` one, or else 0."""

        def of_chunk(chunk: int) -> Array:
            labels = np.full(self.source_rows[chunk], DROPPED, np.int32)
            labels[self.kept(chunk)] = stored.read(chunk)[: self.rows[chunk]] if stored else 0
            return labels

        return ArrayStream(map(of_chunk, self.chunks_of(partition)), np.empty(0, np.int32))


class ArrayStream:
    """Arrays laid end to end, which are made only as they are needed.

    Args:
        parts: The arrays.
        empty: An array of no rows, with their type and their other dimensions.
    """

    def __init__(self, parts: Iterable[Array], empty: Array) -> None:
        self._parts = iter(parts)
        self._held = empty

    def take(self, count: int) -> Array:
        """The next `count` rows, or as many as are left."""
        while len(self._held) < count:
            part = next(self._parts, None)
            if part is None:
                break
            self._held = np.concatenate([self._held, part])
        taken = self._held[:count]
        self._held = self._held[count:]
        return taken
