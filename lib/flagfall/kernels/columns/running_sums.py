"""Add the values of columns to the running sums from which their `Moments` come."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.moments import COUNT, HIGH, LOW, SQUARES, TOTAL, Moments, new_sums
from flagfall.kernels.jit import inlined, kernel

_MAX_INT64 = 2**63 - 1


@kernel
def add_to_sums(values: Doubles, kept: Array, offset: float, sums: Doubles) -> None:
    """Add the finite `values` that are `kept` to one column's running `sums`, which are taken about `offset`."""
    count = 0.0
    total = 0.0
    squares = 0.0
    # Floats are ordered through their bits, because only integer minima vectorise safely around NaN.
    bits = values.view(np.int64)
    low_key = _MAX_INT64
    high_key = -_MAX_INT64
    for i in range(len(values)):
        # Branch-free: a value that is left out contributes the neutral element.
        is_included = kept[i] & (abs(values[i]) < np.inf)
        gap = values[i] - offset if is_included else 0.0
        count += 1.0 if is_included else 0.0
        total += gap
        squares += gap * gap
        key = _flip_if_negative(bits[i])
        low_key = min(low_key, key if is_included else _MAX_INT64)
        high_key = max(high_key, key if is_included else -_MAX_INT64)
    if count:
        extreme_bits = np.empty(2, np.int64)
        extreme_bits[0] = _flip_if_negative(low_key)
        extreme_bits[1] = _flip_if_negative(high_key)
        low, high = extreme_bits.view(np.float64)
        sums[COUNT] += count
        sums[TOTAL] += total
        sums[SQUARES] += squares
        sums[LOW] = min(sums[LOW], low)
        sums[HIGH] = max(sums[HIGH], high)


@inlined
def _flip_if_negative(bits: int) -> int:
    """Turn a float64's bits into an integer that sorts as the float does, or that integer back into the bits."""
    return bits ^ ((bits >> 63) & _MAX_INT64)


@kernel
def add_rows_to_sums(rows: Array, offsets: Doubles, sums: Doubles) -> None:
    """Add the finite values of `rows`, a (row, column) array, to the running `sums` of all its columns.

    The sums are taken about `offsets`. An offset of NaN is replaced by the column's first finite value.
    """
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            value = np.float64(rows[i, column])
            if abs(value) < np.inf:
                if offsets[column] != offsets[column]:  # only NaN differs from itself
                    offsets[column] = value
                gap = value - offsets[column]
                sums[column, COUNT] += 1
                sums[column, TOTAL] += gap
                sums[column, SQUARES] += gap * gap
                sums[column, LOW] = value if value < sums[column, LOW] else sums[column, LOW]
                sums[column, HIGH] = value if value > sums[column, HIGH] else sums[column, HIGH]


def row_moments(rows: Array) -> Moments:
    """Return the moments of each column of `rows`, a (row, column) array."""
    width = rows.shape[1]
    offsets = np.full(width, np.nan)
    sums = new_sums(width)
    add_rows_to_sums(read_only(rows), offsets, sums)
    return Moments.from_sums(sums, np.nan_to_num(offsets))
