"""Column statistics that merge exactly."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles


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
