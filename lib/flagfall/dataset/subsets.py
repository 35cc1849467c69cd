"""Some of a dataset's rows: the training rows, the test rows, a fold. They are chosen as blocks are read.

A subset holds no row numbers. For each stored chunk it holds the steps that select the rows, and a worker
replays those steps on the chunk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Matrix
from flagfall.dataset.stored import Dataset
from flagfall.dataset.stored_blocks import SelectedRows, Step, StoredBlock, StoredBlocks
from flagfall.engine.passes import Engine
from flagfall.events import Listener, ignore
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.stratified_split import assign_folds
from flagfall.store.caches import Cache
from flagfall.store.chunked import BlockArray

ROUNDING_SLACK = 1e-9  # a count times a share can land just above the whole number that it should be
COUNT_SECONDS_PER_ROW = 5e-9
ASSIGN_SECONDS_PER_ROW = 2e-8
Result = TypeVar("Result")
# Given a chunk's number, its stored values and some of its rows: the part that each of those rows is in.
Assignment = Callable[[int, Array, Array], Array]


class _Division(NamedTuple):
    """How one chunk's selected rows are divided in two."""

    first_size: int
    first: Step
    second: Step


@dataclass(frozen=True)
class Subset:
    """Some rows of a dataset. Its methods that divide it return two subsets of the same chunks."""

    dataset: Dataset
    chunks: list[SelectedRows]

    @classmethod
    def whole(cls, dataset: Dataset, chunks: Sequence[int] | None = None) -> Self:
        """Every row of `dataset`, or only of the numbered `chunks`."""
        sizes = dataset.rows.tolist()
        if chunks is None:
            chunks = range(len(sizes))
        return cls(dataset, [SelectedRows(chunk, sizes[chunk], sizes[chunk]) for chunk in chunks])

    @property
    def size(self) -> int:
        """The number of rows."""
        return sum(selected.size for selected in self.chunks)

    def windows(self, encoding: Encoding) -> list[list[StoredBlock]]:
        """For each chunk, its rows as blocks that are small enough for `encoding` to fill in."""
        blocks = StoredBlocks.of(self.dataset, self.chunks, encoding, scratch=None)
        return [list(blocks.of_chunks(range(chunk, chunk + 1))) for chunk, *_ in self.chunks]

    def matrix(
        self, encoding: Encoding, engine: Engine, listener: Listener = ignore, scratch: Cache | None = None
    ) -> Matrix:
        """The rows under `encoding`, for passes on `engine` that report to `listener`.

        The blocks keep their scratch arrays in `scratch`, or else only while they are loaded.
        """
        blocks = StoredBlocks.of(self.dataset, self.chunks, encoding, scratch)
        keeps_scratch = scratch is not None
        return Matrix(blocks, encoding, engine, listener, keeps_scratch, is_cached=self.dataset.is_cached)

    def gather(
        self, stage: str, function: Callable[[SelectedRows], Result], engine: Engine, seconds_per_row: float
    ) -> list[Result]:
        """One pass, named `stage`, on `engine`: `function` of each chunk, which takes about `seconds_per_row`."""
        seconds = self.size * seconds_per_row
        return engine.gather(stage, function, self.chunks, seconds, pinned=self.dataset.is_cached)

    def cut(self, size: int) -> tuple[Self, Self]:
        """The first `size` rows, and the rest."""
        if size >= self.size:  # as in every job without a target, so it is kept quick for many chunks
            no_rows = (partial(_between, 0, 0),)
            rest = [SelectedRows(chunk, stored, 0, no_rows) for chunk, stored, *_ in self.chunks]
            return self, replace(self, chunks=rest)
        divisions = []
        remaining = int(size)
        for selected in self.chunks:
            head = min(max(remaining, 0), selected.size)
            divisions.append(_Division(head, partial(_between, 0, head), partial(_between, head, None)))
            remaining -= selected.size
        return self._divided(divisions)

    def cut_at(self, column: int, limit: float, engine: Engine) -> tuple[Self, Self]:
        """The rows whose stored `column` is below `limit` or missing, and the rest. It takes a pass on `engine`."""
        chunk_limits = (limit - self.dataset.offsets.of_column(column)).tolist()
        below = [partial(_below, column, chunk_limit) for chunk_limit in chunk_limits]
        at_least = [partial(_at_least, column, chunk_limit) for chunk_limit in chunk_limits]
        uncounted = [
            selected._replace(steps=(*selected.steps, step))
            for selected, step in zip(self.chunks, below, strict=True)
        ]
        count = partial(_count_rows, self.dataset.arrays.features)
        sizes = replace(self, chunks=uncounted).gather("split", count, engine, COUNT_SECONDS_PER_ROW)
        return self._divided([_Division(*fields) for fields in zip(sizes, below, at_least, strict=True)])

    def hold_out(self, share: float, seed: int, engine: Engine) -> tuple[Self, Self]:
        """A stratified split: the rest, and a random `share` of each class, drawn by `seed`.

        The rest keep a row of every class. One pass on `engine` counts the classes, if there are any.
        """
        before, after = self._class_ranks(engine)
        counts = after - before
        held_before = np.ceil(before * share - ROUNDING_SLACK)
        held_after = np.ceil(after * share - ROUNDING_SLACK)
        held = (held_after - held_before).astype(np.int64)
        for emptied in np.flatnonzero(counts.any(0) & (held == counts).all(0)):
            held[held[:, emptied].argmax(), emptied] -= 1
        quotas = np.stack([counts - held, held], -1)
        return self._stratified(quotas, seed, fold=1)

    def folds(self, count: int, seed: int, engine: Engine) -> list[tuple[Self, Self]]:
        """For each of `count` stratified folds, drawn by `seed`: the other rows, and its own.

        A class's only row is in no fold, so that every fit has it. One pass on `engine` counts the classes.
        """
        before, after = self._class_ranks(engine)
        counts = after - before
        # The ranks go to the folds in turn, so a fold has `(rank + shift) // count` of those below `rank`.
        shifts = count - 1 - np.arange(count)
        quotas = (after[..., None] + shifts) // count - (before[..., None] + shifts) // count
        quotas[:, counts.sum(0) == 1] = 0
        in_no_fold = counts - quotas.sum(-1)
        quotas = np.dstack([quotas, in_no_fold])
        return [self._stratified(quotas, seed, fold) for fold in range(count)]

    def parts(self, assign: Assignment, wanted: range, engine: Engine) -> list[tuple[Self, Self]]:
        """For each of the `wanted` parts that `assign` gives: the other rows, and its own. One pass on `engine`."""
        count = partial(_count_parts, self.dataset.arrays.features, assign, wanted.stop)
        sizes = self.gather("split", count, engine, ASSIGN_SECONDS_PER_ROW)
        pairs = []
        for part in wanted:
            divisions = []
            for selected, by_part in zip(self.chunks, sizes, strict=True):
                select = partial(_by_part, assign, selected.chunk, part)
                outside = selected.size - int(by_part[part])
                divisions.append(_Division(outside, partial(select, False), partial(select, True)))
            pairs.append(self._divided(divisions))
        return pairs

    def class_counts(self, engine: Engine) -> Array:
        """A (chunk, class) array of rows, from one pass on `engine`. Rows without classes are all of one."""
        dataset = self.dataset
        if dataset.class_column is None:
            return np.array([[selected.size] for selected in self.chunks])
        classes = len(dataset.manifest.schema.classes)
        count = partial(_count_classes, dataset.arrays.features, dataset.class_column, classes)
        return np.array(self.gather("split", count, engine, COUNT_SECONDS_PER_ROW))

    def _class_ranks(self, engine: Engine) -> tuple[Array, Array]:
        """With the rows sorted by class: the ranks at which each (chunk, class) starts and stops."""
        counts = self.class_counts(engine)
        after = np.cumsum(counts.T).reshape(counts.T.shape).T
        return after - counts, after

    def _stratified(self, quotas: Array, seed: int, fold: int) -> tuple[Self, Self]:
        """The rows outside one fold, and those in it. `quotas` is a (chunk, class, fold) array of counts."""
        divisions = []
        for selected, quota in zip(self.chunks, quotas, strict=True):
            # The number of steps keeps a split of a split from repeating its draws.
            key = (seed, selected.chunk, len(selected.steps))
            select = partial(_by_fold, self.dataset.class_column, quota, key, fold)
            outside = int(quota.sum() - quota[:, fold].sum())
            divisions.append(_Division(outside, partial(select, False), partial(select, True)))
        return self._divided(divisions)

    def _divided(self, divisions: list[_Division]) -> tuple[Self, Self]:
        firsts = []
        seconds = []
        for selected, division in zip(self.chunks, divisions, strict=True):
            firsts.append(selected.narrowed(division.first_size, division.first))
            seconds.append(selected.narrowed(selected.size - division.first_size, division.second))
        return replace(self, chunks=firsts), replace(self, chunks=seconds)


