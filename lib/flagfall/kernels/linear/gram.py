"""Sums of products that BLAS is slow at: of a few long columns, and of indicators."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel

MAX_COLUMNS = 20
STEP = 256  # rows that stay in the first-level cache


def symmetric_product(left: Doubles, right: Doubles) -> Doubles:
    """`left @ right.T` for (column, row) arrays, where that is known to be symmetric."""
    return _symmetric_product(left, right) if len(left) <= MAX_COLUMNS else left @ right.T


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


@kernel
def add_indicator_products(
    places: Array, numbers: Doubles, before: int, weights: Doubles, half: Doubles
) -> None:
    """Add to each indicator's line of `half` its products with the numbers and with earlier indicators.

    The first `before` of the numbers' columns lie before the indicators, and the others after them.
    """
    row, gap = np.empty(len(numbers)), len(half) - len(numbers)
    for i in range(places.shape[1]):
        weight = weights[i] if len(weights) else 1.0
        for column in range(len(numbers)):
            row[column] = weight * numbers[column, i]
        for one in range(len(places)):
            place = places[one, i]
            if place > 0:
                for column in range(before):
                    half[place, column] += row[column]
                for column in range(before, len(numbers)):
                    half[place, gap + column] += row[column]
                for other in range(one):
                    half[place, places[other, i]] += weight * (places[other, i] > 0)
                half[place, place] += weight / 2
