"""Pack the kept rows of batches into blocks, measuring each column on the way."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.errors import UserError
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.columns.packing import append_rows
from flagfall.kernels.columns.running_sums import add_rows_to_sums
from flagfall.schema.features import Schema

LARGEST_VALUE = 1e18  # its square still fits in float32
MAX_WORDS_AT_ONCE = 1 << 22


class ColumnGroup(NamedTuple):
    """Neighbouring stored columns of one batch, which are packed together."""

    values: Array | list[Array]  # by stored column and then row. Pixels are one array.
    are_pixels: bool


class BlockBuffer:
    """One block of kept rows, less an offset for each column so that float32 keeps their detail.

    Attributes:
        values: The (stored column, row) array, whose first `size` rows are filled.
        kept: For each source row, whether the row filter kept it.
        size: How many rows have been kept.
        source_rows: How many rows have been added, kept or not.
        capacity: The limit on `source_rows`.
    """

    def __init__(self, schema: Schema, dtype: str, capacity: int) -> None:
        self.capacity = capacity
        self._slots = list(schema.slots())
        self._width = schema.stored_width
        self._first_offsets = np.full(self._width, np.nan)  # NaN until the block's first values choose one
        for feature, slot in self._slots:
            if feature.shape or feature.kind in ("categorical", "text"):
                self._first_offsets[slot] = 0  # pixels, codes and hashes are stored exactly
        if schema.weight_column is not None:
            self._first_offsets[schema.weight_column] = 0  # so that 0 and tiny weights survive rounding
        self.values = np.empty((self._width, capacity), dtype)
        self.kept = np.empty(capacity, bool)
        self.clear()

    def clear(self) -> None:
        """Begin a new block in the same memory."""
        self.size = 0
        self.source_rows = 0
        self.kept[:] = False
        self._offsets = self._first_offsets.copy()
        self._sums = new_sums(self._width)

    @property
    def offsets(self) -> Doubles:
        """What has been subtracted from each stored column."""
        return np.nan_to_num(self._offsets)

    @property
    def moments(self) -> Moments:
        """The statistics of the block's kept rows."""
        return Moments.from_sums(self._sums, self.offsets)

    def column_groups(self, batch: Batch) -> list[ColumnGroup]:
        """All stored columns of `batch`, in order, as `add` takes them."""
        groups: list[ColumnGroup] = []
        stored = [(feature, feature.stored_values(batch)) for feature, _ in self._slots]
        for (are_pixels, _), neighbours in groupby(stored, lambda pair: (bool(pair[0].shape), pair[1].dtype)):
            if are_pixels:
                groups += [ColumnGroup(pixels, are_pixels=True) for _, pixels in neighbours]
            else:
                columns = [column for _, values in neighbours for column in values]
                groups.append(ColumnGroup(columns, are_pixels=False))
        return groups

    def add(self, groups: list[ColumnGroup], start: int, kept: Array) -> None:
        """Add the rows of `groups` from `start` on. `kept` has a flag for each, and they must all fit."""
        first_column = 0
        for values, are_pixels in groups:
            slot = slice(first_column, first_column + len(values))
            first_column = slot.stop
            if are_pixels:
                self._add_pixels(slot, np.asarray(values)[:, start : start + len(kept)], kept)
            else:
                append_rows(
                    values, start, kept, self._offsets[slot], self._sums[slot], self.values[slot], self.size
                )
        self.kept[self.source_rows : self.source_rows + len(kept)] = kept
        self.size += int(np.count_nonzero(kept))
        self.source_rows += len(kept)

    def check_range(self, origin: str) -> None:
        """Raise a UserError, which names the file `origin`, if a value is too large to compute with."""
        present, *_, low, high = self._sums.T
        extremes = np.where(present > 0, np.maximum(-low, high), 0)
        if extremes.max() > LARGEST_VALUE:
            name = next(feature.name for feature, slot in self._slots if extremes.argmax() < slot.stop)
            raise UserError(
                f"Column {name!r} of {origin} reaches {extremes.max():.3g} in size; the limit is {LARGEST_VALUE:g}. "
                f'Drop such rows with a keep rule, like "-1e9 < {name} < 1e9", or rescale it.'
            )

    def _add_pixels(self, slot: slice, pixels: Array, kept: Array) -> None:
        if not kept.all():
            pixels = pixels[:, kept]
        self.values[slot, self.size : self.size + pixels.shape[1]] = pixels
        by_row = read_only(np.ascontiguousarray(pixels.T))
        add_rows_to_sums(by_row, self._offsets[slot], self._sums[slot])


def batch_parts(schema: Schema, batch: Batch, kept: Array) -> Iterator[tuple[Batch, Array]]:
    """Yield `batch` with its `kept` flags, in parts if `schema` has texts, which are far larger once padded."""
    words = sum(feature.max_words for feature in schema.inputs)
    max_rows = max(MAX_WORDS_AT_ONCE // words, 1) if words else batch.size
    start = 0
    for part in batch.split(max_rows):
        yield part, kept[start : start + part.size]
        start += part.size


def batch_blocks(
    schema: Schema, encoding: Encoding, batch: Batch, kept: Array, dtype: str
) -> Iterator[Block]:
    """Give a batch's kept rows as ingest would have stored them, without writing anything.

    Args:
        schema: The columns to store.
        encoding: How a model reads the stored columns.
        batch: The rows.
        kept: A flag for each row.
        dtype: "float32" or "float64".

    Yields:
        Consecutive blocks, each no longer than the encoding's window.
    """
    for part, part_kept in batch_parts(schema, batch, kept):
        yield from _part_blocks(schema, encoding, part, part_kept, dtype)


def _part_blocks(
    schema: Schema, encoding: Encoding, batch: Batch, kept: Array, dtype: str
) -> Iterator[Block]:
    buffer = BlockBuffer(schema, dtype, batch.size)
    buffer.add(buffer.column_groups(batch), 0, kept)
    buffer.check_range(batch.origin)
    is_complete = bool((buffer.moments.present[encoding.sources] == buffer.size).all())
    step = encoding.window(buffer.size)
    for start in range(0, buffer.size, step):
        size = min(step, buffer.size - start)
        yield Block(0, size, buffer.values[:, start:], buffer.offsets, encoding, is_complete)
