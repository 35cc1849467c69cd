"""The ROC, precision-recall and calibration curves of a classifier, with few enough points to draw."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.tasks.class_metrics import ranked_classes
from flagfall.tasks.findings import ClassCurves, Curve
from flagfall.tasks.ranking import Levels, Ranking

MAX_CLASSES = 6
CURVE_STEP = 0.005  # along the curve, between two points that are kept
CALIBRATION_BINS = 10
MIN_CALIBRATION_ROWS = 30  # for a point, unless there would be fewer than two


def class_curves(ranking: Ranking, class_count: int) -> list[ClassCurves]:
    """The curves of the classes in `ranking` that have the lowest average precision, the lowest first."""
    metrics = ranking.metrics()
    auc = metrics["auc"][0]
    average_precision = metrics["average_precision"][0]
    defined = np.flatnonzero(np.isfinite(auc))
    hardest = defined[np.argsort(average_precision[defined], kind="stable")][:MAX_CLASSES].tolist()
    first_class = ranked_classes(class_count).start
    curves = {}
    for index, levels in enumerate(ranking.levels()):
        if index in hardest:
            roc, precision_recall = _roc_and_precision_recall(levels)
            curves[index] = ClassCurves(
                first_class + index, auc[index], average_precision[index], roc, precision_recall
            )
    return [curves[index] for index in hardest]


def calibration_curve(ranking: Ranking, class_count: int, rows: int) -> Curve:
    """The observed share against the mean probability, in bins of the probabilities that so many `rows` got.

    With two classes the bins weigh the same. With more, every class's probabilities are pooled. Nearly all of
    them are then close to 0, so the bins are equally wide.
    """
    count = int(np.clip(rows // MIN_CALIBRATION_ROWS, 2, CALIBRATION_BINS))
    sums = np.zeros((3, count))
    for levels in ranking.levels():
        weights = levels.negatives + levels.positives
        positions = np.nan_to_num(levels.probabilities)
        if class_count == 2:
            positions = 1 - (weights.cumsum() - weights / 2) / weights.sum()
        bins = (positions * count).astype(int).clip(0, count - 1)
        amounts = (weights, weights * levels.probabilities, levels.positives)
        sums += [np.bincount(bins, amount, count) for amount in amounts]
    weight, expected, observed = sums[:, sums[0] > 0]
    return Curve(expected / weight, observed / weight)


def _roc_and_precision_recall(levels: Levels) -> tuple[Curve, Curve]:
    true_positives = levels.positives.cumsum()
    false_positives = levels.negatives.cumsum()
    recall = true_positives / true_positives[-1]
    precision = true_positives / (true_positives + false_positives)
    roc = _thinned(np.r_[0, false_positives / false_positives[-1]], np.r_[0, recall])
    # Each level's precision holds over all the recall that it adds, so the area is the average precision.
    steps = _thinned(np.r_[0, recall.repeat(2)[:-1]], precision.repeat(2))
    return roc, steps


def _thinned(xs: Doubles, ys: Doubles) -> Curve:
    """The ends, and the points on both sides of each `CURVE_STEP` along the curve."""
    distances = np.r_[0, np.hypot(np.diff(xs), np.diff(ys)).cumsum()]
    crossings: Array = np.flatnonzero(np.diff(distances // CURVE_STEP))
    kept = np.unique(np.r_[0, crossings, crossings + 1, len(xs) - 1])
    return Curve(xs[kept], ys[kept])
