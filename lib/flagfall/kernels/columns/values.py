"""Screen, measure and pack the values of a column."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.jit import kernel

OFFSET_SAMPLE = 63
LARGEST_INTEGER = 2**63 - 1


@kernel
def keep_between(values: Doubles, low: float, high: float, kept: Array) -> None:
    """Clear the rows of `kept` outside the closed range. NaN is outside any."""
    for i in range(len(values)):
        kept[i] &= (low <= values[i]) & (values[i] <= high)


@kernel
def typical_value(values: Doubles, kept: Array) -> float:
    """A middle one of the first kept values, or NaN. Unlike a mean, a wild value cannot move it."""
    found, count = np.empty(OFFSET_SAMPLE), 0
    for i in range(len(values)):
        if kept[i] and abs(values[i]) < np.inf:
            slot = count
            while slot and found[slot - 1] > values[i]:
                found[slot] = found[slot - 1]
                slot -= 1
            found[slot] = values[i]
            count += 1
            if count == OFFSET_SAMPLE:
                break
    return found[count // 2] if count else np.nan


@kernel
def add_to_sums(values: Doubles, kept: Array, offset: float, sums: Doubles) -> None:
    present = total = squares = 0.0
    # Floats are ordered through their bits, because only integer minima vectorise safely around NaN.
    bits, flip = values.view(np.int64), LARGEST_INTEGER
    low, high = flip, -flip
    for i in range(len(values)):
        counts = kept[i] & (abs(values[i]) < np.inf)
        gap = values[i] - offset if counts else 0.0
        present += 1.0 if counts else 0.0
        total += gap
        squares += gap * gap
        rank = bits[i] ^ ((bits[i] >> 63) & flip)
        low = min(low, rank if counts else flip)
        high = max(high, rank if counts else -flip)
    if present:
        extremes = np.empty(2, np.int64)
        extremes[0], extremes[1] = low ^ ((low >> 63) & flip), high ^ ((high >> 63) & flip)
        lowest, highest = extremes.view(np.float64)
        sums[0] += present
        sums[1] += total
        sums[2] += squares
        sums[3] = min(sums[3], lowest)
        sums[4] = max(sums[4], highest)


@kernel
def pack(values: Doubles, kept: Array, offset: float, target: Array) -> None:
    """Copy the kept values, less `offset`, to the start of `target`. Infinity becomes NaN."""
    slot = np.uint64(0)
    for i in range(len(values)):
        target[slot] = values[i] - offset
        slot += np.uint64(kept[i])
    for i in range(np.int64(slot)):
        target[i] = target[i] if abs(target[i]) < np.inf else np.float32(np.nan)


@kernel
def error_sums(truth: Array, predictions: Doubles, offset: float, mean: float) -> tuple[float, ...]:
    """Of `truth + offset`: the squared and absolute errors, the same about `mean`, and the gaps from it."""
    squares = sizes = mean_squares = mean_sizes = gaps = 0.0
    for i in range(len(predictions)):
        error, gap = truth[i] + offset - predictions[i], truth[i] + (offset - mean)
        squares += error * error
        sizes += abs(error)
        mean_squares += gap * gap
        mean_sizes += abs(gap)
        gaps += gap
    return squares, sizes, mean_squares, mean_sizes, gaps


def row_moments(rows: Array) -> Moments:
    """Of a (row, column) array."""
    offsets, sums = np.full(rows.shape[1], np.nan), new_sums(rows.shape[1])
    add_rows_to_sums(read_only(rows), offsets, sums)
    return Moments.from_sums(sums, np.nan_to_num(offsets))


@kernel
def add_rows_to_sums(rows: Array, offsets: Doubles, sums: Doubles) -> None:
    """An offset of NaN becomes the column's first value."""
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            value = np.float64(rows[i, column])
            if abs(value) < np.inf:
                if offsets[column] != offsets[column]:
                    offsets[column] = value
                gap = value - offsets[column]
                sums[column, 0] += 1
                sums[column, 1] += gap
                sums[column, 2] += gap * gap
                sums[column, 3] = value if value < sums[column, 3] else sums[column, 3]
                sums[column, 4] = value if value > sums[column, 4] else sums[column, 4]
