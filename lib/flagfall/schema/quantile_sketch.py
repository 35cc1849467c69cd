"""The distribution of a column of numbers: exact counts while it has few values, and quantiles after."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles

BATCH_QUANTILES, MERGED_QUANTILES = 1024, 8192


class QuantileSketch(NamedTuple):
    values: Doubles  # ascending
    counts: Doubles
    exact: bool

    @classmethod
    def of(cls, ordered: Doubles, most: int) -> Self:
        """From ascending values."""
        changes = ordered[1:] != ordered[:-1]
        distinct = np.count_nonzero(changes) + 1
        if distinct > most:
            places = (np.arange(BATCH_QUANTILES) + 0.5) * len(ordered) / BATCH_QUANTILES
            sketch = cls(
                ordered[places.astype(int)], np.full(BATCH_QUANTILES, len(ordered) / BATCH_QUANTILES), False
            )
        else:
            ends = np.append(np.flatnonzero(changes), len(ordered) - 1)
            sketch = cls(ordered[ends], np.diff(ends, prepend=-1).astype(float), True)
        return sketch

    @classmethod
    def merged(cls, tallies: Sequence["QuantileSketch"], most: int) -> Self:
        values = np.concatenate([each.values for each in tallies])
        order = np.argsort(values, kind="stable")
        values, counts = values[order], np.concatenate([each.counts for each in tallies])[order]
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        whole = cls(values[starts], np.add.reduceat(counts, starts), all(each.exact for each in tallies))
        if len(starts) <= most:
            return whole
        shares = (np.arange(MERGED_QUANTILES) + 0.5) / MERGED_QUANTILES
        return cls(whole.quantiles(shares), np.full(MERGED_QUANTILES, counts.sum() / MERGED_QUANTILES), False)

    def quantiles(self, shares: Doubles | list[float]) -> Doubles:
        """Between two values, as NumPy interpolates."""
        ends = np.cumsum(self.counts)
        ranks = np.asarray(shares) * (ends[-1] - 1)
        below, above = (
            self.values[np.searchsorted(ends, rank, side="right").clip(max=len(ends) - 1)]
            for rank in (np.floor(ranks), np.ceil(ranks))
        )
        return below + (above - below) * (ranks % 1)
