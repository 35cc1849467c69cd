"""The ingested rows, as they lie in `data.zarr`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import numpy as np

from flagfall.errors import UserError
from flagfall.features.encoding import Encoding
from flagfall.features.matrix import Block
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.moments import Moments
from flagfall.sources.table import InputFile
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.scratch import DiskScratch, MemoryScratch

DROPPED = -2  # as a label: the row was not kept. Noise is -1.
WINDOW_VALUES = 4_000_000  # of encoded rows, which one-hot columns make far wider than stored ones


class Manifest(msgspec.Struct):
    """The attributes of `data.zarr`. They are written last, so a group that has them is whole."""

    fingerprint: str
    schema: Schema
    dtype: str
    capacity: int
    files: list[InputFile]
    file_rows: list[int]
    portion_blocks: list[int]
    dropped: dict[str, int]
    notes: list[str]


class BlockArrays(NamedTuple):
    features: BlockArray
    kept: BlockArray  # a bit for each of the block's source rows

    @classmethod
    def at(cls, path: Path, dtype: str, columns: int, capacity: int) -> Self:
        features = BlockArray(path / "features", dtype, (columns, capacity))
        return cls(features, BlockArray(path / "kept", "uint8", (capacity // 8,)))


@dataclass(frozen=True)
class StoredBlock:
    """Rows `start` to `stop` of one chunk."""

    index: int
    array: BlockArray
    chunk: int
    start: int
    size: int
    offsets: Doubles
    encoding: Encoding
    complete: bool
    scratch: Path | None

    def load(self) -> Block:
        values = self.array.read(self.chunk)[:, self.start :]
        scratch = DiskScratch(self.scratch, self.index) if self.scratch else MemoryScratch()
        return Block(self.index, self.size, values, self.offsets, self.encoding, self.complete, scratch)


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.manifest = manifest = msgspec.convert(chunked.read_attributes(path), Manifest)
        except (OSError, ValueError, KeyError) as error:
            raise UserError(f"{path} is missing or damaged. Run the job again to rebuild it.") from error
        self.rows = chunked.read_small(path / "rows")
        self.source_rows = chunked.read_small(path / "source_rows")
        self.offsets = chunked.read_small(path / "offset")
        self.moments = Moments(*chunked.read_small(path / "moments"))
        self.arrays = BlockArrays.at(path, manifest.dtype, self.offsets.shape[1], manifest.capacity)

    @cached_property
    def size(self) -> int:
        return int(self.rows.sum())

    def labels(self, clusters: int) -> BlockArray:
        dtype = "int8" if clusters <= 1 << 7 else "int16" if clusters <= 1 << 15 else "int32"
        return BlockArray(self.path / "labels", dtype, (self.manifest.capacity,))

    def column(self, chunk: int, name: str) -> Doubles:
        """A stored column of one chunk, in its own units."""
        place = self.manifest.schema.stored_names.index(name)
        return self.arrays.features.read(chunk)[place, : self.rows[chunk]] + self.offsets[chunk, place]

    def is_whole(self, *others: BlockArray) -> bool:
        return all(array.holds(block) for array in (*self.arrays, *others) for block in range(len(self.rows)))

    def windows(self, encoding: Encoding, scratch: Path | None = None) -> list[list[StoredBlock]]:
        """For each chunk, its rows in stretches that are small enough to encode."""
        complete = bool((self.moments.present[encoding.sources] == self.size).all())
        step = self.manifest.capacity if encoding.only_scales else max(WINDOW_VALUES // encoding.width, 256)
        chunks, index, array = [], 0, self.arrays.features
        for chunk, rows in enumerate(self.rows.tolist()):
            windows = []
            for start in range(0, rows, step):
                size, offsets = min(step, rows - start), self.offsets[chunk]
                windows.append(
                    StoredBlock(index, array, chunk, start, size, offsets, encoding, complete, scratch)
                )
                index += 1
            chunks.append(windows)
        return chunks

    def kept(self, chunk: int) -> Array:
        """Which of the chunk's source rows it holds."""
        bits = self.arrays.kept.read(chunk)
        return np.unpackbits(bits, count=self.source_rows[chunk], bitorder="little").view(bool)


class SourceLabels:
    """A label for each source row of one portion, in order."""

    def __init__(self, dataset: Dataset, clusters: int, portion: int) -> None:
        blocks = dataset.manifest.portion_blocks
        self._chunks = iter(range(sum(blocks[:portion]), sum(blocks[: portion + 1])))
        self._dataset, self._stored, self._held = dataset, dataset.labels(clusters), np.empty(0, np.int32)

    def take(self, count: int) -> Array:
        """The next `count`, or as many as are left."""
        while len(self._held) < count and (chunk := next(self._chunks, None)) is not None:
            kept = self._dataset.kept(chunk)
            labels = np.full(len(kept), DROPPED, np.int32)
            labels[kept] = self._stored.read(chunk)[: self._dataset.rows[chunk]]
            self._held = np.concatenate([self._held, labels])
        taken, self._held = self._held[:count], self._held[count:]
        return taken
