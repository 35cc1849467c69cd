"""A model's metrics, beside those of a baseline."""

from typing import NamedTuple

Metrics = dict[str, float | None]  # by name, like "rmse". None where a metric has no meaning for the rows.
Intervals = dict[str, list[float]]  # by metric: the two ends of its 95% confidence interval, if it has one

HIGHER_IS_BETTER = {"accuracy", "auc", "average_precision", "balanced_accuracy", "f1", "r2"}
LOWER_IS_BETTER = {"log_loss", "mae", "rmse"}


class Scores(NamedTuple):
    """A model's metrics, and those of its task's baseline on the same rows."""

    metrics: Metrics
    baseline: Metrics
    intervals: Intervals = {}  # noqa: RUF012
    headline_metric: str = ""  # the one to judge the model by, if its task has one
    positive_class: str | None = None  # of two: the one that F1 and average precision are about
    threshold: float | None = None  # the probability from which it is predicted, if one was set
    weighted: bool = False  # by `data.weight`
