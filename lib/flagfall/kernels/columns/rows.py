"""A block of rows as kernels see it: stored column by column, and scaled on the way in."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Floats, read_only
from flagfall.kernels.jit import kernel

TILE = 512  # rows worked on at once: a few columns of them stay in the first-level cache
GROUP = 4  # columns that one vectorised loop handles
UNWEIGHTED = np.empty(0, np.float32)


class ScaledRows(NamedTuple):
    """Row `i` is `(values[:, i] + shift) * scale`, for `i` below `size`."""

    values: Floats
    size: int
    shift: Floats
    scale: Floats
    weights: Floats = UNWEIGHTED

    @classmethod
    def of(cls, columns: Array, weights: Array = UNWEIGHTED) -> Self:
        """Wrap a (column, row) array that is already scaled."""
        width, size = columns.shape
        values = read_only(np.ascontiguousarray(columns, np.float32))
        shift, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
        return cls(values, size, shift, scale, np.array(weights, np.float32))

    def take(self, chosen: Array) -> Floats:
        """Some rows, scaled, as a (row, column) array."""
        return (self.values.take(chosen, axis=1).T + self.shift) * self.scale


@kernel
def new_tile(width: int) -> Floats:
    """Room for one tile. Columns that fill up the last group stay zero."""
    return np.zeros((-(-width // GROUP) * GROUP, TILE), np.float32)


@kernel
def load_tile(rows: ScaledRows, start: int, size: int, tile: Floats, weights: Floats) -> None:
    """Scale `size` rows into `tile`. `weights` is left alone when the rows have none."""
    for column in range(len(rows.shift)):
        shift, scale = rows.shift[column], rows.scale[column]
        source, target = rows.values[column, start:], tile[column]
        for i in range(size):
            target[i] = (source[i] + shift) * scale
    if len(rows.weights):
        source = rows.weights[start:]
        for i in range(size):
            weights[i] = source[i]


@kernel
def _transpose(rows: ScaledRows, target: Floats) -> None:
    for start in range(0, rows.size, 16):
        stop = min(start + 16, rows.size)
        for column in range(len(rows.shift)):
            shift, scale = rows.shift[column], rows.scale[column]
            for i in range(start, stop):
                target[np.uint64(i), column] = (rows.values[column, np.uint64(i)] + shift) * scale


def transposed(rows: ScaledRows) -> Floats:
    """All rows, scaled, as a (row, column) array."""
    target = np.empty((rows.size, len(rows.shift)), np.float32)
    _transpose(rows, target)
    return read_only(target)


@kernel
def _by_column(rows: Array, shift: Array, scale: Array, target: Floats) -> None:
    for start in range(0, len(rows), TILE):
        some = rows[start : start + TILE]
        for column in range(rows.shape[1]):
            line, plus, times = target[column, start:], shift[column], scale[column]
            for i in range(len(some)):
                line[i] = (some[i, column] + plus) * times


def by_column(rows: Array, shift: Array, scale: Array) -> Floats:
    """A (row, column) array, scaled in its own precision, as a (column, row) one."""
    target = np.empty(rows.shape[::-1], np.float32)
    _by_column(read_only(rows), shift.astype(rows.dtype), scale.astype(rows.dtype), target)
    return target


def pad_columns(points: Array) -> Floats:
    """A (point, column) array with as many columns as a tile has."""
    count, width = points.shape
    padded = np.zeros((count, -(-width // GROUP) * GROUP), np.float32)
    padded[:, :width] = points
    return padded
