"""Distances between all pairs of a few thousand rows."""

import numpy as np

from flagfall.kernels.arrays import Array, Floats

_TILE_VALUES = 1 << 17  # distances computed at once


def all_distances(rows: Array) -> Floats:
    """Return the square matrix of Euclidean distances between `rows`, a (row, column) array.

    They come from matrix products in float64, a tile at a time, so that only the result is large.
    """
    size, width = rows.shape
    centred = rows - rows.mean(0, dtype=float)
    squared_norms = np.square(centred).sum(1)
    ones = np.ones(size)
    # With two more columns, one product gives all of `-2 a.b + |a|^2 + |b|^2`.
    left = np.column_stack([-2 * centred, squared_norms, ones])
    right = np.vstack([centred.T, ones, squared_norms])

    distances = np.empty((size, size), np.float32)
    # Each tile reads all of `right`, so wide rows get taller tiles.
    tile_rows = max(_TILE_VALUES // size, width // 4, 1)
    for start in range(0, size, tile_rows):
        part = slice(start, start + tile_rows)
        tile = distances[part]
        np.abs(left[part] @ right, out=tile, casting="same_kind")  # rounding can make a square negative
        np.sqrt(tile, out=tile)
    np.fill_diagonal(distances, 0)
    return distances
