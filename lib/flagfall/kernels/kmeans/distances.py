"""Distances between all pairs of a few thousand rows."""

import numpy as np

from flagfall.kernels.arrays import Array, Floats

TILE_VALUES = 1 << 17


def all_distances(rows: Array) -> Floats:
    """By matrix products in float64, a tile at a time, so that only the result is large."""
    centred = rows - rows.mean(0, dtype=float)
    norms, ones = np.square(centred).sum(1), np.ones(len(rows))
    left, right = np.column_stack([-2 * centred, norms, ones]), np.vstack([centred.T, ones, norms])
    distances = np.empty((len(rows),) * 2, np.float32)
    step = max(TILE_VALUES // len(rows), rows.shape[1] // 4, 1)
    for start in range(0, len(rows), step):
        tile = np.abs(
            left[start : start + step] @ right, out=distances[start : start + step], casting="same_kind"
        )
        np.sqrt(tile, out=tile)
    np.fill_diagonal(distances, 0)
    return distances
