"""Some of a dataset's rows: the training rows, the test rows, a fold. They are chosen as blocks are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.offsets import Offsets
from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener, ignore
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.stratified_split import deal, gather
from flagfall.store.chunked import BlockArray
from flagfall.store.scratch import DiskScratch, MemoryScratch

# Given a chunk's stored values and the rows chosen so far: which of those rows stay.
Step = Callable[[Array, Array], Array | slice]


class SelectedRows(NamedTuple):
    chunk: int
    stored: int  # rows in the chunk
    size: int
    steps: tuple[Step, ...] = ()

    def rows(self, values: Array) -> Array:
        rows = np.arange(self.stored, dtype=np.uint32)
        for step in self.steps:
            rows = rows[step(values, rows)]
        return rows

    def then(self, size: int, step: Step) -> "SelectedRows":
        return (
            self
            if size == self.size
            else SelectedRows(self.chunk, self.stored, int(size), (*self.steps, step))
        )


@dataclass(frozen=True)
class StoredBlock:
    """`size` of one chunk's chosen rows, from `start`."""

    index: int
    array: BlockArray
    chosen: SelectedRows
    start: int
    size: int
    offsets: Offsets  # of its chunk alone
    encoding: Encoding
    complete: bool
    scratch: Path | None

    def load(self) -> Block:
        values = self.array.read(self.chosen.chunk)
        if self.chosen.steps:
            values = gather(values, self.chosen.rows(values)[self.start : self.start + self.size])
        else:
            values = values[:, self.start :]
        scratch = DiskScratch(self.scratch, self.index) if self.scratch else MemoryScratch()
        offsets = self.offsets.of_block(0)
        return Block(self.index, self.size, values, offsets, self.encoding, self.complete, scratch)


