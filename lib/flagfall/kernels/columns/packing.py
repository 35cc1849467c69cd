"""Pack the kept rows of columns into a block. `kept` is a boolean mask of the rows that pass the filter."""

from collections.abc import Sequence

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.columns.running_sums import add_to_sums
from flagfall.kernels.jit import kernel

_MEDIAN_SAMPLE = 63
_COLUMNS_PER_CALL = 32  # each call gives up Python's lock and waits to get it back


def append_rows(
    columns: Sequence[Array] | Array,
    start: int,
    kept: Array,
    offsets: Doubles,
    sums: Doubles,
    block: Array,
    filled: int,
) -> None:
    """Append the kept rows of `columns` to `block`, less each column's offset, and add them to `sums`.

    Args:
        columns: Contiguous, read-only arrays, either all float32 or all float64.
        start: The first row to read.
        kept: A flag for each row to read, from `start` on.
        offsets: One for each column. A NaN is replaced in place by a typical value of these rows.
        sums: For each column, the running sums that `new_sums` describes. Updated in place.
        block: The (column, row) array to write to. Infinity is written as NaN.
        filled: How many rows `block` already holds.
    """
    keeps_all = bool(kept.all())
    for first in range(0, len(columns), _COLUMNS_PER_CALL):
        part = slice(first, first + _COLUMNS_PER_CALL)
        # Numba compiles a kernel for each length of tuple, so a short one is padded.
        padded = list(columns[part])
        padded += [padded[0]] * (_COLUMNS_PER_CALL - len(padded))
        _append_columns(tuple(padded), start, kept, keeps_all, offsets[part], sums[part], block[part], filled)


@kernel
def _append_columns(
    columns: tuple[Array, ...],
    start: int,
    kept: Array,
    keeps_all: bool,
    offsets: Doubles,
    sums: Doubles,
    block: Array,
    filled: int,
) -> None:
    """`append_rows` for as many of `columns` as `block` has."""
    values = np.empty(len(kept))
    for column in range(len(block)):
        # A float32 column is widened a block at a time, which stays in the processor's cache.
        source = columns[column][start:]
        for i in range(len(values)):
            values[i] = source[i]
        if offsets[column] != offsets[column]:  # only NaN differs from itself
            offsets[column] = typical_value(values, kept)
        add_to_sums(values, kept, offsets[column], sums[column])
        if keeps_all:
            _copy_less_offset(values, offsets[column], block[column, filled:])
        else:
            pack(values, kept, offsets[column], block[column, filled:])


@kernel
def pack(values: Doubles, kept: Array, offset: float, target: Array) -> None:
    """Copy the `values` that are `kept`, less `offset`, to the start of `target`. Infinity becomes NaN.

    `target` needs room for all the values, since the entry after the last kept one may be overwritten.
    """
    count = np.uint64(0)
    for i in range(len(values)):
        # Branch-free: every value is written, and the next overwrites one that is not kept.
        target[count] = values[i] - offset
        count += np.uint64(kept[i])
    for i in range(np.int64(count)):
        target[i] = target[i] if abs(target[i]) < np.inf else np.float32(np.nan)


@kernel
def _copy_less_offset(values: Doubles, offset: float, target: Array) -> None:
    """What `pack` does when every row is kept, in a loop that vectorises."""
    for i in range(len(values)):
        target[i] = values[i] - offset if abs(values[i]) < np.inf else np.nan


@kernel
def typical_value(values: Doubles, kept: Array) -> float:
    """Return the median of the first few finite `values` that are `kept`, or NaN if there is none.

    It serves as a column's offset. Unlike a mean, it cannot be moved by an outlier.
    """
    ordered = np.empty(_MEDIAN_SAMPLE)
    count = 0
    for i in range(len(values)):
        if kept[i] and abs(values[i]) < np.inf:
            # Insertion sort.
            slot = count
            while slot and ordered[slot - 1] > values[i]:
                ordered[slot] = ordered[slot - 1]
                slot -= 1
            ordered[slot] = values[i]
            count += 1
            if count == _MEDIAN_SAMPLE:
                break
    return ordered[count // 2] if count else np.nan
