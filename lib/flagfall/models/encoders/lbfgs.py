"""L-BFGS in float32, for millions of weights.

SciPy's works in float64 and handles bounds, so at this size its own steps take longer than the gradients do.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Floats

HISTORY = 5
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition
BACKTRACKING = 0.25


def minimise(
    objective: Callable[[Floats], tuple[float, Floats]],
    start: Floats,
    curvature: Floats,
    max_evaluations: int,
    tolerance: float,
) -> Floats:
    """Find the minimum of a smooth and strictly convex function.

    Args:
        objective: Gives the value and the gradient at a point.
        start: The first point.
        curvature: A guess at the Hessian's diagonal, which broadcasts to the shape of a point.
        max_evaluations: Of `objective`.
        tolerance: It stops when a whole step is expected to lower the value by less than this share.

    Returns:
        The best point found.
    """
    with one_blas_thread():  # a dot product's rounding depends on the number of threads
        point = start
        value, gradient = objective(point)
        history: deque[tuple[Floats, Floats, float]] = deque(maxlen=HISTORY)
        step = -gradient / curvature
        for _ in range(max_evaluations - 1):
            candidate = point + step
            new_value, new_gradient = objective(candidate)
            if not new_value <= value + SUFFICIENT_DECREASE * np.vdot(gradient, step):
                step *= BACKTRACKING
                continue
            change = new_gradient - gradient
            if (product := float(np.vdot(step, change))) > 0:
                history.append((step, change, product))
            point = candidate
            value = new_value
            gradient = new_gradient
            step = _next_step(gradient, history, curvature)
            if -np.vdot(gradient, step) <= tolerance * value:
                break
        return point


def _next_step(gradient: Floats, history: deque[tuple[Floats, Floats, float]], curvature: Floats) -> Floats:
    """The two-loop recursion. `history` has earlier steps, the gradient's change in each, and their dot product."""
    step = -gradient
    coefficients = []
    for earlier_step, change, product in reversed(history):
        coefficients.append(np.vdot(earlier_step, step) / product)
        step -= coefficients[-1] * change
    step /= curvature
    if history:
        _, change, product = history[-1]
        step *= product / np.vdot(change, change / curvature)
    for (earlier_step, change, product), coefficient in zip(history, reversed(coefficients), strict=True):
        step += (coefficient - np.vdot(change, step) / product) * earlier_step
    return step
