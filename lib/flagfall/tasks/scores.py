"""A model's metrics, beside those of a baseline."""

from typing import NamedTuple

Metrics = dict[str, float | None]  # by name, like "rmse". None where a metric has no meaning for the rows.


class Scores(NamedTuple):
    """A model's metrics, and those of its task's baseline on the same rows."""

    metrics: Metrics
    baseline: Metrics
