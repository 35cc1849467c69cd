"""What the network reads: numbers that are robustly scaled and softly clipped, ramps, and indicators.

A ramp rises from 0 to 1 between two neighbouring quantiles of a number. Together they are its piecewise linear
encoding, with which a network can follow a sharp bend in a few steps of training.
"""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.models.auto.columns import MAX_PLAIN_LEVELS

SOFT_LIMIT = 3  # no scaled number goes beyond this many interquartile ranges
MAX_RAMPS = 256  # of all columns together
MIN_RAMPS = 3  # for a column
MAX_ROWS_MEASURED = 5000


class NetworkInputs(NamedTuple):
    """Each `..._columns` holds indices of the model's columns, and the arrays after it have an entry for each."""

    scaled_columns: Array
    medians: Floats
    spreads: Floats
    ramp_columns: Array
    ramp_starts: Floats
    ramp_widths: Floats
    ramp_means: Floats
    indicator_columns: Array
    indicator_codes: Floats
    missing_columns: Array

    @classmethod
    def of(cls, columns: Floats, levels: Array, ramps_per_column: int) -> Self:
        """Measure the training rows.

        Args:
            columns: Their (column, row) array.
            levels: `Numbers.levels`, for the columns before the encodings.
            ramps_per_column: The most that a number gets. An encoding gets none.
        """
        categories = np.flatnonzero(levels)
        indicators = [
            (column, code) for column in categories for code in range(min(levels[column], MAX_PLAIN_LEVELS))
        ]
        indicator_columns, indicator_codes = np.array(indicators, int).reshape(-1, 2).T

        is_missing = np.isnan(columns)
        varies = np.fmax.reduce(columns, axis=1) > np.fmin.reduce(columns, axis=1)
        varies[categories] = False
        scaled_columns = np.flatnonzero(varies)
        known = [_spaced(columns[column, ~is_missing[column]]) for column in scaled_columns]
        medians, spreads = np.array([_centre_and_spread(values) for values in known], "f4").reshape(-1, 2).T

        numbers = scaled_columns[scaled_columns < len(levels)]
        count = min(ramps_per_column, MAX_RAMPS // max(len(numbers), 1))
        ramps = [
            (column, *ramp)
            for column, values in zip(numbers, known, strict=False)
            for ramp in _ramps(values, count)
        ]
        ramp_columns, starts, widths, means = np.array(ramps, "f4").reshape(-1, 4).T
        return cls(
            scaled_columns,
            medians,
            spreads,
            ramp_columns.astype(int),
            starts,
            widths,
            means,
            indicator_columns,
            indicator_codes.astype("f4"),
            missing_columns=np.flatnonzero(is_missing.any(1)),
        )

    @property
    def width(self) -> int:
        """The number of inputs."""
        kinds = (self.scaled_columns, self.ramp_columns, self.indicator_columns, self.missing_columns)
        return sum(map(len, kinds))

    @property
    def ramps(self) -> slice:
        """Which inputs are ramps."""
        return slice(len(self.scaled_columns), len(self.scaled_columns) + len(self.ramp_columns))

    def read(self, columns: Floats) -> Floats:
        """The (row, input) array for a (column, row) array. A missing number counts as a typical one."""
        rows = columns.T
        with np.errstate(over="ignore"):
            scaled = ((rows[:, self.scaled_columns] - self.medians) / self.spreads).clip(-1e9, 1e9)
            ramps = ((rows[:, self.ramp_columns] - self.ramp_starts) / self.ramp_widths).clip(0, 1)
        scaled /= np.sqrt(1 + (scaled / SOFT_LIMIT) ** 2)
        indicators = rows[:, self.indicator_columns] == self.indicator_codes
        is_missing = np.isnan(rows[:, self.missing_columns])
        inputs = np.empty((len(rows), self.width), np.float32)
        np.concatenate([scaled, ramps - self.ramp_means, indicators, is_missing], axis=1, out=inputs)
        inputs[np.isnan(inputs)] = 0
        return inputs


def _spaced(values: Floats) -> Floats:
    """Evenly spaced order statistics of `values`, with the least and the greatest."""
    ranks = np.linspace(0, len(values) - 1, min(len(values), MAX_ROWS_MEASURED))
    return np.sort(values)[ranks.round().astype(int)]


def _centre_and_spread(ordered: Floats) -> tuple[float, float]:
    """The median and the interquartile range. A column that is mostly one value is scaled by its range."""
    lower, median, upper = ordered[np.arange(1, 4) * len(ordered) // 4]
    return median, (upper - lower) or (ordered[-1] - ordered[0])


def _ramps(ordered: Floats, count: int) -> list[tuple[float, float, float]]:
    """The start, the width and the mean of at most `count` ramps."""
    edges = np.unique(ordered[np.linspace(0, len(ordered) - 1, count + 1).astype(int)])
    if len(edges) <= MIN_RAMPS:
        return []
    widths = np.diff(edges)
    means = ((ordered[:, None] - edges[:-1]) / widths).clip(0, 1).mean(0)
    return list(zip(edges[:-1], widths, means, strict=True))
