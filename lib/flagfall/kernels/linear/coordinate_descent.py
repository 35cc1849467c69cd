"""The lasso and elastic net on sums of products. Importing scikit-learn's takes as long as fitting a month."""

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.kernels.jit import kernel

MAX_SWEEPS = 5000
TOLERANCE = 1e-16  # of the target's variance: the gain below which a sweep has converged


@kernel
def penalised_path(
    products: Doubles, with_target: Doubles, variance: float, l1: Doubles, l2: Doubles
) -> Doubles:
    """For each pair of penalties, by coordinate descent from the weights of the pair before.

    `products` and `with_target` are means over centred rows.
    """
    width = len(with_target)
    path, weights, unexplained = np.empty((len(l1), width)), np.zeros(width), with_target.copy()
    for place in range(len(l1)):
        for _ in range(MAX_SWEEPS):
            gain = 0.0
            for column in range(width):
                own = products[column, column]
                pull = unexplained[column] + own * weights[column]
                shrunk = max(pull - l1[place], 0.0) + min(pull + l1[place], 0.0)
                step = shrunk / (own + l2[place]) - weights[column] if own > 0 else 0.0
                if step != 0:
                    weights[column] += step
                    gain = max(gain, own * step * step)
                    for other in range(width):
                        unexplained[other] -= step * products[column, other]
            if gain <= TOLERANCE * variance:
                break
        for column in range(width):
            path[place, column] = weights[column]
    return path
