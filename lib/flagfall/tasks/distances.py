"""Score a model that stands in for each row by a point: its cluster's centre, or its reconstruction."""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles


class DistanceSums(NamedTuple):
    """Sums of squared distances, in scaled units."""

    rows: int
    error: float  # to each row's own point
    squared_deviations: float  # to a fixed origin near the rows
    deviations: Doubles  # from that origin, for each column

    @classmethod
    def of(cls, rows: Array, points: Array, origin: Array) -> "DistanceSums":
        """Sum a block.

        Args:
            rows: The encoded rows, as a (row, column) array.
            points: What the model takes each row for, in the same shape.
            origin: A point near the rows that is the same for every block. It keeps the sums accurate.
        """
        deviations = rows - origin.astype(float)
        error = np.square(rows - points).sum(dtype=float)
        return cls(len(rows), float(error), float(np.square(deviations).sum()), deviations.sum(0))

    def merge(self, other: "DistanceSums") -> "DistanceSums":
        """The sums over these rows and those of `other`."""
        return DistanceSums(
            self.rows + other.rows,
            self.error + other.error,
            self.squared_deviations + other.squared_deviations,
            self.deviations + other.deviations,
        )

    @property
    def baseline_error(self) -> float:
        """The error if every row were taken for the mean of all rows."""
        return max(self.squared_deviations - float(np.square(self.deviations).sum()) / self.rows, 0.0)
