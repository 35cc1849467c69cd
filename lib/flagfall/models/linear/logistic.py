"""The `logistic` kind: Newton steps on all rows from a sample's optimum, or L-BFGS when there are many weights."""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_classes
from flagfall.dataset.weights import mean_weight
from flagfall.engine.passes import Threads, one_blas_thread
from flagfall.errors import UserError
from flagfall.events import ignore
from flagfall.inputs.config import DataSettings
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Count, Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import Design
from flagfall.models.linear.log_loss import PenalisedLogLoss
from flagfall.models.linear.model import LinearKind, LinearModel, every_level
from flagfall.schema.features import MAX_INDICATORS, Schema

MAX_WEIGHTS_FOR_NEWTON = 700
MAX_LEVEL_WEIGHTS = 1_000_000  # levels times classes: L-BFGS and the result each hold many copies
LBFGS_VALUES = 1 << 24  # in the past steps that L-BFGS remembers
MIN_LBFGS_STEPS_KEPT = 5
MAX_LBFGS_STEPS_KEPT = 30
MAX_SAMPLE_ROWS = 100_000
MAX_SAMPLE_VALUES = 1 << 23
MIN_ROWS_PER_SAMPLED_ROW = 4  # with fewer, fitting a sample first saves no time
LOSS_ROUNDING = 1e-12  # a loss that rises by less than this share has not risen


class LogisticSolution(NamedTuple):
    """A fitted logistic regression."""

    weights: Doubles  # (intercept and column, output), on the design
    losses: list[float]  # the mean log loss in each pass over all rows
    converged: bool


