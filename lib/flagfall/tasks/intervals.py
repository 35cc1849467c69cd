"""Confidence intervals for metrics, by a jackknife over a fixed number of buckets of rows.

Each row falls in one of `BUCKETS` at random, and the rows of a group fall together. Sums are kept for each
bucket. A metric is then computed on all rows, and again without each bucket: those are its replicates, and
their spread gives its standard error.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.tasks.scores import Intervals, Metrics

BUCKET_BITS = 5
BUCKETS = 1 << BUCKET_BITS
CONFIDENCE = 0.95
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing
ROUNDING = 1e-12  # a share with less variance is 0 or 1
MAX_LOG_RATIO = 50  # keeps the ends of an interval finite


def row_buckets(block: Block) -> Array:
    """Each row's bucket, as a byte."""
    rng = np.random.default_rng([block.index, block.size])
    buckets = rng.integers(BUCKETS, size=block.size, dtype=np.uint8)
    groups = block.groups()
    if groups is None:
        return buckets
    # The keys are mixed again, because the split has chosen the test rows by some of their bits.
    hashed = (groups.view(np.uint64) * GOLDEN_RATIO) >> np.uint64(64 - BUCKET_BITS)
    return np.where(groups < 0, buckets, hashed.astype(np.uint8))


def replicates(by_bucket: Doubles) -> Doubles:
    """From sums whose first axis is the bucket: their total, and then the total without each bucket."""
    total = by_bucket.sum(0, keepdims=True)
    return np.concatenate([total, total - by_bucket])


def ratio(numerator: Doubles, denominator: Doubles) -> Doubles:
    """The quotient, or NaN where `denominator` is 0."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def on_all_rows(replicated: dict[str, Doubles]) -> Metrics:
    """Each metric's value, from its replicates. None stands for NaN."""
    return {name: None if np.isnan(values[0]) else float(values[0]) for name, values in replicated.items()}


class RowWeights(NamedTuple):
    """How much the rows that were scored weigh, and how independent they are."""

    by_bucket: Doubles
    squares: float  # the sum of the squared weights
    weighted: bool
    grouped: bool

    @classmethod
    def of(cls, block: Block, buckets: Array) -> Self:
        """Of the rows of `block`, which have these `buckets`."""
        weights = block.row_weights()
        by_bucket = np.bincount(buckets, weights, BUCKETS).astype(float)
        squares = block.size if weights is None else np.square(weights).sum()
        return cls(by_bucket, float(squares), weights is not None, block.encoding.group_column is not None)

    def merge(self, other: "RowWeights") -> "RowWeights":
        """Of these rows and those of `other`."""
        return self._replace(by_bucket=self.by_bucket + other.by_bucket, squares=self.squares + other.squares)


@dataclass(frozen=True)
class Jackknife:
    """Turns a metric's replicates into its interval. Each method gives an empty list where there is none."""

    rows: RowWeights

    def for_share(self, values: Doubles, evidence: float = 1) -> list[float]:
        """Wilson's interval for a metric from 0 to 1, at the sample size that its standard error implies.

        Args:
            values: The metric's replicates.
            evidence: The share of the rows that it rests on, such as those of the rarer class. It sizes the
                interval of a perfect score, which has no standard error.
        """
        share = float(values[0].clip(0, 1))
        error = self._standard_error(values)
        if np.isnan(share + error):
            return []
        variance = share * (1 - share)
        size = (
            evidence * self.rows.by_bucket.sum() ** 2 / self.rows.squares
        )  # Kish's effective number of rows
        if variance > ROUNDING:
            # Replicates cannot show an outcome that no row had, so half a row's doubt is added.
            size = variance / (error**2 + (0.5 / size) ** 2)
        elif self.rows.grouped:
            size = min(size, self._used.sum())  # the groups are not counted, but each such bucket has one
        pull = self._critical_value() ** 2 / size
        centre = (share + pull / 2) / (1 + pull)
        half_width = np.sqrt(pull * variance + pull**2 / 4) / (1 + pull)
        return [float(np.clip(centre - half_width, 0, share)), float(np.clip(centre + half_width, share, 1))]

    def for_error(self, values: Doubles) -> list[float]:
        """The interval for a metric that cannot be negative, from its replicates' `values`.

        A few large losses make such a metric skewed, so that a sample which lacks them looks both better and
        more certain than it is. The interval is therefore taken on a log scale, and reaches further upwards.
        """
        value = float(values[0])
        error = self._standard_error(values)
        if not (value > 0 and error > 0):
            return []
        critical = self._critical_value()
        # The first term of the Cornish-Fisher expansion of a t statistic.
        reach = critical + max(self._skewness(values), 0) * (2 * critical**2 + 1) / 6
        log_ratios = np.array([-critical, reach]) * error / value
        return (value * np.exp(log_ratios.clip(max=MAX_LOG_RATIO))).tolist()

    @property
    def _used(self) -> Array:
        return self.rows.by_bucket > 0

    def _influences(self, values: Doubles) -> Doubles:
        """How much each bucket that has rows raises the metric."""
        left_out = values[1:][self._used]
        return left_out.mean() - left_out

    def _standard_error(self, values: Doubles) -> float:
        count = self._used.sum()
        if count < 2:
            return np.nan
        return float(np.sqrt((count - 1) / count * np.square(self._influences(values)).sum()))

    def _skewness(self, values: Doubles) -> float:
        influences = self._influences(values)
        return float(np.sum((influences / np.linalg.norm(influences)) ** 3))

    def _critical_value(self) -> float:
        from scipy.special import stdtrit  # slow to import

        return float(stdtrit(self._used.sum() - 1, (1 + CONFIDENCE) / 2))


def known(intervals: Intervals) -> Intervals:
    """The `intervals` that are not empty."""
    return {name: ends for name, ends in intervals.items() if ends}
