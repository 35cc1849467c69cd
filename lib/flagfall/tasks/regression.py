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
from flagfall.tasks.intervals import (
    BUCKETS,
    Jackknife,
    RowWeights,
    known,
    on_all_rows,
    ratio,
    replicates,
    row_buckets,
)
from flagfall.tasks.probe import weights_or_ones
from flagfall.tasks.scores import Scores
from flagfall.tasks.supervised import SupervisedTask, count_pairs

DENSITY_BINS = 96
PLOTTED_DEVIATIONS = 5  # standard deviations on each side of the target's mean
CANCELLATION = 1e-12  # a smaller share of a sum of squares is only rounding


class RegressionSums(NamedTuple):
    """Weighted sums of a regression's errors."""

    rows: int
    weights: RowWeights
    errors: Doubles  # (bucket, target, sum), with the sums of `error_sums`
    density: Array  # as in `RegressionFindings`, and empty without plots

    def merge(self, other: "RegressionSums") -> "RegressionSums":
        """The sums over these rows and those of `other`."""
        return RegressionSums(
            self.rows + other.rows,
            self.weights.merge(other.weights),
            self.errors + other.errors,
            self.density + other.density,
        )


@dataclass(frozen=True)
class RegressionTask(SupervisedTask[RegressionSums]):
    """Its baseline predicts the training rows' mean."""

    name = "regression"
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

    def _sum_predictions(self, block: Block, outputs: Array) -> RegressionSums:
        """The sums over `block`, for which the model gave `outputs`. Columns past the targets' are not read."""
        predictions = np.ascontiguousarray(outputs[:, : len(self.schema.targets)].T, float)
        buckets = row_buckets(block)
        weights = weights_or_ones(block)
        columns = range(*block.encoding.targets)
        by_target = []
        for column, predicted, target in zip(columns, predictions, self.schema.targets, strict=True):
            truth = read_only(block.values[column])
            mean = target.mean or 0.0
            by_target.append(
                error_sums(truth, predicted, block.offsets[column], mean, weights, buckets, BUCKETS)
            )
        density = self._density(block, predictions[0])
        return RegressionSums(block.size, RowWeights.of(block, buckets), np.stack(by_target, 1), density)

    def _row_losses(self, block: Block, outputs: Array) -> Doubles:
        return np.square(block.targets() - outputs[:, : len(self.schema.targets)]).mean(1)

    def _error(self, mean_loss: float) -> float:
        return float(np.sqrt(mean_loss))

    def _density(self, block: Block, predicted: Doubles) -> Array:
        if self.plotted_range is None:
            return np.empty(0, int)
        predicted_bins = _bins(predicted, *self.plotted_range)
        actual_bins = _bins(block.targets()[:, 0], *self.plotted_range)
        return count_pairs(predicted_bins, actual_bins, (DENSITY_BINS, DENSITY_BINS))

    def scores(self, sums: RegressionSums) -> Scores:
        """See `Task.scores`."""
        weight = replicates(sums.weights.by_bucket)
        # A deviation is from the training rows' mean, and so is the baseline's error.
        squared, absolute, squared_deviations, absolute_deviations, deviations = replicates(sums.errors).T
        total_squares = squared_deviations - ratio(deviations**2, weight)
        total_squares[total_squares <= CANCELLATION * squared_deviations] = np.nan
        replicated = _metrics(squared, absolute, total_squares, weight)
        baseline = _metrics(squared_deviations, absolute_deviations, total_squares, weight)

        jackknife = Jackknife(sums.weights)
        intervals = {
            "r2": [1 - end for end in reversed(jackknife.for_error(1 - replicated["r2"]))],
            "rmse": jackknife.for_error(replicated["rmse"]),
            "mae": jackknife.for_error(replicated["mae"]),
        }
        return Scores(
            on_all_rows(replicated),
            on_all_rows(baseline),
            known(intervals),
            self.headline_metric,
            weighted=sums.weights.weighted,
        )

    def baseline_warnings(self, scores: Scores) -> list[str]:
        """See `Task.baseline_warnings`."""
        if scores.baseline["rmse"] is None or beats_baseline(scores, "rmse"):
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


def _metrics(
    squared_errors: Doubles, absolute_errors: Doubles, total_squares: Doubles, weight: Doubles
) -> dict[str, Doubles]:
    """From (target, replicate) arrays, the means over the targets. R² is NaN if one of them is constant."""
    return {
        "r2": np.mean(1 - squared_errors / total_squares, 0),
        "rmse": np.sqrt(ratio(squared_errors.mean(0), weight)),
        "mae": ratio(absolute_errors.mean(0), weight),
    }
