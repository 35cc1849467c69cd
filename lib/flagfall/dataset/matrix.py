"""What a model sees: blocks of encoded rows, and passes over them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.engine.passes import Engine, Threads
from flagfall.events import Advanced, Listener, PassStarted, ignore
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import UNWEIGHTED, ScaledRows, by_column, transposed
from flagfall.kernels.columns.stratified_split import gather
from flagfall.store.scratch import MemoryScratch, Scratch

MAX_VALUES_KEPT = 1 << 18  # below this, making the rows again for each pass costs as much as the pass
Result = TypeVar("Result")


@dataclass(frozen=True)
class Block:
    """Rows in memory. Stored column `c` of row `i` is `values[c, i] + offsets[c]`."""

    index: int
    size: int
    values: Array
    offsets: Doubles
    encoding: Encoding
    complete: bool = False  # known to have no missing value
    scratch: Scratch = field(default_factory=MemoryScratch)
    weights: Floats = field(default_factory=lambda: UNWEIGHTED)

    @classmethod
    def of(cls, rows: Array, weights: Array = UNWEIGHTED, index: int = 0) -> Self:
        """Wrap a (row, column) array that is already encoded."""
        size, width = rows.shape
        encoding = Encoding.plain(np.zeros(width), np.ones(width))
        values = np.ascontiguousarray(rows.T, np.float32)
        return cls(
            index, size, values, np.zeros(width), encoding, True, weights=np.array(weights, np.float32)
        )

    def load(self) -> Self:
        return self

    def stored(self, columns: int | slice | list[int]) -> Doubles:
        """Stored columns in their own units."""
        return self.values[columns, : self.size] + self.offsets[columns, None]

    def take(self, rows: Array) -> Self:
        return replace(self, size=len(rows), values=gather(read_only(self.values), rows.astype(np.uint32)))

    def split(self, most_rows: int) -> Iterator[Self]:
        """Consecutive parts of at most `most_rows`."""
        if self.size <= most_rows:
            yield self
            return
        for start in range(0, self.size, most_rows):
            yield self.take(np.arange(start, min(start + most_rows, self.size)))

    def targets(self) -> Doubles:
        """A (row, target) array in the targets' own units. A class is its number."""
        return self.stored(slice(*self.encoding.targets)).T

    def unencoded(self) -> Floats:
        """The stored inputs as a (row, column) array, with NaN for a missing value or an unseen category."""
        width = self.encoding.targets[0]
        rows = np.empty((self.size, width), np.float32)
        np.add(self.values[:width, : self.size].T, self.offsets[:width], out=rows, casting="same_kind")
        for source, _, _ in self.encoding.one_hots:
            rows[rows[:, source] < 0, source] = np.nan
        return rows

    def columns(self, dtype: Any = np.float32) -> Array:
        """The encoded rows as a (column, row) array."""
        return self.encoding.encode(self.values, self.offsets, slice(0, self.size), dtype)

    def coded(self) -> tuple[Floats, Array]:
        """The encoded columns before the indicators, and the places of those indicators that are 1."""
        numbers, part = np.empty((self.encoding.numbers, self.size), np.float32), slice(0, self.size)
        self.encoding.fill_numbers(self.values, self.offsets, part, numbers)
        return numbers, self.encoding.indicators(self.values, part)

    def rows(self) -> ScaledRows:
        """The encoded rows for a kernel. Plain numbers are not copied: the kernel scales them."""
        return self._kept_rows if self.size * self.encoding.width <= MAX_VALUES_KEPT else self._rows()

    @cached_property
    def _kept_rows(self) -> ScaledRows:
        return self._rows()

    def _rows(self) -> ScaledRows:
        encoding, values = self.encoding, self.values[: self.encoding.width]
        shift, scale = self.offsets[: len(values)] - encoding.centre[: len(values)], 1 / encoding.spread
        if self.is_plain and values.dtype == np.float32 and values.flags.c_contiguous:
            return ScaledRows(
                read_only(values), self.size, shift.astype("f4"), scale.astype("f4"), self.weights
            )
        if self.is_plain and values.flags.f_contiguous:
            return ScaledRows.of(by_column(values.T[: self.size], shift, scale), self.weights)
        return ScaledRows.of(self.columns(), self.weights)

    def dense(self) -> Floats:
        """The encoded rows as a (row, column) array, which is not a copy if they are held that way."""
        encoding, rows = self.encoding, self.values.T[: self.size]
        if not (
            self.is_plain
            and rows.flags.c_contiguous
            and rows.shape[1] == encoding.width
            and (encoding.spread == 1).all()
        ):
            return transposed(self.rows())
        shift = self.offsets - encoding.centre
        return read_only(np.asarray(rows + shift if shift.any() else rows, np.float32))

    @property
    def is_plain(self) -> bool:
        """Whether encoding only shifts and scales the stored columns: nothing is missing or a category."""
        return self.complete and self.encoding.only_scales


class BlockHandle(Protocol):
    """A block that may still be on disk. It is small enough to send to a worker."""

    @property
    def size(self) -> int: ...

    def load(self) -> Block: ...


@dataclass(frozen=True)
class Matrix:
    blocks: Sequence[BlockHandle]
    encoding: Encoding
    engine: Engine
    listener: Listener = ignore
    remembers: bool = True  # a block's scratch lasts from one pass to the next

    @classmethod
    def of(cls, rows: Array, weights: Array = UNWEIGHTED) -> Self:
        """Few enough encoded rows to work on in the calling thread."""
        block = Block.of(rows, weights)
        return cls([block], block.encoding, Threads(1))

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def width(self) -> int:
        return self.encoding.width

    def on(self, engine: Engine) -> Self:
        return replace(self, engine=engine)

    def map(
        self, stage: str, function: Callable[[Block], Result], nanoseconds_per_row: float, detail: str = ""
    ) -> Iterator[Result]:
        """One pass. Results come in block order, so merging them gives the same on any cluster."""
        size = self.size
        self.listener(PassStarted(stage, size, detail))
        results = self.engine.map(
            stage, partial(_apply, function), self.blocks, size * nanoseconds_per_row / 1e9
        )
        for result, block in zip(results, self.blocks, strict=True):
            self.listener(Advanced(block.size))
            yield result


def _apply(function: Callable[[Block], Result], handle: BlockHandle) -> Result:
    return function(handle.load())
