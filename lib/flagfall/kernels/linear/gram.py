"""The Gram matrices that BLAS is slow at: those of a few long columns, and those of category indicators."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel

_MAX_COLUMNS = 20  # above this, BLAS is faster
_TILE_ROWS = 256  # they stay in the first-level cache


def symmetric_product(left: Doubles, right: Doubles) -> Doubles:
    """Return `left @ right.T` for two (column, row) arrays whose product is known to be symmetric."""
    if len(left) > _MAX_COLUMNS:
        return left @ right.T
    return _symmetric_product(left, right)


@kernel
def _symmetric_product(left: Doubles, right: Doubles) -> Doubles:
    width, size = left.shape
    product = np.zeros((width, width))
    for start in range(0, size, _TILE_ROWS):
        stop = np.uint64(min(start + _TILE_ROWS, size))
        for column in range(width):
            for other in range(column + 1):
                total = 0.0
                for i in range(np.uint64(start), stop):
                    total += left[column, i] * right[other, i]
                product[column, other] += total
                product[other, column] = product[column, other]
    return product


@kernel
def add_indicator_products(
    indices: Array, numbers: Doubles, first_indicator: int, weights: Doubles, half: Doubles
) -> None:
    """Add the entries of a weighted Gram matrix that involve an indicator, without filling the indicators in.

    The design matrix has some numeric columns, then all the indicators, then the other numeric columns.

    Args:
        indices: A (category column, row) array of the design column that is 1, or -1 for none.
            Column 0 is never an indicator, so 0 also means none.
        numbers: The numeric columns, as a (column, row) array.
        first_indicator: How many of them come before the indicators.
        weights: One for each row, or empty if all are 1.
        half: A square array, added to in place, such that `half + half.T` is the Gram matrix.
    """
    weighted_row = np.empty(len(numbers))
    indicator_count = len(half) - len(numbers)
    for i in range(indices.shape[1]):
        weight = weights[i] if len(weights) else 1.0
        for column in range(len(numbers)):
            weighted_row[column] = weight * numbers[column, i]
        for category in range(len(indices)):
            indicator = indices[category, i]
            if indicator > 0:
                for column in range(first_indicator):
                    half[indicator, column] += weighted_row[column]
                for column in range(first_indicator, len(numbers)):
                    half[indicator, indicator_count + column] += weighted_row[column]
                for earlier_category in range(category):
                    # Branch-free: a category with no indicator adds zero to column 0.
                    other = indices[earlier_category, i]
                    half[indicator, max(other, 0)] += weight * (other > 0)
                half[indicator, indicator] += weight / 2
