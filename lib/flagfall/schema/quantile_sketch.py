"""The distribution of a column of numbers: exact counts while it has few values, and quantiles after."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles

BATCH_QUANTILES = 1024
MERGED_QUANTILES = 8192


class QuantileSketch(NamedTuple):
    """Weighted values that stand for a column."""

    values: Doubles  # ascending
    counts: Doubles  # how many rows each value stands for
    exact: bool  # `values` are all the distinct ones, and not evenly spaced quantiles

    @classmethod
    def of(cls, ordered: Doubles, max_distinct: int) -> Self:
        """A sketch of the ascending values `ordered`, which is exact up to `max_distinct` distinct ones."""
        size = len(ordered)
        changes = ordered[1:] != ordered[:-1]
        distinct = np.count_nonzero(changes) + 1
        if distinct > max_distinct:
            ranks = (np.arange(BATCH_QUANTILES) + 0.5) * size / BATCH_QUANTILES
            counts = np.full(BATCH_QUANTILES, size / BATCH_QUANTILES)
            return cls(ordered[ranks.astype(int)], counts, exact=False)
        run_ends = np.append(np.flatnonzero(changes), size - 1)
        run_lengths = np.diff(run_ends, prepend=-1)
        return cls(ordered[run_ends], run_lengths.astype(float), exact=True)

    @classmethod
    def merged(cls, sketches: Sequence["QuantileSketch"], max_distinct: int) -> Self:
        """One sketch for all of `sketches`. With over `max_distinct` values, it is thinned to quantiles."""
        values = np.concatenate([sketch.values for sketch in sketches])
        counts = np.concatenate([sketch.counts for sketch in sketches])
        order = np.argsort(values, kind="stable")
        values = values[order]
        counts = counts[order]

        run_starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        exact = all(sketch.exact for sketch in sketches)
        union = cls(values[run_starts], np.add.reduceat(counts, run_starts), exact)
        if len(union.values) <= max_distinct:
            return union
        shares = (np.arange(MERGED_QUANTILES) + 0.5) / MERGED_QUANTILES
        even_counts = np.full(MERGED_QUANTILES, counts.sum() / MERGED_QUANTILES)
        return cls(union.quantiles(shares), even_counts, exact=False)

    def quantiles(self, shares: Doubles | list[float]) -> Doubles:
        """The quantile for each of `shares`, from 0 to 1, interpolated as NumPy does by default."""
        ends = np.cumsum(self.counts)

        def value_at(ranks: Doubles) -> Doubles:
            return self.values[np.searchsorted(ends, ranks, side="right").clip(max=len(ends) - 1)]

        ranks = np.asarray(shares) * (ends[-1] - 1)
        below = value_at(np.floor(ranks))
        above = value_at(np.ceil(ranks))
        return below + (above - below) * (ranks % 1)
