"""Measure and store many columns in one call, so that a wide table costs few trips through Python."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.values import add_to_sums, pack, typical_value
from flagfall.kernels.jit import kernel


@kernel
def append_rows(
    columns: Array, start: int, kept: Array, offsets: Doubles, sums: Doubles, block: Array, filled: int
) -> None:
    """Append the kept rows of `columns` to `block`, less each column's offset, and add them to `sums`.

    Args:
        columns: A (column, row) array of float32 or float64.
        start: The first row to read.
        kept: A flag for each row to read, from `start` on.
        offsets: One for each column. A NaN is replaced in place by a typical value of these rows.
        sums: For each column, the running sums that `new_sums` describes. Updated in place.
        block: The (column, row) array to write to. Infinity is written as NaN.
        filled: How many rows `block` already holds.
    """
    keeps_all = kept.all()
    for column in range(len(columns)):
        # A float32 column is widened a block at a time, which stays in the processor's cache.
        values = np.asarray(columns[column, start : start + len(kept)], np.float64)
        if np.isnan(offsets[column]):
            offsets[column] = typical_value(values, kept)
        add_to_sums(values, kept, offsets[column], sums[column])
        if keeps_all:
            _copy_less_offset(values, offsets[column], block[column, filled:])
        else:
            pack(values, kept, offsets[column], block[column, filled:])


@kernel
def _copy_less_offset(values: Doubles, offset: float, target: Array) -> None:
    """What `pack` does when every row is kept, in a loop that vectorises."""
    for i in range(len(values)):
        target[i] = values[i] - offset if abs(values[i]) < np.inf else np.nan
