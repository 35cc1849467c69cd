"""A least-squares solution from its triangular factor, with standard errors."""

from typing import Any, NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.models.linear.design import Design
from flagfall.models.linear.factors import independent_columns


class Solution(NamedTuple):
    """Places count the intercept as 0, and then the design's columns."""

    design: Design
    weights: Doubles  # (place, output)
    inverse: Doubles  # a square root of their covariance, for unit noise
    kept: list[int]  # the places that are not redundant
    residual: float  # the sum of squared errors

    @classmethod
    def of(
        cls, design: Design, inputs: Doubles, outputs: Doubles, precision: float, references: list[str]
    ) -> Self:
        """`references` are the levels that others are measured from. They are the first to be left out."""
        is_reference = [False, *(names_any(name, references) for name in design.names)]
        order = sorted(range(inputs.shape[1]), key=is_reference.__getitem__)
        kept = sorted(order[place] for place in independent_columns(inputs[:, order], precision))
        weights, inverse = solve(inputs, outputs, kept)
        return cls(design, weights, inverse, kept, float(np.square(inputs @ weights - outputs).sum()))

    @property
    def left_out(self) -> list[str]:
        """The columns that the solver dropped."""
        accounted_for = {place - 1 for place in self.kept} | set(self.design.unused)
        return [name for place, name in enumerate(self.design.names) if place not in accounted_for]

    def inference(self, total: float, rows: int, absorbed: int = 0) -> dict[str, Any]:
        """For one target, whose sum of squares is `total`. `absorbed` degrees of freedom went elsewhere."""
        from scipy.special import stdtr, stdtrit

        freedom = rows - len(self.kept) - absorbed
        if self.weights.shape[1] > 1 or freedom <= 0:
            return {}
        names = ["(intercept)", *self.design.names]
        estimates = self.design.in_own_units(self.weights)[:, 0]
        noise = np.sqrt(self.residual / freedom)
        errors = np.linalg.norm(self.design.in_own_units(self.inverse), axis=1) * noise
        table = {}
        for place in self.kept:
            estimate = estimates[place]
            error = errors[place]
            t = estimate / error if error else np.inf
            reach = stdtrit(freedom, 0.975) * error
            table[names[place]] = {
                "estimate": estimate,
                "std_error": error,
                "t": t,
                "p": 2 * stdtr(freedom, -abs(t)),
                "low": estimate - reach,
                "high": estimate + reach,
            }
        unexplained = self.residual / total if total else 0
        return {
            "estimates": table,
            "r2": 1 - unexplained,
            "adjusted_r2": 1 - unexplained * (rows - self.design.intercept) / freedom,
        }


def solve(inputs: Doubles, outputs: Doubles, kept: list[int]) -> tuple[Doubles, Doubles]:
    """The weights, which are 0 outside `kept`, and a square root of their covariance for unit noise."""
    basis, triangle = np.linalg.qr(inputs[:, kept])
    weights = np.zeros((inputs.shape[1], outputs.shape[1]))
    weights[kept] = np.linalg.solve(triangle, basis.T @ outputs)
    inverse = np.zeros((inputs.shape[1], len(kept)))
    inverse[kept] = np.linalg.inv(triangle)
    return weights, inverse


def names_any(column: str, levels: list[str]) -> bool:
    """Whether the column is one of the levels, or an interaction with one."""
    return column in levels or not set(column.split(":")).isdisjoint(levels)
