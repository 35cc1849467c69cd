"""How well probabilities rank a class's rows above the others: a bounded summary, AUC and average precision.

The summary keeps the rows themselves while they are few, so that a small test set, in which one tie would
matter, is scored exactly. Beyond that it is a histogram over the log odds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.tasks.intervals import BUCKETS, ratio, replicates

MAX_KEPT_PROBABILITIES = 1 << 18
HISTOGRAM_BINS = 1 << 20  # that all classes share
FINE_BINS = (1 << 8, 1 << 16)  # the fewest and the most for one class
COARSE_BINS = (1 << 4, 1 << 9)  # the same, for one class in one bucket
MAX_LOG_ODDS = 1000  # stands for infinity: no float but 0 and 1 comes near it
HALF_RANGE = 4  # half of the bins lie within this distance of a class's prior log odds
PROBABILITIES_AT_ONCE = 1 << 17  # so that the steps of binning work within the CPU's cache


class Levels(NamedTuple):
    """One class against the rest: the weights at each distinct probability or bin, the highest first."""

    probabilities: Doubles
    negatives: Doubles
    positives: Doubles


class ScoredRows(NamedTuple):
    """Rows with the probabilities of the classes that are ranked. The last axis of each array is the row."""

    probabilities: Array  # (class, row)
    classes: Array  # the true class's index among those ranked. It lies outside them for any other class.
    weights: Doubles
    buckets: Array


class _Histograms(NamedTuple):
    """Weights by bin of the probability, from the lowest. The last axis is the negatives, then the positives."""

    fine: Doubles  # (class, bin, 2)
    coarse: Doubles  # (class, bucket, bin, 2), for the intervals


@dataclass(frozen=True)
class Ranking:
    """A mergeable summary of the probabilities of some classes, each against the rest."""

    prior_log_odds: Doubles  # of each class. Bins are finest there, since a weak model stays close to it.
    content: ScoredRows | _Histograms

    @classmethod
    def of(cls, rows: ScoredRows, priors: Doubles) -> Self:
        """The summary of `rows`, whose classes have these shares of the training rows."""
        prior_log_odds = np.where((priors > 0) & (priors < 1), _log_odds(priors), 0)
        return cls(prior_log_odds, rows)._bounded()

    def merge(self, other: Self) -> Self:
        """The summary of these rows and those of `other`."""
        if isinstance(self.content, ScoredRows) and isinstance(other.content, ScoredRows):
            joined = (np.concatenate(pair, -1) for pair in zip(self.content, other.content, strict=True))
            return replace(self, content=ScoredRows(*joined))._bounded()
        return replace(self, content=_Histograms(*map(np.add, self._histograms(), other._histograms())))

    def levels(self) -> Iterator[Levels]:
        """Yield each class's levels, leaving out those that have no weight."""
        for index in range(len(self.prior_log_odds)):
            if isinstance(self.content, ScoredRows):
                probabilities, weights = _distinct_levels(self.content, index)
            else:
                weights = self.content.fine[index]
                probabilities = _bin_centres(len(weights), self.prior_log_odds[index])
            highest_first = np.flatnonzero(weights[:, 0] + weights[:, 1])[::-1]
            yield Levels(probabilities[highest_first], *weights[highest_first].T)

    def metrics(self) -> dict[str, Doubles]:
        """The (replicate, class) arrays of `auc` and `average_precision`. They are NaN where undefined."""
        by_class = []
        for index, levels in enumerate(self.levels()):
            by_level = replicates(self._coarse_levels(index, levels))
            replicated = _auc_and_average_precision(by_level[..., 0], by_level[..., 1])
            replicated[:, 0] = _auc_and_average_precision(levels.negatives, levels.positives)
            by_class.append(replicated)
        auc, average_precision = np.stack(by_class, -1)
        return {"auc": auc, "average_precision": average_precision}

    def _coarse_levels(self, index: int, levels: Levels) -> Array:
        """One class's weights as a (bucket, level, 2) array, with few levels and the highest first."""
        rows = self.content
        if not isinstance(rows, ScoredRows):
            return rows.coarse[index, :, ::-1]
        # Only the positives' places among the negatives matter, so the levels are cut on both sides of them.
        of_positives = levels.probabilities[levels.positives > 0][::-1]
        cuts = of_positives[:: len(of_positives) // COARSE_BINS[1] + 1]
        edges = np.sort(np.r_[cuts, np.nextafter(cuts, np.inf)])
        bins = len(edges) - np.searchsorted(edges, rows.probabilities[index], "right")
        shape = (BUCKETS, len(edges) + 1, 2)
        cells = np.ravel_multi_index((rows.buckets, bins, rows.classes == index), shape)
        return np.bincount(cells, rows.weights, np.prod(shape)).reshape(shape)

    def _bounded(self) -> Self:
        if isinstance(self.content, ScoredRows) and self.content.probabilities.size > MAX_KEPT_PROBABILITIES:
            return replace(self, content=self._histograms())
        return self

    def _histograms(self) -> _Histograms:
        rows = self.content
        if not isinstance(rows, ScoredRows):
            return rows
        class_count, size = rows.probabilities.shape
        histograms = _empty_histograms(class_count)
        step = max(PROBABILITIES_AT_ONCE // size, 1)
        for start in range(0, class_count, step):
            _fill(histograms, rows, self.prior_log_odds, slice(start, start + step))
        return histograms


def summary_bytes(class_count: int) -> int:
    """The size of the histograms of so many classes."""
    fine_bins, coarse_bins = _bin_counts(class_count)
    return class_count * (fine_bins + BUCKETS * coarse_bins) * 2 * np.dtype(float).itemsize


def _bin_counts(class_count: int) -> tuple[int, int]:
    """A class's fine and coarse bins. Both are powers of two."""
    share = HISTOGRAM_BINS >> (class_count - 1).bit_length()
    return int(np.clip(share, *FINE_BINS)), int(np.clip(share // BUCKETS, *COARSE_BINS))


def _empty_histograms(class_count: int) -> _Histograms:
    fine_bins, coarse_bins = _bin_counts(class_count)
    return _Histograms(
        np.zeros((class_count, fine_bins, 2)), np.zeros((class_count, BUCKETS, coarse_bins, 2))
    )


def _fill(histograms: _Histograms, rows: ScoredRows, prior_log_odds: Doubles, which: slice) -> None:
    """Add the `rows` to the histograms of the classes in `which`."""
    fine = histograms.fine[which]
    coarse = histograms.coarse[which]
    class_count, fine_bins, _ = fine.shape
    coarse_bins = coarse.shape[2]
    bins = _bins(rows.probabilities[which], prior_log_odds[which, None], fine_bins)
    classes = np.arange(class_count)[:, None]
    is_positive = rows.classes == which.start + classes
    weights = np.tile(rows.weights, class_count)

    fine_cells = (classes * fine_bins + bins) * 2 + is_positive
    np.add.at(fine.reshape(-1), fine_cells.ravel(), weights)
    first_cells = (classes * BUCKETS + rows.buckets) * coarse_bins
    coarse_cells = (first_cells + bins // (fine_bins // coarse_bins)) * 2 + is_positive
    np.add.at(coarse.reshape(-1), coarse_cells.ravel(), weights)


def _log_odds(probabilities: Array) -> Doubles:
    """Finite for any input. NaN counts as the lowest."""
    doubles = np.array(probabilities, float, order="C")
    with np.errstate(divide="ignore", invalid="ignore"):
        log_odds = np.log(doubles / np.maximum(1 - doubles, 0))
    return np.minimum(np.fmax(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)


def _bins(probabilities: Array, prior_log_odds: Doubles, count: int) -> Array:
    """Bins widen with the distance from the prior, so that they reach every probability that a float holds."""
    distances = _log_odds(probabilities) - prior_log_odds
    positions = distances / (np.abs(distances) + HALF_RANGE)
    return ((positions + 1) * (count / 2)).astype(np.intp)


def _bin_centres(count: int, prior_log_odds: float) -> Doubles:
    """The probability in the middle of each of `_bins`."""
    positions = (np.arange(count) + 0.5) * (2 / count) - 1
    log_odds = prior_log_odds + HALF_RANGE * positions / (1 - np.abs(positions))
    return (1 + np.tanh(log_odds / 2)) / 2


def _distinct_levels(rows: ScoredRows, index: int) -> tuple[Doubles, Array]:
    """A class's distinct probabilities from the lowest, and a (level, 2) array of negative and positive weight."""
    probabilities, levels = np.unique(rows.probabilities[index], return_inverse=True)
    weights = np.bincount(2 * levels + (rows.classes == index), rows.weights, 2 * len(probabilities))
    return probabilities.astype(float), weights.reshape(-1, 2)


def _auc_and_average_precision(negatives: Doubles, positives: Doubles) -> Doubles:
    """From the weights at each level, along the last axis and the highest first. The rows of a level tie."""
    true_positives = positives.cumsum(-1)
    flagged = true_positives + negatives.cumsum(-1)
    all_positives = positives.sum(-1)
    ordered_pairs = (negatives * (true_positives - positives / 2)).sum(-1)
    precisions = true_positives / np.where(flagged > 0, flagged, 1)
    auc = ratio(ordered_pairs, all_positives * negatives.sum(-1))
    average_precision = ratio((positives * precisions).sum(-1), all_positives)
    return np.array([auc, average_precision]).clip(0, 1)
