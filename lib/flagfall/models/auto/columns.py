"""The columns that the trees and the network read: the stored numbers, and then the encodings of some keys.

A key is one category, one column of whole numbers that are codes, or a combination of those. Its encoding is how
common the row's level is, and the target's mean for that level.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.row_keys import hash_rows
from flagfall.models.encoders.level_sums import LevelTable
from flagfall.schema.features import Schema

Key = tuple[int, ...]  # its stored columns, ascending
MAX_PLAIN_LEVELS = 32  # a category with no more needs no encoding: trees split its levels into two sets


class Numbers(NamedTuple):
    """The stored columns that are read as numbers: all inputs but hashes. A category is its code."""

    sources: Array  # the stored columns
    centres: Doubles  # subtracted, so that float32 keeps their detail
    levels: Array  # of each category, and 0 for any other column

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """Those of `schema`, which has its statistics."""
        sources: list[int] = []
        centres: list[float] = []
        levels: list[int] = []
        for feature, slot in list(schema.slots())[: len(schema.inputs)]:
            if feature.hashed:
                continue
            sources += range(slot.start, slot.stop)
            means = [mean for mean, _ in feature.parts.values()]
            centres += means or [feature.mean or 0] * feature.stored_width
            levels += [len(feature.categories)] * feature.stored_width
        return cls(np.array(sources, int), np.array(centres, float), np.array(levels, int))

    def read(self, block: Block) -> Floats:
        """The (column, row) array for `block`. An unseen category comes after the rarest one."""
        columns = np.empty((len(self.sources), block.size), np.float32)
        shifts = block.offsets[self.sources] - self.centres
        for column, source, shift, levels in zip(columns, self.sources, shifts, self.levels, strict=True):
            np.add(block.values[source, : block.size], shift, out=column, casting="same_kind")
            if levels:
                column[column < 0] = levels
        return columns

    @property
    def plain_categories(self) -> list[int]:
        """The indices of the categories that have no encoding, and more than two levels."""
        return np.flatnonzero((self.levels > 2) & (self.levels <= MAX_PLAIN_LEVELS)).tolist()

    def without_codes(self, columns: Floats) -> Floats:
        """Blank the codes of encoded categories in a model's `columns`, in place, so that no tree splits on them.

        Codes follow how common a level was in all training rows, and so mean something else in new ones.
        """
        columns[np.flatnonzero(self.levels > MAX_PLAIN_LEVELS)] = 0
        return columns


def read_key(block: Block, key: Key) -> Array:
    """Each row's level of `key` in `block`, as an int64 hash."""
    columns = np.array(key)
    rounding_shifts = block.offsets[columns] + 0.5
    rows = np.arange(block.size, dtype=np.uint32)
    return hash_rows(read_only(block.values), rows, columns, rounding_shifts, np.ones(len(key)))


def joined(numbers: Floats, encodings: Sequence[Array]) -> Floats:
    """All of a model's columns, from its `numbers` and the `encodings` of each key."""
    return np.vstack([numbers, *encodings], dtype=np.float32)


@dataclass(frozen=True)
class Columns:
    """How new rows become the model's columns. There is one of `tables` for each of `keys`."""

    numbers: Numbers
    keys: list[Key]
    tables: list[LevelTable]

    def read(self, block: Block) -> Floats:
        """The (column, row) array for `block`."""
        pairs = zip(self.keys, self.tables, strict=True)
        return joined(self.numbers.read(block), [table.encode(read_key(block, key)) for key, table in pairs])

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.numbers.sources) + sum(len(table.encodings) for table in self.tables)