class LogisticSettings(LinearKind):
    """Binary or multinomial logistic regression.

    Attributes:
        C: The inverse strength of the L2 penalty, as in scikit-learn.
        max_iter: The most passes to make.
        tol: The gain in the mean loss below which the fit has converged.
    """

    C: Positive = 1
    max_iter: Count = 200
    tol: Positive = 1e-9

    def data_for(self, data: DataSettings) -> DataSettings:
        """A copy of `data` whose task defaults to classification, even if the target holds numbers."""
        return msgspec.structs.replace(data, task=data.task or "classification")

    def check(self, data: DataSettings) -> None:
        """See `Settings.check`. It also refuses regression."""
        super().check(data)
        if data.task == "regression":
            raise UserError("The model kind logistic predicts classes. Use linear for numbers.")

    def max_indicators(self, schema: Schema) -> int:
        """Every level of `schema`'s categories, unless that would make too many weights."""
        outputs = _outputs(len(schema.classes))
        levels = sum(len(feature.categories) for feature in schema.inputs)
        return every_level(schema) if outputs * levels <= MAX_LEVEL_WEIGHTS else MAX_INDICATORS

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`."""
        design, notes = without_false_trends(Design.of(problem.matrix.encoding), problem)
        solution = self.solve(problem.matrix, design, len(problem.schema.classes), problem.seed)
        model = LinearModel(design, solution.weights.tolist(), "logit")
        passes = len(solution.losses)
        summary = model.coefficients(problem.schema) | {
            "passes": passes,
            "converged": solution.converged,
            "history": {"pass": list(range(passes)), "loss": solution.losses},
        }
        if not solution.converged:
            notes.append(
                f"Logistic regression had not converged after {self.max_iter} passes. Raise model.max_iter."
            )
        return Fitted(model, summary, notes)

    def solve(self, matrix: Matrix, design: Design, classes: int, seed: int) -> LogisticSolution:
        """Fit `design`'s columns of `matrix`, whose target has so many `classes`. `seed` draws the sample."""
        objective = PenalisedLogLoss(matrix, design, 1 / self.C, mean_weight(matrix))
        with one_blas_thread():
            start = self._start(objective, classes, seed)
            weights, converged = self._minimise(objective, start)
        if classes > 2:
            weights = weights - weights.mean(0)  # adding the same to every class changes no probability
        return LogisticSolution(weights.T, objective.losses, converged)

    def _start(self, objective: PenalisedLogLoss, classes: int, seed: int) -> Doubles:
        """A sample's optimum, where a sample is much smaller than the rows but enough for the weights."""
        matrix = objective.matrix
        zeros = np.zeros((_outputs(classes), 1 + len(objective.design.names)))
        size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // matrix.width)
        if matrix.size <= MIN_ROWS_PER_SAMPLED_ROW * size or size < zeros.size:
            return zeros
        sample = sample_classes(matrix, classes, size, seed)
        sample_matrix = replace(matrix, blocks=[sample.block], engine=Threads(1), listener=ignore)
        weights, _ = self._minimise(replace(objective, matrix=sample_matrix, losses=[]), zeros)
        # Over-sampling a class moves only its intercept, by the log of the factor.
        shifts = np.log(sample.weights)
        if classes == 2:
            weights[:, 0] += shifts[1] - shifts[0]
        else:
            weights[:, 0] += shifts - shifts.mean()
        return weights

    def _minimise(self, objective: PenalisedLogLoss, start: Doubles) -> tuple[Doubles, bool]:
        """The best weights, and whether they converged."""
        if start.size <= MAX_WEIGHTS_FOR_NEWTON:
            return self._newton(objective, start)
        return self._lbfgs(objective, start)

    def _newton(self, objective: PenalisedLogLoss, start: Doubles) -> tuple[Doubles, bool]:
        best_weights = start
        best_loss = np.inf
        step = np.zeros_like(start)
        while len(objective.losses) < self.max_iter:
            weights = best_weights - step
            loss, gradient, hessian = objective.evaluate(weights, with_hessian=True)
            has_improved = loss <= best_loss * (1 + LOSS_ROUNDING)
            if not has_improved:
                step /= 2
                continue
            best_weights = weights
            best_loss = loss
            step = _newton_step(gradient, hessian)
            expected_gain = (step * gradient).sum() / 2
            # Newton's error squares with each step, so after a gain this small the next is below `tol`.
            if expected_gain <= self.tol**0.75 * min(loss, 1):
                return best_weights - step, True
        return best_weights, False

    def _lbfgs(self, objective: PenalisedLogLoss, start: Doubles) -> tuple[Doubles, bool]:
        from scipy.optimize import minimize

        if objective.design.has_indicators(objective.matrix.encoding):
            # A rare level barely moves the mean loss. Unless its weight is scaled by its curvature and the
            # tolerances are tighter, the search ends before that weight is right.
            scales = np.sqrt(objective.rough_curvature(len(start)))
            tolerances = {"ftol": self.tol / 100, "gtol": 1e-6}
        else:
            scales = np.ones_like(start)
            tolerances = {"ftol": self.tol, "gtol": 1e-4}

        def unscaled(point: Doubles) -> Doubles:
            return point.reshape(start.shape) / scales

        def loss_and_gradient(point: Doubles) -> tuple[float, Doubles]:
            loss, gradient, _ = objective.evaluate(unscaled(point), with_hessian=False)
            return loss, (gradient / scales).ravel()

        steps_that_fit = LBFGS_VALUES // (2 * start.size)
        steps_kept = int(np.clip(steps_that_fit, MIN_LBFGS_STEPS_KEPT, MAX_LBFGS_STEPS_KEPT))
        options = {"maxfun": self.max_iter, "maxcor": steps_kept} | tolerances
        optimum = minimize(
            loss_and_gradient, (start * scales).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return unscaled(optimum.x), bool(optimum.success)


def _newton_step(gradient: Doubles, hessian: Doubles) -> Doubles:
    """The Hessian may be singular or badly scaled, so it gets a unit diagonal and a least-squares solve."""
    scales = np.sqrt(hessian.diagonal()).clip(1e-150)
    scaled_step, *_ = np.linalg.lstsq(
        hessian / scales / scales[:, None], gradient.ravel() / scales, rcond=1e-13
    )
    return (scaled_step / scales).reshape(gradient.shape)


def _outputs(classes: int) -> int:
    """Two classes need only one score."""
    return 1 if classes == 2 else classes
