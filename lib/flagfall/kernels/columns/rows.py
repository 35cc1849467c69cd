"""A block of rows as kernels see it: stored column by column, and scaled on the way in.

A kernel works on one tile at a time: a (column, row) array of `TILE` scaled rows.
"""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Floats, read_only, round_up
from flagfall.kernels.jit import kernel

TILE = 512  # rows worked on at once: a few columns of them stay in the first-level cache
GROUP = 4  # columns that one vectorised loop handles
UNWEIGHTED = np.empty(0, np.float32)
_CACHE_LINE_VALUES = 16


class ScaledRows(NamedTuple):
    """Rows that are scaled as they are read: row `i` is `(values[:, i] + shift) * scale`."""

    values: Floats  # (column, row)
    size: int  # the number of rows, which `values` may exceed
    shift: Floats
    scale: Floats
    weights: Floats = UNWEIGHTED  # one for each row, or empty if all are 1

    @classmethod
    def of(cls, columns: Array, weights: Array = UNWEIGHTED) -> Self:
        """Wrap `columns`, a (column, row) array that is already scaled, and its rows' `weights`."""
        width, size = columns.shape
        return cls(
            values=read_only(np.ascontiguousarray(columns, np.float32)),
            size=size,
            shift=np.zeros(width, np.float32),
            scale=np.ones(width, np.float32),
            weights=np.array(weights, np.float32),
        )

    def take(self, indices: Array) -> Floats:
        """Return the rows at `indices`, scaled, as a (row, column) array."""
        return (self.values.take(indices, axis=1).T + self.shift) * self.scale


@kernel
def new_tile(width: int) -> Floats:
    """Return a tile of zeros for `width` columns, with more columns to fill up the last group."""
    groups = (width + GROUP - 1) // GROUP
    return np.zeros((groups * GROUP, TILE), np.float32)


@kernel
def load_tile(rows: ScaledRows, start: int, size: int, tile: Floats, weights: Floats) -> None:
    """Scale `size` of the `rows`, from `start` on, into `tile`. If they have weights, copy those to `weights`."""
    for column in range(len(rows.shift)):
        shift = rows.shift[column]
        scale = rows.scale[column]
        source = rows.values[column, start:]
        target = tile[column]
        for i in range(size):
            target[i] = (source[i] + shift) * scale
    if len(rows.weights):
        source = rows.weights[start:]
        for i in range(size):
            weights[i] = source[i]


def pad_columns(points: Array) -> Floats:
    """Return `points`, a (point, column) array, with zeros added to make as many columns as a tile has."""
    count, width = points.shape
    padded = np.zeros((count, round_up(width, GROUP)), np.float32)
    padded[:, :width] = points
    return padded


def transposed(rows: ScaledRows) -> Floats:
    """Return all the `rows`, scaled, as a read-only (row, column) array."""
    target = np.empty((rows.size, len(rows.shift)), np.float32)
    _transpose(rows, target)
    return read_only(target)


@kernel
def _transpose(rows: ScaledRows, target: Floats) -> None:
    for start in range(0, rows.size, _CACHE_LINE_VALUES):
        stop = min(start + _CACHE_LINE_VALUES, rows.size)
        for column in range(len(rows.shift)):
            shift = rows.shift[column]
            scale = rows.scale[column]
            for i in range(start, stop):
                row = np.uint64(i)
                target[row, column] = (rows.values[column, row] + shift) * scale


def by_column(rows: Array, shift: Array, scale: Array) -> Floats:
    """Return `(rows + shift) * scale` as a (column, row) array. It is computed in the precision of `rows`."""
    size, width = rows.shape
    target = np.empty((width, size), np.float32)
    _by_column(read_only(rows), shift.astype(rows.dtype), scale.astype(rows.dtype), target)
    return target


@kernel
def _by_column(rows: Array, shift: Array, scale: Array, target: Floats) -> None:
    for start in range(0, len(rows), TILE):
        tile_rows = rows[start : start + TILE]
        for column in range(rows.shape[1]):
            scaled = target[column, start:]
            column_shift = shift[column]
            column_scale = scale[column]
            for i in range(len(tile_rows)):
                scaled[i] = (tile_rows[i, column] + column_shift) * column_scale


@kernel
def gather(values: Array, rows: Array) -> Array:
    """Return `values[:, rows]`, several times as fast as NumPy."""
    taken = np.empty((len(values), len(rows)), values.dtype)
    for column in range(len(values)):
        source = values[column]
        target = taken[column]
        for i in range(len(rows)):
            target[i] = source[rows[i]]
    return taken
