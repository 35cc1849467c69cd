"""Importance sampling of rows, in one pass and without a random number for each row."""

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.columns.rows import TILE, ScaledRows, load_tile, new_tile
from flagfall.kernels.jit import kernel


@kernel
def draw_rows(rows: ScaledRows, base: float, slope: float, phase: float) -> tuple[Array, Floats]:
    """Choose each of the `rows` with probability `weight * (base + slope * squared norm)`, capped at 1.

    This is systematic sampling: the probabilities are laid end to end, and a row is taken wherever their
    running total plus `phase`, a random number in [0, 1), reaches a whole number.

    Returns:
        The chosen rows' indices, and weights that make any weighted sum over them unbiased.
    """
    chosen = np.empty(rows.size, np.int32)
    chosen_weights = np.empty(rows.size, np.float32)
    count = 0
    tile = new_tile(len(rows.shift))
    weights = np.ones(TILE, np.float32)
    probabilities = np.empty(TILE, np.float32)
    until_next = 1.0 - phase
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)

        for i in range(size):
            probabilities[i] = base
        for column in range(len(rows.shift)):
            for i in range(size):
                probabilities[i] += np.float32(slope) * tile[column, i] * tile[column, i]
        tile_total = np.float32(0)
        for i in range(size):
            probabilities[i] = min(probabilities[i] * weights[i], np.float32(1))
            tile_total += probabilities[i]

        if tile_total < until_next:  # no row of this tile is taken
            until_next -= tile_total
            continue
        for i in range(size):
            until_next -= probabilities[i]
            if until_next <= 0 and probabilities[i] > 0:
                until_next += 1
                chosen[count] = start + i
                chosen_weights[count] = weights[i] / probabilities[i]
                count += 1
    return chosen[:count], chosen_weights[:count]
