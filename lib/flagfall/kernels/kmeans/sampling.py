"""Importance sampling of rows, in one sweep and without a random number for each row."""

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.columns.rows import TILE, ScaledRows, load_tile, new_tile
from flagfall.kernels.jit import kernel


@kernel
def draw_rows(rows: ScaledRows, base: float, slope: float, phase: float) -> tuple[Array, Floats]:
    """Choose each row with chance `weight * (base + slope * squared length)`, capped at 1.

    The chances are laid end to end and a row is taken at every whole step from `phase`. Returns the
    rows' numbers, and weights that make any weighted sum over them unbiased.
    """
    chosen, stands_for, count = np.empty(rows.size, np.int32), np.empty(rows.size, np.float32), 0
    tile, weights = new_tile(len(rows.shift)), np.ones(TILE, np.float32)
    chances = np.empty(TILE, np.float32)
    ahead = 1.0 - phase
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)
        for i in range(size):
            chances[i] = base
        for column in range(len(rows.shift)):
            for i in range(size):
                chances[i] += np.float32(slope) * tile[column, i] * tile[column, i]
        total = np.float32(0)
        for i in range(size):
            chances[i] = min(chances[i] * weights[i], np.float32(1))
            total += chances[i]
        if total < ahead:
            ahead -= total
            continue
        for i in range(size):
            ahead -= chances[i]
            if ahead <= 0 and chances[i] > 0:
                ahead += 1
                chosen[count], stands_for[count] = start + i, weights[i] / chances[i]
                count += 1
    return chosen[:count], stands_for[:count]
