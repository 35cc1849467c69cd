"""The regression task: a number for each row and target, scored by R², RMSE and mean absolute error."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.errors import error_sums
from flagfall.tasks.baseline import BASELINE_WARNING, against_baseline, beats_baseline
from flagfall.tasks.findings import Importance, Part, RegressionFindings
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.supervised import SupervisedTask, count_pairs

DENSITY_BINS = 96
PLOTTED_DEVIATIONS = 5  # standard deviations on each side of the target's mean
CANCELLATION = 1e-12  # a smaller share of a sum of squares is only rounding


class RegressionSums(NamedTuple):
    """Each array but `density` has a sum for each target. A deviation is from the training rows' mean."""

    rows: int
    squared_errors: Doubles
    absolute_errors: Doubles
    squared_deviations: Doubles
    absolute_deviations: Doubles
    deviations: Doubles
    density: Array  # as in `RegressionFindings`, and empty without plots

    def merge(self, other: "RegressionSums") -> "RegressionSums":
        """The sums over these rows and those of `other`."""
        return RegressionSums(
            self.rows + other.rows,
            self.squared_errors + other.squared_errors,
            self.absolute_errors + other.absolute_errors,
            self.squared_deviations + other.squared_deviations,
            self.absolute_deviations + other.absolute_deviations,
            self.deviations + other.deviations,
            self.density + other.density,
        )


@dataclass(frozen=True)
class RegressionTask(SupervisedTask[RegressionSums]):
    """Its baseline predicts the training rows' mean."""

    name = "regression"
    headline_metric = "rmse"
    loss_metric = "rmse"

    plotted_range: tuple[float, float] | None = None  # of the first target

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty((0, len(self.schema.targets)))

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        targets = self.schema.targets
        names = [f"prediction_{target.name}" for target in targets] if len(targets) > 1 else ["prediction"]
        predictions = outputs[:, : len(targets)].T
        return {
            name: arrays.from_numpy(values, present) for name, values in zip(names, predictions, strict=True)
        }

    def sum_block(self, block: Block) -> RegressionSums:
        """See `Task.sum_block`."""
        return self._sum_predictions(block, self.model.predict(block))

    def _sum_predictions(self, block: Block, outputs: Array) -> RegressionSums:
        """The sums over `block`, for which the model gave `outputs`. Columns past the targets' are not read."""
        predictions = np.ascontiguousarray(outputs[:, : len(self.schema.targets)].T, float)
        columns = range(*block.encoding.targets)
        by_target = [
            error_sums(read_only(block.values[column]), predicted, block.offsets[column], target.mean or 0.0)
            for column, predicted, target in zip(columns, predictions, self.schema.targets, strict=True)
        ]
        return RegressionSums._make(
            [block.size, *np.transpose(by_target), self._density(block, predictions[0])]
        )

    def _density(self, block: Block, predicted: Doubles) -> Array:
        if self.plotted_range is None:
            return np.empty(0, int)
        predicted_bins = _bins(predicted, *self.plotted_range)
        actual_bins = _bins(block.targets()[:, 0], *self.plotted_range)
        return count_pairs(predicted_bins, actual_bins, (DENSITY_BINS, DENSITY_BINS))

    def scores(self, sums: RegressionSums) -> Scores:
        """See `Task.scores`."""
        return Scores(
            _metrics(sums.squared_errors, sums.absolute_errors, sums),
            _metrics(sums.squared_deviations, sums.absolute_deviations, sums),
        )

    def baseline_warnings(self, scores: Scores) -> list[str]:
        """See `Task.baseline_warnings`."""
        if beats_baseline(scores, "rmse"):
            return []
        figures = against_baseline(scores, "rmse", "RMSE")
        return [f"{BASELINE_WARNING}, which always predicts the mean: {figures}."]

    def _with_plots(self, problem: Problem) -> Self:
        target = self.schema.targets[0]
        column = self.schema.target_columns.start
        moments = problem.rows.dataset.moments
        mean = target.mean or 0
        half_width = PLOTTED_DEVIATIONS * (target.std or 1)
        low = max(moments.low[column], mean - half_width)
        high = min(moments.high[column], mean + half_width)
        return replace(self, plotted_range=(low, high) if high > low else (low - 1, low + 1))

    def _findings(self, part: Part, importance: Importance, sums: RegressionSums) -> RegressionFindings:
        assert self.plotted_range
        return RegressionFindings(part, importance, sums.density, self.plotted_range)

    def _explained_share(self, groups: Array, target: Array) -> float:
        group_means = np.bincount(groups, target) / np.bincount(groups)
        return float(1 - np.var(target - group_means[groups]) / np.var(target))


def _bins(values: Doubles, low: float, high: float) -> Array:
    positions = (values - low) * (DENSITY_BINS / (high - low))
    return positions.clip(0, DENSITY_BINS - 1).astype(int)


def _metrics(squared_errors: Doubles, absolute_errors: Doubles, sums: RegressionSums) -> Metrics:
    """Each is the mean over the targets. R² means nothing if one of them is constant."""
    total_squares = sums.squared_deviations - sums.deviations**2 / sums.rows
    every_target_varies = (total_squares > CANCELLATION * sums.squared_deviations).all()
    return {
        "r2": float(np.mean(1 - squared_errors / total_squares)) if every_target_varies else None,
        "rmse": float(np.sqrt(squared_errors.mean() / sums.rows)),
        "mae": float(absolute_errors.mean() / sums.rows),
    }
