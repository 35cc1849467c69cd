"""What a model sees: blocks of encoded rows, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.engine.passes import Engine, Threads, reporting
from flagfall.events import Advanced, Listener, PassStarted, ignore
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import UNWEIGHTED, ScaledRows, by_column, gather, transposed
from flagfall.schema.hashing import HASH_COLUMNS, joined_hashes
from flagfall.store.scratch import MemoryScratch, Scratch

MAX_VALUES_CACHED = 1 << 18  # below this, making the rows again for each pass costs as much as the pass
Result = TypeVar("Result")
Handle = TypeVar("Handle", bound="BlockHandle")


@dataclass(frozen=True)
class Block:
    """Rows in memory. Stored column `c` of row `i` is `values[c, i] + offsets[c]`.

    A model reads its inputs with `dense`, and its targets with `targets`. Two more views save a copy:

    - `rows`, for Numba and CUDA kernels, which scale the stored values as they load them;
    - `columns`, for sums over each encoded column, or where float32 is too coarse.
    """

    index: int  # in its matrix. It keys the block's random stream.
    size: int  # the number of rows. `values` may have room for more.
    values: Array  # (stored column, row): the inputs, then the targets, then any carried columns
    offsets: Doubles  # one for each stored column
    encoding: Encoding
    complete: bool = False  # known to have no missing number
    scratch: Scratch = field(default_factory=MemoryScratch)  # where a model keeps arrays between passes
    weights: Floats = field(default_factory=lambda: UNWEIGHTED)  # one for each row, or empty

    @classmethod
    def of(cls, rows: Array, weights: Array = UNWEIGHTED, index: int = 0) -> Self:
        """Block number `index`, from a (row, column) array of encoded `rows` and their `weights`, if any."""
        size, width = rows.shape
        encoding = Encoding.plain(np.zeros(width), np.ones(width))
        values = np.ascontiguousarray(rows.T, np.float32)
        weights = np.array(weights, np.float32)
        return cls(index, size, values, np.zeros(width), encoding, complete=True, weights=weights)

    @property
    def is_plain(self) -> bool:
        """Whether encoding only shifts and scales the stored columns: nothing is missing or a category."""
        return self.complete and self.encoding.only_scales

    def load(self) -> Self:
        """Return the block itself, so that it can serve as a `BlockHandle`."""
        return self

    def take(self, rows: Array) -> Self:
        """A block with a copy of the rows whose indices are `rows`."""
        values = gather(read_only(self.values), rows.astype(np.uint32))
        weights = self.weights[rows] if len(self.weights) else self.weights
        return replace(self, size=len(rows), values=values, weights=weights)

    def split(self, max_rows: int) -> Iterator[Self]:
        """Yield consecutive parts of at most `max_rows`."""
        if self.size <= max_rows:
            yield self
            return
        for start in range(0, self.size, max_rows):
            yield self.take(np.arange(start, min(start + max_rows, self.size)))

    def dense(self) -> Floats:
        """The encoded rows as a read-only (row, column) array, which is not a copy if they are held that way."""
        encoding = self.encoding
        rows = self.values.T[: self.size]
        is_row_major = rows.flags.c_contiguous and rows.shape[1] == encoding.width
        if not (self.is_plain and is_row_major and (encoding.spread == 1).all()):
            return transposed(self.rows())
        shift = self.offsets - encoding.centre
        if shift.any():
            rows = rows + shift
        return read_only(np.asarray(rows, np.float32))

    def targets(self) -> Doubles:
        """A (row, target) array in the targets' own units. A class is its index."""
        return self.stored(slice(*self.encoding.targets)).T

    def row_weights(self) -> Doubles | None:
        """Each row's weight in the metrics, from `data.weight`, or None if all rows count alike."""
        column = self.encoding.weight_column
        return None if column is None else self.stored(column).clip(min=0)

    def fit_weights(self) -> Doubles | None:
        """Each row's weight in a fit: its `row_weights` times its class's weight. None if there is neither."""
        weights = self.row_weights()
        if not self.encoding.class_weights:
            return weights
        by_class = np.array(self.encoding.class_weights)[self.targets()[:, 0].astype(int)]
        return by_class if weights is None else weights * by_class

    def groups(self) -> Array | None:
        """An int64 key for each row's value of `data.group_by`, or None if the rows have no groups."""
        column = self.encoding.group_column
        return None if column is None else joined_hashes(self.stored(slice(column, column + HASH_COLUMNS)))

    def folds(self, count: int, seed: int) -> Array:
        """Each row's fold among `count`, drawn by `seed` and the block's `index`. A group's rows share one."""
        draws = np.random.default_rng([seed, self.index]).integers(count, size=self.size)
        groups = self.groups()
        if groups is None:
            return draws
        return np.where(groups < 0, draws, (groups >> seed % 24) % count)

    def rows(self) -> ScaledRows:
        """The encoded rows for a kernel. Plain numbers are not copied: the kernel scales them."""
        if self.size * self.encoding.width <= MAX_VALUES_CACHED:
            return self._cached_rows
        return self._scaled_rows()

    def columns(self, dtype: Any = np.float32) -> Array:
        """The encoded rows as a new (column, row) array of `dtype`."""
        return self.encoding.encode(self.values, self.offsets, slice(0, self.size), dtype)

    def stored(self, columns: int | slice | list[int]) -> Doubles:
        """The stored `columns` in their own units. The last axis is the rows."""
        return self.values[columns, : self.size] + self.offsets[columns, None]

    @cached_property
    def _cached_rows(self) -> ScaledRows:
        return self._scaled_rows()

    def _scaled_rows(self) -> ScaledRows:
        if self.is_plain:
            width = self.encoding.width
            values = self.values[:width]
            shift = self.offsets[:width] - self.encoding.centre
            scale = 1 / self.encoding.spread
            if values.dtype == np.float32 and values.flags.c_contiguous:
                return ScaledRows(
                    read_only(values), self.size, shift.astype("f4"), scale.astype("f4"), self.weights
                )
            if values.flags.f_contiguous:  # an estimator's (row, column) array
                return ScaledRows.of(by_column(values.T[: self.size], shift, scale), self.weights)
        return ScaledRows.of(self.columns(), self.weights)