@dataclass(frozen=True)
class Subset:
    dataset: Dataset
    chunks: list[SelectedRows]

    @classmethod
    def whole(cls, dataset: Dataset, chunks: Sequence[int] | None = None) -> Self:
        """Every row of some chunks, or of all."""
        sizes = dataset.rows.tolist()
        numbers = range(len(sizes)) if chunks is None else chunks
        return cls(dataset, [SelectedRows(chunk, sizes[chunk], sizes[chunk]) for chunk in numbers])

    @property
    def size(self) -> int:
        return sum(chosen.size for chosen in self.chunks)

    def windows(self, encoding: Encoding, scratch: Path | None = None) -> list[list[StoredBlock]]:
        """For each chunk, its rows in stretches that are small enough to encode."""
        dataset = self.dataset
        encoding = encoding.without_names()
        complete = bool((dataset.moments.present[encoding.sources] == dataset.size).all())
        step = encoding.window(dataset.manifest.capacity)
        chunks, index, array = [], 0, dataset.arrays.features
        for chosen in self.chunks:
            windows, offsets = [], dataset.offsets.only(chosen.chunk)
            for start in range(0, chosen.size, step):
                size = min(step, chosen.size - start)
                windows.append(
                    StoredBlock(index, array, chosen, start, size, offsets, encoding, complete, scratch)
                )
                index += 1
            chunks.append(windows)
        return chunks

    def matrix(
        self, encoding: Encoding, engine: Engine, listener: Listener = ignore, scratch: Path | None = None
    ) -> Matrix:
        return Matrix(
            [block for windows in self.windows(encoding, scratch) for block in windows],
            encoding,
            engine,
            listener,
            remembers=scratch is not None,
        )

    def cut(self, size: int) -> tuple[Self, Self]:
        """The first `size` rows, and the rest."""
        before = np.cumsum([0, *(chosen.size for chosen in self.chunks)])[:-1]
        heads = np.clip(size - before, 0, [chosen.size for chosen in self.chunks]).tolist()
        return self._both(
            heads, [(partial(_stretch, 0, head), partial(_stretch, head, None)) for head in heads]
        )

    def cut_at(self, column: int, limit: float, engine: Engine) -> tuple[Self, Self]:
        """The rows whose stored `column` is below `limit` or missing, and the rest."""
        limits = (limit - self.dataset.offsets.of_column(column)).tolist()
        steps = [
            (partial(_below, column, each, True), partial(_below, column, each, False)) for each in limits
        ]
        work = [
            chosen._replace(steps=(*chosen.steps, below))
            for chosen, (below, _) in zip(self.chunks, steps, strict=True)
        ]
        sizes = engine.map(
            "split", partial(_count, self.dataset.arrays.features, None, 1), work, self.size * 5e-9
        )
        return self._both([int(size[0]) for size in sizes], steps)

    def hold_out(self, share: float, seed: int, engine: Engine) -> tuple[Self, Self]:
        """The rest, and a random `share` of each class. The rest keep a row of every class."""
        before, after = self._class_ranks(engine)
        held = (np.ceil(after * share - 1e-9) - np.ceil(before * share - 1e-9)).astype(np.int64)
        counts = after - before
        for emptied in np.flatnonzero(counts.any(0) & (held == counts).all(0)):
            held[held[:, emptied].argmax(), emptied] -= 1
        return self._dealt(np.stack([counts - held, held], -1), seed, 1)

    def folds(self, count: int, seed: int, engine: Engine) -> list[tuple[Self, Self]]:
        """For each fold, the other rows and its own. Each class is spread evenly.

        A class's only row is in no fold, so that every fit has it.
        """
        before, after = self._class_ranks(engine)
        counts = after - before
        shifts = count - 1 - np.arange(count)
        quotas = (after[..., None] + shifts) // count - (before[..., None] + shifts) // count
        quotas[:, counts.sum(0) == 1] = 0
        quotas = np.dstack([quotas, counts - quotas.sum(-1)])
        return [self._dealt(quotas, seed, fold) for fold in range(count)]

    def class_counts(self, engine: Engine) -> Array:
        """A (chunk, class) array. Rows without classes are all of one."""
        if self.dataset.class_column is None:
            return np.array([[chosen.size] for chosen in self.chunks])
        count = partial(
            _count,
            self.dataset.arrays.features,
            self.dataset.class_column,
            len(self.dataset.manifest.schema.classes),
        )
        return np.array(list(engine.map("split", count, self.chunks, self.size * 5e-9)))

    def _class_ranks(self, engine: Engine) -> tuple[Array, Array]:
        """With the rows lined up class by class: how many come before and after each chunk's of each class."""
        counts = self.class_counts(engine)
        after = np.cumsum(counts.T).reshape(counts.T.shape).T
        return after - counts, after

    def _dealt(self, quotas: Array, seed: int, hand: int) -> tuple[Self, Self]:
        column = self.dataset.class_column
        steps = [
            tuple(
                partial(_in_hand, column, quota, (seed, chosen.chunk, len(chosen.steps)), hand, wanted)
                for wanted in (False, True)
            )
            for chosen, quota in zip(self.chunks, quotas, strict=True)
        ]
        return self._both((quotas.sum((1, 2)) - quotas[..., hand].sum(1)).tolist(), steps)

    def _both(self, sizes: list[int], steps: Sequence[Sequence[Step]]) -> tuple[Self, Self]:
        each = list(zip(self.chunks, sizes, steps, strict=True))
        return (
            replace(self, chunks=[chosen.then(size, step) for chosen, size, (step, _) in each]),
            replace(self, chunks=[chosen.then(chosen.size - size, step) for chosen, size, (_, step) in each]),
        )


def _stretch(start: int, stop: int | None, values: Array, rows: Array) -> slice:
    return slice(start, stop)


def _below(column: int, limit: float, wanted: bool, values: Array, rows: Array) -> Array:
    return (values[column, rows].astype(float) >= limit) != wanted


def _classes(column: int | None, values: Array, rows: Array) -> Array:
    """A class that only a test input has counts as the first."""
    return np.zeros(len(rows), np.int32) if column is None else values[column, rows].astype(np.int32).clip(0)


def _in_hand(
    column: int | None,
    quotas: Array,
    key: tuple[int, ...],
    hand: int,
    wanted: bool,
    values: Array,
    rows: Array,
) -> Array:
    draws = np.random.default_rng(key).random(len(rows))
    return deal(_classes(column, values, rows), draws, quotas.copy(), hand, wanted)


def _count(array: BlockArray, column: int | None, classes: int, chosen: SelectedRows) -> Array:
    values = array.read(chosen.chunk)
    return np.bincount(_classes(column, values, chosen.rows(values)), minlength=classes)
