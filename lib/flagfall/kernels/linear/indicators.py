"""Products with the indicators of category columns, which are never filled in.

`places` is a (category column, row) array of the indicator that is 1, or -1 for none. With `Z` the
(row, indicator) matrix that it stands for, each kernel adds to the (indicator, column) array `sums`.
"""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def add_level_sums(places: Array, columns: Doubles, sums: Doubles) -> None:
    """`Z.T @ columns.T`, for a (column, row) array."""
    for i in range(places.shape[1]):
        for category in range(len(places)):
            place = places[category, i]
            if place >= 0:
                for column in range(len(columns)):
                    sums[place, column] += columns[column, i]


@kernel
def add_gram_product(places: Array, vectors: Doubles, sums: Doubles) -> None:
    """`Z.T @ Z @ vectors`."""
    row = np.empty(vectors.shape[1])
    for i in range(places.shape[1]):
        row[:] = 0
        for category in range(len(places)):
            place = places[category, i]
            if place >= 0:
                for column in range(len(row)):
                    row[column] += vectors[place, column]
        for category in range(len(places)):
            place = places[category, i]
            if place >= 0:
                for column in range(len(row)):
                    sums[place, column] += row[column]
