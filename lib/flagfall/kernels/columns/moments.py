"""Column statistics that merge exactly."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles

# The fields of one column's running sums. The total and the squares are of the values less an offset.
COUNT, TOTAL, SQUARES, LOW, HIGH = range(5)


class Moments(NamedTuple):
    """Statistics of each column's finite values. Every field has one entry for each column."""

    present: Doubles  # the number of values
    mean: Doubles
    squares: Doubles  # the sum of squared deviations from the mean
    low: Doubles  # the minimum, or infinity if there is no value
    high: Doubles  # the maximum, or minus infinity

    @classmethod
    def empty(cls, width: int) -> Self:
        """Return the moments of `width` columns that have no values."""
        return cls.from_sums(new_sums(width), np.zeros(width))

    @classmethod
    def from_sums(cls, sums: Doubles, offsets: Doubles) -> Self:
        """Return the moments of running `sums`, laid out as by `new_sums` and taken about `offsets`."""
        present, total, squares, low, high = sums.T
        mean_from_offset = total / np.maximum(present, 1)
        squares_about_mean = np.maximum(squares - total * mean_from_offset, 0)
        return cls(present, offsets + mean_from_offset, squares_about_mean, low, high)

    def merge(self, other: Self) -> "Moments":
        """Return the moments of these rows and those of `other` together, by Chan's pairwise update."""
        present = self.present + other.present
        other_share = other.present / np.maximum(present, 1)
        gap = other.mean - self.mean
        return Moments(
            present=present,
            mean=np.where(self.present > 0, self.mean + gap * other_share, other.mean),
            squares=self.squares + other.squares + gap * other_share * gap * self.present,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
        )

    def variance(self, ddof: int = 1) -> Doubles:
        """Return each column's variance, dividing by the count less `ddof`. A constant column's is exactly 0."""
        varies = self.high > self.low
        return np.where(varies, self.squares / np.maximum(self.present - ddof, 1), 0)


def new_sums(width: int) -> Doubles:
    """Return empty running sums for `width` columns, as a (column, field) array with the fields named above."""
    return np.tile([0, 0, 0, np.inf, -np.inf], (width, 1))
