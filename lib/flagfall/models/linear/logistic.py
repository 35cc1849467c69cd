"""Logistic regression: Newton steps on all rows from a sample's optimum, or L-BFGS when there are many weights."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_classes
from flagfall.engine.passes import Threads, one_blas_thread
from flagfall.errors import UserError
from flagfall.events import Measured, ignore
from flagfall.inputs.config import DataSettings
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Count, Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import Design, LinearKind, LinearModel, every_level, probabilities
from flagfall.schema.features import MAX_INDICATORS, Schema

MAX_WEIGHTS_FOR_NEWTON = 700
MAX_LEVEL_WEIGHTS = 1_000_000  # levels times classes: L-BFGS and the result each hold many copies
LBFGS_VALUES = 1 << 24  # in the past steps that L-BFGS remembers
SAMPLE_ROWS, SAMPLE_VALUES = 100_000, 1 << 23


class LogisticSettings(LinearKind):
    """`C` is the inverse strength of the L2 penalty, as in scikit-learn."""

    C: Positive = 1
    max_iter: Count = 200
    tol: Positive = 1e-9

    def check(self, data: DataSettings) -> None:
        super().check(data)
        if data.task == "regression":
            raise UserError("The model kind logistic predicts classes. Use linear for numbers.")
        data.task = "classification"

    def most_indicators(self, schema: Schema) -> int:
        outputs = _outputs(len(schema.classes))
        levels = sum(len(feature.categories) for feature in schema.inputs)
        return every_level(schema) if outputs * levels <= MAX_LEVEL_WEIGHTS else MAX_INDICATORS

    def fit(self, problem: Problem) -> Fitted:
        design, notes = without_false_trends(Design.of(problem.matrix.encoding), problem)
        weights, summary = self.solve(problem.matrix, design, len(problem.schema.classes), problem.seed)
        model = LinearModel(design, weights.tolist(), "logit")
        if not summary["converged"]:
            notes.append(
                f"Logistic regression had not converged after {self.max_iter} passes. Raise model.max_iter."
            )
        return Fitted(model, model.coefficients(problem.schema) | summary, notes)

    def solve(
        self, matrix: Matrix, design: Design, classes: int, seed: int
    ) -> tuple[Doubles, dict[str, Any]]:
        objective = Objective(matrix, design, 1 / self.C, [])
        with one_blas_thread():
            weights, converged = self._minimise(objective, self._start(matrix, design, classes, seed))
        if classes > 2:
            weights = weights - weights.mean(0)
        history = {"pass": list(range(len(objective.losses))), "loss": objective.losses}
        return weights.T, {"passes": len(objective.losses), "converged": converged, "history": history}

    def _start(self, matrix: Matrix, design: Design, classes: int, seed: int) -> Doubles:
        """A sample's optimum, where a sample is much smaller than the rows but enough for the weights."""
        zeros = np.zeros((_outputs(classes), 1 + len(design.names)))
        size = min(SAMPLE_ROWS, SAMPLE_VALUES // matrix.width)
        if matrix.size <= 4 * size or size < zeros.size:
            return zeros
        sample = sample_classes(matrix, classes, size, seed)
        rows = replace(matrix, blocks=[sample.block], engine=Threads(1), listener=ignore)
        weights, _ = self._minimise(Objective(rows, design, 1 / self.C, []), zeros)
        # Over-sampling a class moves only its intercept, by the log of the factor.
        shifts = np.log(sample.weights)
        weights[:, 0] += shifts[1] - shifts[0] if classes == 2 else shifts - shifts.mean()
        return weights

    def _minimise(self, objective: "Objective", start: Doubles) -> tuple[Doubles, bool]:
        method = self._newton if start.size <= MAX_WEIGHTS_FOR_NEWTON else self._lbfgs
        return method(objective, start)

    def _newton(self, objective: "Objective", weights: Doubles) -> tuple[Doubles, bool]:
        best, least, step = weights, np.inf, np.zeros_like(weights)
        while len(objective.losses) < self.max_iter:
            loss, gradient, hessian = objective(weights, curvature=True)
            if not loss <= least * (1 + 1e-12):  # the step overshot
                step /= 2
            else:
                scales = np.sqrt(hessian.diagonal()).clip(1e-150)
                direction = np.linalg.lstsq(
                    hessian / scales / scales[:, None], gradient.ravel() / scales, rcond=1e-13
                )[0]
                best, least, step = weights, loss, (direction / scales).reshape(weights.shape)
                # Newton's error squares with each step, so after a gain this small the next is below `tol`.
                if (step * gradient).sum() / 2 <= self.tol**0.75 * min(loss, 1):
                    return best - step, True
            weights = best - step
        return best, False

    def _lbfgs(self, objective: "Objective", start: Doubles) -> tuple[Doubles, bool]:
        from scipy.optimize import minimize

        scales = np.ones_like(start)
        tolerances = {"ftol": self.tol, "gtol": 1e-4}
        if objective.design.has_indicators(objective.matrix.encoding):
            # A rare level barely moves the mean loss. Unless its weight is scaled by its curvature and the
            # tolerances are tighter, the search ends before that weight is right.
            scales = np.sqrt(objective.rough_curvature(len(start)))
            tolerances = {"ftol": self.tol / 100, "gtol": 1e-6}

        def flat(scaled: Doubles) -> tuple[float, Doubles]:
            loss, gradient, _ = objective(scaled.reshape(start.shape) / scales, curvature=False)
            return loss, (gradient / scales).ravel()

        remembered = int(np.clip(LBFGS_VALUES // (2 * start.size), 5, 30))
        options = {"maxfun": self.max_iter, "maxcor": remembered} | tolerances
        found = minimize(flat, (start * scales).ravel(), jac=True, method="L-BFGS-B", options=options)
        return found.x.reshape(start.shape) / scales, bool(found.success)


def _outputs(classes: int) -> int:
    """Two classes need only one score."""
    return 1 if classes == 2 else classes


@dataclass(frozen=True)
class Objective:
    """The mean log loss plus the penalty, with its derivatives. Each call is one pass."""

    matrix: Matrix
    design: Design
    strength: float
    losses: list[float]

    def __call__(self, weights: Doubles, curvature: bool) -> tuple[float, Doubles, Doubles]:
        matrix, cost = self.matrix, 40 + weights.size * (1 + curvature * weights.size / 40)
        loss, gradient, hessian = 0.0, np.zeros_like(weights), np.zeros((weights.size * curvature,) * 2)
        for part in matrix.map(
            "fit", partial(_block_sums, self.design, weights, curvature), cost, f"pass {len(self.losses) + 1}"
        ):
            loss, gradient, hessian = loss + part[0], gradient + part[1], hessian + part[2]
        if not np.isfinite(gradient).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        penalties = np.full(weights.shape, self.strength)
        penalties[:, 0] = 0
        self.losses.append(loss / matrix.size)
        matrix.listener(Measured("loss", len(self.losses), self.losses[-1]))
        hessian += np.diag(penalties.ravel()) if curvature else 0
        return (
            (loss + (penalties * weights**2).sum() / 2) / matrix.size,
            (gradient + penalties * weights) / matrix.size,
            hessian / matrix.size,
        )

    def rough_curvature(self, outputs: int) -> Doubles:
        """The Hessian's diagonal for a model that gives every row the classes' shares. It takes one pass."""
        matrix = self.matrix
        counts = np.zeros(max(outputs, 2))
        squares = np.zeros(1 + len(self.design.names))
        for part in matrix.map("fit", partial(_block_squares, self.design, len(counts)), 40, "scaling"):
            counts += part[0]
            squares += part[1]
        shares = counts[-outputs:] / matrix.size
        return (np.outer(shares * (1 - shares), squares) + self.strength) / matrix.size


def _block_squares(design: Design, classes: int, block: Block) -> tuple[Doubles, Doubles]:
    """Each class's rows, and each column's sum of squares."""
    squares = np.zeros(1 + len(design.names))
    for tile in design.tiles(block):
        ones = np.ones((1, tile.numbers.shape[1]))
        squares += tile._replace(numbers=tile.numbers**2).sums(ones)[0]
    return np.bincount(block.targets()[:, 0].astype(int), minlength=classes).astype(float), squares


def _block_sums(
    design: Design, weights: Doubles, curvature: bool, block: Block
) -> tuple[float, Doubles, Doubles]:
    loss, gradient, half = 0.0, np.zeros_like(weights), np.zeros((weights.size * curvature,) * 2)
    (count, width), classes = weights.shape, block.targets()[:, 0]
    for tile in design.tiles(block):
        scores = tile.scores(weights)
        if count == 1:
            small = np.exp(-np.abs(scores))
            chances, truth = np.where(scores > 0, 1, small) / (1 + small), classes[None, tile.part]
            loss += np.log1p(small).sum() + np.maximum(scores, 0).sum()
        else:
            chances, truth = probabilities(scores), classes[tile.part] == np.arange(count)[:, None]
            loss += (scores.max(0) - np.log(chances.max(0))).sum()
        loss -= (scores * truth).sum()
        gradient += tile.sums(chances - truth)
        if curvature and count == 1:
            tile.add_products(half, (chances * (1 - chances))[0])
        elif curvature:
            columns = tile.filled()
            weighted = (chances[:, None] * columns).reshape(count * width, -1)
            half -= weighted @ weighted.T / 2
            for own in (slice(start, start + width) for start in range(0, count * width, width)):
                half[own, own] += weighted[own] @ columns.T / 2
    return loss, gradient, half + half.T
