"""A least-squares solution from its triangular factor, with standard errors."""

from typing import Any, NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.models.linear.design import Design
from flagfall.models.linear.factors import independent_columns

INTERVAL_QUANTILE = 0.975  # for a two-sided 95% confidence interval


class Solution(NamedTuple):
    """A least-squares fit. Index 0 is the intercept, and the design's columns follow."""

    design: Design
    weights: Doubles  # (index, output)
    covariance_root: Doubles  # a square root of the weights' covariance, for unit noise
    kept: list[int]  # the indices that are not redundant
    residual: float  # the sum of squared errors

    @classmethod
    def of(
        cls, design: Design, inputs: Doubles, outputs: Doubles, precision: float, references: list[str]
    ) -> Self:
        """Solve for the columns that are not redundant.

        Args:
            design: Names the columns.
            inputs: The factor's columns for the intercept and the design.
            outputs: Its columns for the targets.
            precision: The share of a column's length that the others must leave unexplained for it to be kept.
            references: The names of the levels that others are measured from. They are the first to be left out.

        Returns:
            The solution.
        """
        is_reference = [False, *(involves_any(name, references) for name in design.names)]
        references_last = sorted(range(inputs.shape[1]), key=lambda index: is_reference[index])
        independent = independent_columns(inputs[:, references_last], precision)
        kept = sorted(references_last[position] for position in independent)
        weights, covariance_root = solve(inputs, outputs, kept)
        residual = float(np.square(inputs @ weights - outputs).sum())
        return cls(design, weights, covariance_root, kept, residual)

    @property
    def left_out(self) -> list[str]:
        """The names of the columns that the solver dropped."""
        accounted_for = {index - 1 for index in self.kept} | set(self.design.unused)
        return [name for column, name in enumerate(self.design.names) if column not in accounted_for]

    def inference(self, total_squares: float, rows: int, absorbed_rank: int = 0) -> dict[str, Any]:
        """Work out the regression table.

        Args:
            total_squares: The target's sum of squares, about its mean if there is an intercept.
            rows: How many were fitted, without those whose weight is 0.
            absorbed_rank: The degrees of freedom that went to fixed effects.

        Returns:
            The summary's `estimates`, `r2` and `adjusted_r2`, or nothing with several targets or too few rows.
        """
        degrees_of_freedom = rows - len(self.kept) - absorbed_rank
        if self.weights.shape[1] > 1 or degrees_of_freedom <= 0:
            return {}
        names = ["(intercept)", *self.design.names]
        estimates = self.design.in_own_units(self.weights)[:, 0]
        noise = np.sqrt(self.residual / degrees_of_freedom)
        errors = np.linalg.norm(self.design.in_own_units(self.covariance_root), axis=1) * noise
        table = {
            names[index]: _t_test(estimates[index], errors[index], degrees_of_freedom) for index in self.kept
        }
        unexplained = self.residual / total_squares if total_squares else 0
        total_degrees = rows - 1 if self.design.intercept else rows
        return {
            "estimates": table,
            "r2": 1 - unexplained,
            "adjusted_r2": 1 - unexplained * total_degrees / degrees_of_freedom,
        }


def _t_test(estimate: float, std_error: float, degrees_of_freedom: int) -> dict[str, float]:
    """One line of the regression table."""
    from scipy.special import stdtr, stdtrit

    t = estimate / std_error if std_error else np.inf
    margin = stdtrit(degrees_of_freedom, INTERVAL_QUANTILE) * std_error
    return {
        "estimate": estimate,
        "std_error": std_error,
        "t": t,
        "p": 2 * stdtr(degrees_of_freedom, -abs(t)),
        "low": estimate - margin,
        "high": estimate + margin,
    }


def solve(inputs: Doubles, outputs: Doubles, kept: list[int]) -> tuple[Doubles, Doubles]:
    """Regress `outputs` on the `kept` columns of `inputs`, by QR.

    Returns:
        The (input, output) weights, which are 0 outside `kept`, and a square root of their covariance for unit noise.
    """
    basis, triangle = np.linalg.qr(inputs[:, kept])
    weights = np.zeros((inputs.shape[1], outputs.shape[1]))
    weights[kept] = np.linalg.solve(triangle, basis.T @ outputs)
    covariance_root = np.zeros((inputs.shape[1], len(kept)))
    covariance_root[kept] = np.linalg.inv(triangle)
    return weights, covariance_root


def involves_any(column: str, levels: list[str]) -> bool:
    """Whether the name `column` is one of the `levels`, or an interaction with one."""
    return column in levels or not set(column.split(":")).isdisjoint(levels)
