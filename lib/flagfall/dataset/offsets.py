"""What is subtracted from each block's stored columns, so that float32 keeps their detail."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.schema.features import Schema
from flagfall.store import chunked


@dataclass(frozen=True)
class Offsets:
    """A (block, stored column) table. Pixels and words have no offset and are left out: they make it very wide."""

    width: int  # the number of stored columns
    columns: Array  # those that have offsets
    values: Doubles  # by block, and by index in `columns`

    @classmethod
    def read(cls, path: Path, schema: Schema) -> Self:
        """The offsets of `schema`'s stored columns, from the Zarr array at `path`."""
        columns = columns_with_offsets(schema)
        values = read_only(chunked.read_columns(path, columns))
        return cls(schema.stored_width, columns, values)

    def write(self, path: Path) -> None:
        """Store the table as a Zarr array at `path`."""
        chunked.write_columns(path, self.width, self.columns, self.values, ["block", "feature"])

    def for_blocks(self, blocks: slice | Array) -> "Offsets":
        """A table of only these `blocks`, which is small enough to send with a task."""
        return Offsets(self.width, self.columns, self.values[blocks])

    def of_block(self, block: int) -> Doubles:
        """The offset of every stored column in one `block`."""
        if len(self.columns) == self.width:
            return self.values[block]
        offsets = np.zeros(self.width)
        offsets[self.columns] = self.values[block]
        return offsets

    def of_column(self, column: int) -> Doubles:
        """The offset of one stored `column` in every block."""
        matches = np.flatnonzero(self.columns == column)
        if not len(matches):
            return np.zeros(len(self.values))
        return self.values[:, matches[0]]


def columns_with_offsets(schema: Schema) -> Array:
    """The indices of `schema`'s stored columns that are neither pixels nor words."""
    slots = [slot for feature, slot in schema.slots() if not feature.shape and feature.kind != "text"]
    return np.array([column for slot in slots for column in range(slot.start, slot.stop)], np.intp)
