"""Choose the probability from which the second of two classes is predicted."""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.supervised import ThresholdMetric

USUAL_THRESHOLD = 0.5
TIE_TOLERANCE = 1e-12  # scores that are this close differ only by rounding


class Choice(NamedTuple):
    """The best threshold, with the metric there and at the usual threshold."""

    threshold: float
    score: float
    usual_score: float


def choose_threshold(
    metric: ThresholdMetric, probabilities: Array, is_positive: Array, weights: Doubles
) -> Choice:
    """Try every way to cut some rows in two by their probability.

    Args:
        metric: What to maximise.
        probabilities: Each row's, of the second class.
        is_positive: Whether each row is of that class. Both classes must occur.
        weights: Of the rows.

    Returns:
        The best threshold. It lies midway between two rows. Among equals it is the nearest to 0.5, or 0.5 itself.
    """
    order = np.argsort(probabilities)
    ranked = probabilities[order]
    edges = np.unique(np.concatenate([[0], ranked, [1]]))
    midpoints = (edges[:-1] + edges[1:]) / 2
    # In the probabilities' own precision, since predictions compare them in it. Only 0 admits a probability of 0.
    candidates = np.concatenate([[USUAL_THRESHOLD, 0], midpoints]).astype(ranked.dtype)
    rows_below = np.searchsorted(ranked, candidates)

    positives = np.cumsum(np.append(0, (weights * is_positive)[order]))
    negatives = np.cumsum(np.append(0, (weights * ~is_positive)[order]))
    true_positives = positives[-1] - positives[rows_below]
    scores = _scores(metric, true_positives, negatives[rows_below], positives[-1], negatives[-1])

    tied = np.flatnonzero(scores >= scores.max() - TIE_TOLERANCE)
    best = tied[np.abs(candidates[tied] - USUAL_THRESHOLD).argmin()]
    return Choice(float(candidates[best]), float(scores[best]), float(scores[0]))


def _scores(
    metric: ThresholdMetric,
    true_positives: Doubles,
    true_negatives: Doubles,
    positives: float,
    negatives: float,
) -> Doubles:
    if metric == "accuracy":
        return (true_positives + true_negatives) / (positives + negatives)
    if metric == "balanced_accuracy":
        return (true_positives / positives + true_negatives / negatives) / 2
    false_positives = negatives - true_negatives
    return 2 * true_positives / (true_positives + false_positives + positives)
