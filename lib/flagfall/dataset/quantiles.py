"""Exact quantiles of a stored column, in a few passes and in memory that does not grow with the rows."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from flagfall.dataset.stored_blocks import SelectedRows
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Engine
from flagfall.kernels.arrays import Array, Doubles
from flagfall.store.chunked import BlockArray

BINS = 4096
HISTOGRAM_SECONDS_PER_ROW = 2e-8


class _Histogram(NamedTuple):
    """For each bin: how many values it holds, and the least and the greatest of them."""

    counts: Array
    lows: Doubles
    highs: Doubles

    def merge(self, other: "_Histogram") -> "_Histogram":
        lows = np.minimum(self.lows, other.lows)
        highs = np.maximum(self.highs, other.highs)
        return _Histogram(self.counts + other.counts, lows, highs)


@dataclass(frozen=True)
class Quantiles:
    """The quantiles of one stored `column` over some `rows`, from passes on `engine`."""

    rows: Subset
    column: int
    engine: Engine

    def boundary(self, share: float) -> float:
        """A limit that `share` of the values lie below, or fewer where equal values straddle that rank."""
        dataset = self.rows.dataset
        least = dataset.moments.low[self.column]
        greatest = dataset.moments.high[self.column]
        if not least < greatest:
            return -np.inf
        # Stored values are rounded, and may lie just outside the range that ingest measured.
        floor = least - self._rounding(least)
        value = self._quantile(share, floor, greatest + self._rounding(greatest))
        if value is None:
            return -np.inf
        # Halfway to the value before, so that rounding cannot part equal values.
        before = self._histogram(floor, value - self._rounding(value)).highs.max()
        return float(value + before) / 2

    def _quantile(self, share: float, low: float, high: float) -> float | None:
        """Narrow the range to the bin that holds the quantile's rank, until that bin holds one value."""
        histogram = self._histogram(low, high)
        if not histogram.counts.any():
            return None
        rank = ceil(share * (histogram.counts.sum() - 1))
        while True:
            index = int(np.searchsorted(histogram.counts.cumsum(), rank, side="right"))
            if histogram.lows[index] == histogram.highs[index]:
                return float(histogram.lows[index])
            rank -= histogram.counts[:index].sum()
            histogram = self._histogram(histogram.lows[index], histogram.highs[index])

    def _rounding(self, value: float) -> float:
        """How far apart two copies of `value` can be, since each chunk stores it less its own offset."""
        dataset = self.rows.dataset
        farthest = np.abs(value - dataset.offsets.of_column(self.column)).max()
        return float(2 * (np.finfo(dataset.manifest.dtype).eps * farthest + np.spacing(abs(value))))

    def _histogram(self, low: float, high: float) -> _Histogram:
        dataset = self.rows.dataset
        offsets = dataset.offsets.of_column(self.column)
        of_chunk = partial(_chunk_histogram, dataset.arrays.features, self.column, offsets, low, high)
        seconds = self.rows.size * HISTOGRAM_SECONDS_PER_ROW
        chunks = self.rows.chunks
        return self.engine.reduce(
            "split", of_chunk, _Histogram.merge, chunks, seconds, pinned=dataset.is_cached
        )


def _chunk_histogram(
    array: BlockArray, column: int, offsets: Doubles, low: float, high: float, selected: SelectedRows
) -> _Histogram:
    """Of one chunk's values from `low` to `high`."""
    stored = array.read(selected.chunk)
    values = stored[column, selected.rows(stored)].astype(float) + offsets[selected.chunk]
    values = values[(values >= low) & (values <= high)]
    bins = ((values - low) / (high - low or 1) * (BINS - 1)).astype(np.intp)
    histogram = _Histogram(np.bincount(bins, minlength=BINS), np.full(BINS, np.inf), np.full(BINS, -np.inf))
    np.minimum.at(histogram.lows, bins, values)
    np.maximum.at(histogram.highs, bins, values)
    return histogram
