"""Column statistics that merge exactly, and the packing of kept values into a block."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.jit import kernel

OFFSET_SAMPLE = 63
LARGEST_INTEGER = 2**63 - 1


class Moments(NamedTuple):
    """One entry for each column, over its finite values. `squares` is the sum of squared deviations."""

    present: Doubles
    mean: Doubles
    squares: Doubles
    low: Doubles
    high: Doubles

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls.from_sums(new_sums(width), np.zeros(width))

    @classmethod
    def from_sums(cls, sums: Doubles, offsets: Doubles) -> Self:
        present, total, squares, low, high = sums.T
        drift = total / np.maximum(present, 1)
        return cls(present, offsets + drift, np.maximum(squares - total * drift, 0), low, high)

    def merge(self, other: Self) -> "Moments":
        present = self.present + other.present
        share = other.present / np.maximum(present, 1)
        gap = other.mean - self.mean
        return Moments(
            present,
            np.where(self.present > 0, self.mean + gap * share, other.mean),
            self.squares + other.squares + gap * share * gap * self.present,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def variance(self, ddof: int = 1) -> Doubles:
        return np.where(self.high > self.low, self.squares / np.maximum(self.present - ddof, 1), 0)


def new_sums(width: int) -> Doubles:
    """For each column: count, sum and sum of squares about an offset, lowest and highest."""
    return np.tile([0, 0, 0, np.inf, -np.inf], (width, 1))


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


def row_moments(rows: Array) -> Moments:
    """Of a (row, column) array."""
    offsets, sums = np.zeros(rows.shape[1]), np.ascontiguousarray(new_sums(rows.shape[1]).T)
    _add_rows(read_only(rows), offsets, sums)
    return Moments.from_sums(sums.T, offsets)


@kernel
def _add_rows(rows: Array, offsets: Doubles, sums: Doubles) -> None:
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            value = np.float64(rows[i, column])
            if abs(value) < np.inf:
                if sums[0, column] == 0:
                    offsets[column] = value
                gap = value - offsets[column]
                sums[0, column] += 1
                sums[1, column] += gap
                sums[2, column] += gap * gap
                sums[3, column] = value if value < sums[3, column] else sums[3, column]
                sums[4, column] = value if value > sums[4, column] else sums[4, column]
