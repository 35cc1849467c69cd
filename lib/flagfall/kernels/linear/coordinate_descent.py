"""The lasso and elastic net, by coordinate descent on the Gram matrix.

scikit-learn has the same solver, but importing it takes as long as fitting a month of taxi trips.
"""

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.kernels.jit import kernel

_MAX_SWEEPS = 5000
_TOLERANCE = 1e-16  # as a share of the target's variance: the gain below which a sweep has converged


@kernel
def penalised_path(gram: Doubles, with_target: Doubles, variance: float, l1: Doubles, l2: Doubles) -> Doubles:
    """Fit the weights for each pair of penalties, starting from those of the pair before.

    Each fit minimises `mean((y - X @ w)**2) / 2 + l1 * sum(abs(w)) + l2 * sum(w**2) / 2`, for centred X and y.

    Args:
        gram: `X.T @ X`, divided by the number of rows.
        with_target: `X.T @ y`, divided likewise.
        variance: The variance of y, which scales the test for convergence.
        l1: The lasso penalty of each fit.
        l2: The ridge penalty of each fit.

    Returns:
        The weights, as a (fit, column) array.
    """
    width = len(with_target)
    path = np.empty((len(l1), width))
    weights = np.zeros(width)
    with_residual = with_target.copy()  # each column's covariance with `y - X @ weights`
    for fit in range(len(l1)):
        for _ in range(_MAX_SWEEPS):
            largest_gain = 0.0
            for column in range(width):
                diagonal = gram[column, column]
                if not diagonal > 0:  # a constant column keeps its weight of zero
                    continue
                unpenalised = with_residual[column] + diagonal * weights[column]
                soft_thresholded = max(unpenalised - l1[fit], 0.0) + min(unpenalised + l1[fit], 0.0)
                step = soft_thresholded / (diagonal + l2[fit]) - weights[column]
                if step != 0:
                    weights[column] += step
                    largest_gain = max(largest_gain, diagonal * step * step)
                    for other in range(width):
                        with_residual[other] -= step * gram[column, other]
            if largest_gain <= _TOLERANCE * variance:
                break
        for column in range(width):
            path[fit, column] = weights[column]
    return path