class BlockHandle(Protocol):
    """A block that may still be on disk. It is small enough to send to a worker."""

    @property
    def size(self) -> int:
        """The number of rows."""

    def load(self) -> Block:
        """Read the rows, and return them as a block."""


class HandleTable(Sequence[Handle]):
    """A sequence of blocks' handles that knows their sizes without making each one."""

    sizes: Array  # the number of rows in each block


@dataclass(frozen=True)
class Matrix:
    """Any number of encoded rows, as blocks, with the engine that runs passes over them."""

    blocks: Sequence[BlockHandle]
    encoding: Encoding
    engine: Engine
    listener: Listener = ignore  # hears of each pass's progress
    keeps_scratch: bool = True  # a block's scratch lasts from one pass to the next
    is_cached: bool = False  # a worker keeps the blocks that it has read, so passes send them back to it

    @classmethod
    def of(cls, rows: Array, weights: Array = UNWEIGHTED) -> Self:
        """A matrix of few enough encoded `rows` to work on in the calling thread, with their `weights`, if any."""
        block = Block.of(rows, weights)
        return cls([block], block.encoding, Threads(1))

    @cached_property
    def block_sizes(self) -> Array:
        """The number of rows in each block."""
        if isinstance(self.blocks, HandleTable):
            return self.blocks.sizes
        return np.array([block.size for block in self.blocks], np.int64)

    @cached_property
    def size(self) -> int:
        """The number of rows."""
        return int(self.block_sizes.sum())

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return self.encoding.width

    @property
    def is_weighted(self) -> bool:
        """Whether its blocks have `Block.fit_weights`."""
        return self.encoding.weight_column is not None or bool(self.encoding.class_weights)

    def on(self, engine: Engine) -> Self:
        """The same rows, with passes that run on `engine`."""
        return replace(self, engine=engine)

    def reduce(
        self,
        stage: str,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result],
        nanoseconds_per_row: float,
        detail: str = "",
        result_bytes: int = 0,
    ) -> Result:
        """Run one pass over a matrix that has rows, and merge the blocks' results on the workers.

        Args:
            stage: Names the pass in the progress display and on the dashboard.
            function: Called with each block, on a worker.
            merge: Joins the results of two neighbouring runs of blocks, the earlier first, and changes neither.
            nanoseconds_per_row: A rough cost of `function`, which decides how many blocks a task takes.
            detail: Shown after `stage`, such as "step 3".
            result_bytes: The size of a result, if it may be megabytes. Fewer are then merged at a time.

        Returns:
            The merged result, which is the same on any cluster.
        """
        seconds = self._begin_pass(stage, nanoseconds_per_row, detail)
        return self.engine.reduce(
            stage,
            partial(_apply, function),
            merge,
            self.blocks,
            seconds,
            advanced=self._advance,
            result_bytes=result_bytes,
            pinned=self.is_cached,
        )

    def gather(
        self, stage: str, function: Callable[[Block], Result], nanoseconds_per_row: float, detail: str = ""
    ) -> list[Result]:
        """List each block's small result. `reduce` explains `stage`, `function`, `nanoseconds_per_row`, `detail`."""
        seconds = self._begin_pass(stage, nanoseconds_per_row, detail)
        of_handle = partial(_apply, function)
        return self.engine.gather(
            stage, of_handle, self.blocks, seconds, advanced=self._advance, pinned=self.is_cached
        )

    def map(
        self, stage: str, function: Callable[[Block], Result], nanoseconds_per_row: float, detail: str = ""
    ) -> Iterator[Result]:
        """Yield each block's result in turn. `reduce` explains `stage`, `function`, `nanoseconds_per_row`, `detail`.

        The caller fetches them all, so it cannot keep a large cluster busy.
        """
        seconds = self._begin_pass(stage, nanoseconds_per_row, detail)
        results = self.engine.map(stage, partial(_apply, function), self.blocks, seconds)
        yield from reporting(results, self._advance)

    def _begin_pass(self, stage: str, nanoseconds_per_row: float, detail: str) -> float:
        """Returns its rough time on one thread."""
        self.listener(PassStarted(stage, self.size, detail))
        return self.size * nanoseconds_per_row / 1e9

    def _advance(self, blocks: range) -> None:
        self.listener(Advanced(int(self.block_sizes[blocks.start : blocks.stop].sum())))


def _apply(function: Callable[[Block], Result], handle: BlockHandle) -> Result:
    return function(handle.load())
