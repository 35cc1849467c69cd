"""Filter, measure and pack the values of a column. `kept` is a boolean mask of the rows that pass the filter."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.moments import COUNT, HIGH, LOW, SQUARES, TOTAL, Moments, new_sums
from flagfall.kernels.jit import inlined, kernel

_MEDIAN_SAMPLE = 63
_MAX_INT64 = 2**63 - 1


@kernel
def keep_between(values: Doubles, low: float, high: float, kept: Array) -> None:
    """Clear `kept` for the `values` that are NaN, below `low` or above `high`."""
    for i in range(len(values)):
        kept[i] &= (low <= values[i]) & (values[i] <= high)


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


@kernel
def error_sums(truth: Array, predictions: Doubles, offset: float, mean: float) -> tuple[float, ...]:
    """Sum a regression's errors, and those of a baseline that always predicts the mean.

    Args:
        truth: The stored targets. Entries beyond the last prediction are ignored.
        predictions: One for each row, in the target's own units.
        offset: What to add to `truth` to get those units.
        mean: The baseline's prediction.

    Returns:
        The sums of the model's squared and absolute errors, then of the baseline's squared, absolute and
        signed errors.
    """
    squared = 0.0
    absolute = 0.0
    baseline_squared = 0.0
    baseline_absolute = 0.0
    baseline_signed = 0.0
    for i in range(len(predictions)):
        error = truth[i] + offset - predictions[i]
        baseline_error = truth[i] + (offset - mean)
        squared += error * error
        absolute += abs(error)
        baseline_squared += baseline_error * baseline_error
        baseline_absolute += abs(baseline_error)
        baseline_signed += baseline_error
    return squared, absolute, baseline_squared, baseline_absolute, baseline_signed
