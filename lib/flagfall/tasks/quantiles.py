"""Regression with quantiles: their output columns, and how many rows they cover."""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.subsets import Subset
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.calibration.names import quantile_columns, quantile_name
from flagfall.tasks.findings import Importance, Part, RegressionFindings
from flagfall.tasks.probe import weights_or_ones
from flagfall.tasks.regression import RegressionSums, RegressionTask
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.task import Outcome

# A share of the test rows is far from its aim if it misses by more than all three of these.
STANDARD_ERRORS = 3
MIN_MISS = 0.03
MIN_RELATIVE_MISS = 0.25  # of the rows that should lie outside


class QuantileSums(NamedTuple):
    """Weighted sums over the rows and the targets."""

    errors: RegressionSums  # of the predictions themselves
    weight: float
    covered: float  # from the lowest quantile to the highest, both included
    width: float  # between those two
    below: Doubles  # for each quantile

    @property
    def rows(self) -> int:
        """How many rows were summed."""
        return self.errors.rows

    def merge(self, other: "QuantileSums") -> "QuantileSums":
        """The sums over these rows and those of `other`."""
        return QuantileSums(
            self.errors.merge(other.errors),
            self.weight + other.weight,
            self.covered + other.covered,
            self.width + other.width,
            self.below + other.below,
        )


@dataclass(frozen=True)
class QuantileTask(RegressionTask):
    """Its sums are `QuantileSums`, which hold the regression's own. The baseline has no quantiles."""

    @property
    def quantiles(self) -> tuple[float, ...]:
        """Those that the model predicts for each target, in rising order."""
        return self.model.predicted_quantiles()

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty((0, len(self.schema.targets) * (1 + len(self.quantiles))))

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        columns = super()._columns(outputs, present)
        names = quantile_columns(self.schema, self.quantiles)
        for name, values in zip(names, outputs[:, len(self.schema.targets) :].T, strict=True):
            columns[name] = arrays.from_numpy(values, present)
        return columns

    def _sum_predictions(self, block: Block, outputs: Array) -> Any:
        target_count = len(self.schema.targets)
        bounds = outputs[:, target_count:].reshape(block.size, target_count, len(self.quantiles))
        lowest = bounds[..., 0]
        highest = bounds[..., -1]
        actual = block.targets()
        weights = weights_or_ones(block)
        return QuantileSums(
            errors=super()._sum_predictions(block, outputs),
            weight=weights.sum() * target_count,
            covered=weights @ ((lowest <= actual) & (actual <= highest)).sum(1),
            width=weights @ (highest - lowest).sum(1),
            below=weights @ (actual[..., None] < bounds).sum(1),
        )

    def scores(self, sums: Any) -> Scores:
        """See `Task.scores`."""
        scores = super().scores(sums.errors)
        return scores._replace(metrics=scores.metrics | self._quantile_metrics(sums))

    def finish(self, problem: Problem, test: Subset, for_report: bool) -> Outcome:
        """See `Task.finish`. It warns if the quantiles do not hold on the test rows."""
        outcome = super().finish(problem, test, for_report)
        if not test.size:
            return outcome
        warnings = self._coverage_warnings(outcome.metrics.test, problem, test.size)
        return replace(outcome, warnings=outcome.warnings + warnings)

    def _findings(self, part: Part, importance: Importance, sums: Any) -> RegressionFindings:
        return super()._findings(part, importance, sums.errors)

    def _quantile_metrics(self, sums: QuantileSums) -> Metrics:
        totals = {"coverage": sums.covered, "interval_width": sums.width} if len(self.quantiles) > 1 else {}
        for quantile, below in zip(self.quantiles, sums.below, strict=True):
            totals[_below_metric(quantile)] = below
        return {name: float(total / sums.weight) if sums.weight else None for name, total in totals.items()}

    def _coverage_warnings(self, metrics: Metrics, problem: Problem, test_rows: int) -> list[str]:
        """One warning, of the first share that is far from its aim."""
        aims = [
            (_below_metric(quantile), quantile, f"below {quantile_name(quantile)}")
            for quantile in self.quantiles
        ]
        if len(self.quantiles) > 1:
            lowest, *_, highest = self.quantiles
            between = f"between {quantile_name(lowest)} and {quantile_name(highest)}"
            aims.insert(0, ("coverage", highest - lowest, between))
        for metric, aim, where in aims:
            share = metrics[metric]
            if share is not None and abs(share - aim) > _tolerance(aim, test_rows, problem.rows.size):
                return [
                    f"{share:.1%} of the test rows lie {where}, where {100 * aim:g}% should. "
                    f"{_likely_cause(problem)}"
                ]
        return []


def _below_metric(quantile: float) -> str:
    return f"below_{quantile_name(quantile)}"


def _tolerance(aim: float, test_rows: int, train_rows: int) -> float:
    """Chance moves a share through the test rows, and through those that placed the quantiles."""
    standard_error = sqrt(aim * (1 - aim) * (1 / test_rows + 1 / train_rows))
    return max(STANDARD_ERRORS * standard_error, MIN_MISS, MIN_RELATIVE_MISS * min(aim, 1 - aim))


def _likely_cause(problem: Problem) -> str:
    data = problem.data
    if data.test_input:
        return "The errors on data.test_input differ from those on the training rows, which placed the quantiles."
    if data.split_by or not data.shuffle:
        order = data.split_by or "the order of the rows"
        return f"The errors drift with {order}, so expect the quantiles to miss on later rows too."
    return "That happens when the model predicts many rows exactly, or a few groups or weights dominate."
