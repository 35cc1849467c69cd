"""The metrics of a classification, from sums for each bucket of rows and each class."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.tasks.intervals import BUCKETS, ratio, replicates

MIN_PROBABILITY = 1e-15  # keeps the log loss finite
POSITIVE = 1  # of two classes in sorted order, as in scikit-learn


class ClassTotals(NamedTuple):
    """Weights as (bucket, class) arrays. The last class stands for those that training never saw."""

    actual: Doubles
    predicted: Doubles
    correct: Doubles
    log_loss: Doubles  # the weighted sum in each bucket

    @classmethod
    def of(
        cls,
        truth: Array,
        predicted: Array,
        losses: Doubles,
        weights: Doubles,
        buckets: Array,
        class_count: int,
    ) -> Self:
        """Sum rows by their true and `predicted` classes, `losses`, `weights` and `buckets`."""
        shape = (BUCKETS, class_count + 1)
        first_cells = buckets.astype(np.intp) * shape[1]

        def by_class(classes: Array, amounts: Doubles) -> Doubles:
            return np.bincount(first_cells + classes, amounts, np.prod(shape)).astype(float).reshape(shape)

        return cls(
            actual=by_class(truth, weights),
            predicted=by_class(predicted, weights),
            correct=by_class(truth, weights * (truth == predicted)),
            log_loss=np.bincount(buckets, weights * losses, BUCKETS).astype(float),
        )

    def merge(self, other: "ClassTotals") -> "ClassTotals":
        """The sums over these rows and those of `other`."""
        return ClassTotals(*map(np.add, self, other))

    def of_baseline(self, priors: Doubles) -> "ClassTotals":
        """The sums of the same rows for a model that gives every row the classes' `priors`."""
        is_commonest = np.arange(len(priors) + 1) == priors.argmax()
        losses = log_losses(np.append(priors, 0))
        predicted = self.actual.sum(1, keepdims=True) * is_commonest
        return ClassTotals(self.actual, predicted, self.actual * is_commonest, self.actual @ losses)


def log_losses(true_probabilities: Doubles) -> Doubles:
    """The loss of each row, from the probability that was given to its true class."""
    return -np.log(true_probabilities.clip(MIN_PROBABILITY, 1))


def ranked_classes(class_count: int) -> slice:
    """The classes over which F1, AUC and average precision are averaged: the positive one of two, or else all."""
    return slice(POSITIVE, POSITIVE + 1) if class_count == 2 else slice(0, class_count)


def constant_ranking(totals: ClassTotals) -> dict[str, Doubles]:
    """What `Ranking.metrics` would give for these rows if they all had the same probabilities."""
    actual = replicates(totals.actual)
    shares = ratio(actual, actual.sum(1, keepdims=True))[:, ranked_classes(actual.shape[1] - 1)]
    return {
        "auc": np.where((shares > 0) & (shares < 1), 0.5, np.nan),
        "average_precision": np.where(shares > 0, shares, np.nan),
    }


def class_metrics(totals: ClassTotals, ranking: dict[str, Doubles]) -> dict[str, Doubles]:
    """The replicates of every metric, from the `totals` and from what `Ranking.metrics` gave."""
    actual, predicted, correct, log_loss = map(replicates, totals)
    weight = actual.sum(1)
    f1 = ratio(2 * correct, actual + predicted)
    has_two_classes = actual.shape[1] - 1 == 2
    return {
        "accuracy": ratio(correct.sum(1), weight),
        "log_loss": ratio(log_loss, weight),
        "auc": _macro(ranking["auc"]),
        "average_precision": _macro(ranking["average_precision"]),
        "f1": f1[:, POSITIVE] if has_two_classes else _macro(f1),
        "balanced_accuracy": _macro(ratio(correct, actual)),
    }


def _macro(by_class: Doubles) -> Doubles:
    """The mean over the classes for which a metric is defined."""
    return ratio(np.nansum(by_class, 1), np.isfinite(by_class).sum(1))
