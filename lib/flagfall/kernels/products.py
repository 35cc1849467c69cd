"""Sums of products of a few long columns, at which BLAS is several times slower."""

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.kernels.jit import kernel

MOST_COLUMNS = 20
STEP = 256  # rows that stay in the first-level cache


def symmetric_product(left: Doubles, right: Doubles) -> Doubles:
    """`left @ right.T` for (column, row) arrays, where that is known to be symmetric."""
    return _symmetric_product(left, right) if len(left) <= MOST_COLUMNS else left @ right.T


@kernel
def _symmetric_product(left: Doubles, right: Doubles) -> Doubles:
    sums = np.zeros((len(left), len(left)))
    for start in range(0, left.shape[1], STEP):
        stop = np.uint64(min(start + STEP, left.shape[1]))
        for one in range(len(left)):
            for other in range(one + 1):
                total = 0.0
                for i in range(np.uint64(start), stop):
                    total += left[one, i] * right[other, i]
                sums[one, other] += total
                sums[other, one] = sums[one, other]
    return sums
