"""Least squares, exactly or by gradient descent, from one pass."""

from typing import Any, Literal

import numpy as np

from flagfall.errors import UserError
from flagfall.features.problem import Problem
from flagfall.features.settings import DataSettings, listed
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Count, Fitted, Positive
from flagfall.models.linear.design import Design, LinearKind, LinearModel
from flagfall.models.linear.factors import Factoriser, independent_columns
from flagfall.models.linear.formula import parse_formula

CURVE_POINTS = 200


class LinearSettings(LinearKind):
    formula: str | None = None
    solver: Literal["exact", "gd"] = "exact"
    learning_rate: Positive = 0.05
    steps: Count = 1000

    def check(self, data: DataSettings) -> None:
        if self.formula:
            formula = parse_formula(self.formula)
            if listed(data.target) not in ([], [formula.target]):
                raise UserError(
                    f"model.formula predicts {formula.target}, but data.target is {data.target}. Leave one out."
                )
            data.target = formula.target
            data.features = list(dict.fromkeys(use.column for use in formula.uses))
            data.hints = data.hints | {
                use.column: "categorical" for use in formula.uses if use.function == "C"
            }
        super().check(data)
        if data.task == "classification":
            raise UserError("The model kind linear predicts numbers. Use logistic for classes.")
        data.task = "regression"

    def fit(self, problem: Problem) -> Fitted:
        schema, matrix = problem.schema, problem.matrix
        design = (
            parse_formula(self.formula).design(matrix.encoding)
            if self.formula
            else Design.of(matrix.encoding)
        )
        means = np.array([target.mean for target in schema.targets]) * design.intercept
        firsts = (
            ()
            if self.formula or self.solver == "gd"
            else tuple(each.start for each in matrix.encoding.one_hots)
        )
        dtype = problem.rows.dataset.manifest.dtype
        factor, precision = Factoriser(design, means, left_out=firsts).factor(matrix, dtype)
        inputs, outputs = factor[:, : -len(means)], factor[:, -len(means) :] + np.outer(factor[:, 0], means)
        if self.solver == "gd":
            weights, history = self._descend(inputs, outputs, matrix.size)
            model = LinearModel(design, weights.tolist())
            return Fitted(
                model, model.coefficients(schema) | {"cost": history["loss"][-1], "history": history}, []
            )
        # A category's first level is its commonest, and is the one that the others are measured from.
        references = [matrix.encoding.names[each.start] for each in matrix.encoding.one_hots]
        order = sorted(
            range(inputs.shape[1]),
            key=lambda place: place > 0 and bool(set(design.names[place - 1].split(":")) & set(references)),
        )
        kept = sorted(order[place] for place in independent_columns(inputs[:, order], precision))
        weights, inverse = solve(inputs, outputs, kept)
        model = LinearModel(design, weights.tolist())
        left_out = [name for place, name in enumerate(design.names, 1) if place not in kept]
        redundant = [name for name in left_out if not set(name.split(":")) & set(references)]
        summary = model.coefficients(schema) | {
            "redundant": redundant,
            "references": [name for name in left_out if name not in redundant],
        }
        if len(means) == 1 and matrix.size > len(kept):
            residual = float(np.square(inputs @ weights - outputs).sum())
            summary |= _inference(
                design,
                weights,
                inverse,
                kept,
                residual,
                float(np.square(factor[design.intercept :, -1]).sum()),
                matrix.size,
            )
        notes = [
            f"{', '.join(redundant[:20])} adds nothing to the columns "
            "before it, so it is redundant and its coefficient is 0."
        ] * bool(redundant)
        return Fitted(
            model,
            summary,
            notes
            + [f"Categories are measured from {', '.join(references[:20])}."]
            * bool(references and design.intercept),
        )

    def _descend(
        self, inputs: Doubles, outputs: Doubles, rows: int
    ) -> tuple[Doubles, dict[str, list[float]]]:
        """Each step is the one that all rows would give, because the factor has their sums of products."""
        weights = np.zeros((inputs.shape[1], outputs.shape[1]))
        history = dict[str, list[float]](step=[], loss=[])
        for step in range(self.steps + 1):
            errors = inputs @ weights - outputs
            cost = float(np.square(errors).sum() / rows / 2)
            if history["loss"] and cost > 10 * history["loss"][0]:
                raise UserError(
                    f"Gradient descent diverged by step {step}. Lower model.learning_rate from "
                    f'{self.learning_rate:g}, and keep data.scale = "standard".'
                )
            if step % -(-self.steps // CURVE_POINTS) == 0 or step == self.steps:
                history["step"].append(step)
                history["loss"].append(cost)
            weights -= (step < self.steps) * self.learning_rate / rows * inputs.T @ errors
        return weights, history


def solve(inputs: Doubles, outputs: Doubles, kept: list[int]) -> tuple[Doubles, Doubles]:
    """The weights, which are 0 outside `kept`, and a square root of their covariance for unit noise."""
    basis, triangle = np.linalg.qr(inputs[:, kept])
    weights, inverse = np.zeros((inputs.shape[1], outputs.shape[1])), np.zeros((inputs.shape[1], len(kept)))
    weights[kept], inverse[kept] = np.linalg.solve(triangle, basis.T @ outputs), np.linalg.inv(triangle)
    return weights, inverse


def _inference(
    design: Design,
    weights: Doubles,
    inverse: Doubles,
    kept: list[int],
    residual: float,
    total: float,
    rows: int,
) -> dict[str, Any]:
    from scipy.special import stdtr, stdtrit

    freedom, names, table = rows - len(kept), ["(intercept)", *design.names], {}
    estimates = design.in_own_units(weights)[:, 0]
    errors = np.linalg.norm(design.in_own_units(inverse), axis=1) * np.sqrt(residual / freedom)
    for place in kept:
        estimate, error = estimates[place], errors[place]
        t, reach = estimate / error if error else np.inf, stdtrit(freedom, 0.975) * error
        table[names[place]] = {
            "estimate": estimate,
            "std_error": error,
            "t": t,
            "p": 2 * stdtr(freedom, -abs(t)),
            "low": estimate - reach,
            "high": estimate + reach,
        }
    unexplained = residual / total if total else 0
    return {
        "estimates": table,
        "r2": 1 - unexplained,
        "adjusted_r2": 1 - unexplained * (rows - design.intercept) / freedom,
    }
