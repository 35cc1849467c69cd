"""Products with the indicator (one-hot) matrix `Z` of some category columns, which is never filled in.

`Z` is (row, indicator). It is given by `indices`, a (category column, row) array of the indicator that is 1,
or -1 for none.
"""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def add_level_sums(indices: Array, columns: Doubles, sums: Doubles) -> None:
    """Add `Z.T @ columns.T` to `sums`, where `indices` gives `Z`, and `columns` is a (column, row) array."""
    for i in range(indices.shape[1]):
        for category in range(len(indices)):
            indicator = indices[category, i]
            if indicator >= 0:
                for column in range(len(columns)):
                    sums[indicator, column] += columns[column, i]


@kernel
def add_gram_product(indices: Array, vectors: Doubles, weights: Doubles, sums: Doubles) -> None:
    """Add `Z.T @ diag(weights) @ Z @ vectors` to `sums`, where `indices` gives `Z`.

    `vectors` and `sums` are (indicator, column) arrays. `weights` has one for each row, or is empty if all are 1.
    """
    product_row = np.empty(vectors.shape[1])  # one row of `Z @ vectors`
    for i in range(indices.shape[1]):
        weight = weights[i] if len(weights) else 1.0
        product_row[:] = 0
        for category in range(len(indices)):
            indicator = indices[category, i]
            if indicator >= 0:
                for column in range(len(product_row)):
                    product_row[column] += vectors[indicator, column]
        for category in range(len(indices)):
            indicator = indices[category, i]
            if indicator >= 0:
                for column in range(len(product_row)):
                    sums[indicator, column] += weight * product_row[column]