def _between(start: int, stop: int | None, values: Array, rows: Array) -> slice:
    return slice(start, stop)


def _at_least(column: int, limit: float, values: Array, rows: Array) -> Array:
    return values[column, rows].astype(float) >= limit


def _below(column: int, limit: float, values: Array, rows: Array) -> Array:
    """A missing value counts as below."""
    return ~_at_least(column, limit, values, rows)


def _by_fold(
    column: int | None,
    quotas: Array,
    key: tuple[int, ...],
    fold: int,
    inside: bool,
    values: Array,
    rows: Array,
) -> Array:
    """Assign the rows to folds at random, and keep those inside one fold, or those outside it."""
    draws = np.random.default_rng(key).random(len(rows))
    return assign_folds(_classes(column, values, rows), draws, quotas.copy(), fold, inside)


def _by_part(assign: Assignment, chunk: int, part: int, inside: bool, values: Array, rows: Array) -> Array:
    return np.flatnonzero((assign(chunk, values, rows) == part) == inside)


def _count_parts(array: BlockArray, assign: Assignment, parts: int, selected: SelectedRows) -> Array:
    values = array.read(selected.chunk)
    return np.bincount(assign(selected.chunk, values, selected.rows(values)), minlength=parts)


def _classes(column: int | None, values: Array, rows: Array) -> Array:
    """Each row's class. One that only a test input has counts as the first."""
    if column is None:
        return np.zeros(len(rows), np.int32)
    return values[column, rows].astype(np.int32).clip(0)


def _count_rows(array: BlockArray, selected: SelectedRows) -> int:
    return len(selected.rows(array.read(selected.chunk)))


def _count_classes(array: BlockArray, column: int, classes: int, selected: SelectedRows) -> Array:
    values = array.read(selected.chunk)
    return np.bincount(_classes(column, values, selected.rows(values)), minlength=classes)
