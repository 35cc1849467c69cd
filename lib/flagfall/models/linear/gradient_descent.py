"""Least squares by full-batch gradient descent, on the triangular factor in place of the rows."""

from math import ceil

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.arrays import Doubles

CURVE_POINTS = 200
DIVERGED = 10  # times the first loss


def descend(
    inputs: Doubles, outputs: Doubles, rows: float, learning_rate: float, steps: int
) -> tuple[Doubles, dict[str, list[float]]]:
    """Descend from zero weights. Each step is the one that all rows would give, as the Gram matrix is the same.

    Args:
        inputs: The factor's columns for the intercept and the design.
        outputs: Its columns for the targets.
        rows: How many rows the factor stands for, or their total weight.
        learning_rate: Multiplies the gradient of the loss, which is half the mean squared error.
        steps: How many to take.

    Returns:
        The (intercept and column, output) weights, and the `step` and `loss` of points on the learning curve.

    Raises:
        UserError: The loss diverged.
    """
    weights = np.zeros((inputs.shape[1], outputs.shape[1]))
    history: dict[str, list[float]] = {"step": [], "loss": []}
    steps_per_point = ceil(steps / CURVE_POINTS)
    for step in range(steps + 1):
        errors = inputs @ weights - outputs
        loss = float(np.square(errors).sum() / rows / 2)
        if step > 0 and loss > DIVERGED * history["loss"][0]:
            raise UserError(
                f"Gradient descent diverged by step {step}. Lower model.learning_rate from "
                f'{learning_rate:g}, and keep data.scale = "standard".'
            )
        if step % steps_per_point == 0 or step == steps:
            history["step"].append(step)
            history["loss"].append(loss)
        if step < steps:
            weights -= learning_rate / rows * inputs.T @ errors
    return weights, history
