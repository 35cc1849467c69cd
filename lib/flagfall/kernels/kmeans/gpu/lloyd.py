"""Rows on a card, and a Lloyd step over all of them in a few launches."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import cupy
import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.gpu.launching import THREADS, Kernel, thread_blocks
from flagfall.kernels.kmeans.nearest import Totals

MAX_NARROW_COLUMNS = 16
MAX_REGISTER_SUMS = 64
VALUES_LOADED_AT_ONCE, MAX_ROWS_AT_ONCE = 16, 4  # by one thread
MAX_TOTALS = 1 << 20  # in all their copies, which then stay in the card's cache
TILE_VALUES = 1 << 25  # of rows that CuPy works on at once
TILE_COSINES = 1 << 28
WARP = 32
MANY_CENTERS, LOADS_FOR_MANY_CENTERS = 256, 8

CardArray = Any


class Assignment(NamedTuple):
    """Each row's nearest centre and its squared distance from it."""

    labels: CardArray
    distances: CardArray

    @classmethod
    def empty(cls, size: int) -> "Assignment":
        return cls(cupy.empty(size, np.int32), cupy.empty(size, np.float32))

    @property
    def is_wanted(self) -> bool:
        return len(self.labels) > 0


class CardRows(ABC):
    """Scaled rows on the current card. They are all put there before the first step."""

    values: CardArray  # (row, column)

    def __init__(self, size: int, is_weighted: bool) -> None:
        self.size = size
        self.is_weighted = is_weighted
        self.weights = cupy.empty(size if is_weighted else 0, np.float32)
        self._no_assignment = Assignment.empty(0)

    def put_columns(self, start: int, rows: ScaledRows) -> None:
        """Copy stored columns as they lie, and scale them on the card."""
        columns = cupy.asarray(rows.values)[:, : rows.size]
        shift, scale = cupy.asarray(np.stack([rows.shift, rows.scale])[:, :, None])
        columns += shift
        cupy.multiply(columns, scale, out=self.values[start : start + rows.size].T)

    def put_rows(self, start: int, rows: Floats) -> None:
        self.values[start : start + len(rows)] = cupy.asarray(rows)

    def put_weights(self, start: int, weights: Floats) -> None:
        self.weights[start : start + len(weights)] = cupy.asarray(weights)

    def totals(self, centers: Array) -> Totals:
        return self._step(centers, self._no_assignment)

    def assign(self, centers: Array) -> tuple[Assignment, Totals]:
        assignment = Assignment.empty(self.size)
        return assignment, self._step(centers, assignment)

    def _step(self, centers: Array, assignment: Assignment) -> Totals:
        k, width = centers.shape
        length = 1 + k * (width + 1)
        lines = cupy.zeros((self._copies(k, length), length))
        self._add_up(cupy.asarray(np.ascontiguousarray(centers, np.float32)), lines, assignment)
        line = (lines.sum(0) if len(lines) > 1 else lines[0]).get()
        by_center = line[1:].reshape(k, width + 1)
        return Totals(by_center[:, :width], by_center[:, width], float(line[0]))

    def _copies(self, k: int, length: int) -> int:
        return max(1, min(MAX_TOTALS // length, thread_blocks(self.size)))

    @abstractmethod
    def _add_up(self, centers: CardArray, lines: CardArray, assignment: Assignment) -> None: ...


class NarrowRows(CardRows):
    """Stored column by column, so that neighbouring threads read neighbouring values."""

    def __init__(self, size: int, width: int, is_weighted: bool) -> None:
        super().__init__(size, is_weighted)
        self._rows_at_once = min(VALUES_LOADED_AT_ONCE // width, MAX_ROWS_AT_ONCE)
        self._columns = cupy.zeros((width, _round_up(size, THREADS * self._rows_at_once)), np.float32)
        self.values = self._columns[:, :size].T

    def _k_in_registers(self, k: int) -> int:
        return k if k * (len(self._columns) + 1) <= MAX_REGISTER_SUMS else 0

    def _copies(self, k: int, length: int) -> int:
        return 1 if self._k_in_registers(k) else super()._copies(k, length)

    def _add_up(self, centers: CardArray, lines: CardArray, assignment: Assignment) -> None:
        width, stride = self._columns.shape
        k = len(centers)
        kernel = Kernel(
            "narrow_step",
            (
                width,
                self._k_in_registers(k),
                THREADS,
                self._rows_at_once,
                self.is_weighted,
                assignment.is_wanted,
            ),
        )
        kernel.launch(
            -(-self.size // self._rows_at_once),
            (self._columns, stride, self.weights, self.size, centers, k, lines, len(lines), *assignment),
        )


class Directions(NamedTuple):
    """Points as float16 vectors of length 1, which tensor cores multiply fast, and their true lengths."""

    units: CardArray
    lengths: CardArray

    @classmethod
    def of(cls, points: CardArray, origin: CardArray, count: int) -> "Directions":
        """`count` of them: any after the points themselves are infinitely far."""
        size, width = points.shape
        units = cupy.zeros((count, _round_up(width, 8)), np.float16)  # tensor cores take columns in eights
        lengths = cupy.full(count, np.inf, np.float32)
        for part in _tiles(size, TILE_VALUES // width):
            moved = points[part] - origin
            lengths[part] = cupy.sqrt((moved * moved).sum(1))
            moved /= cupy.maximum(lengths[part, None], np.finfo(np.float32).tiny)
            units[part, :width] = moved
        return cls(units, lengths)


class WideRows(CardRows):
    """Stored row by row. A rough matrix product leaves a few centres for the kernel to compare exactly."""

    def __init__(self, size: int, width: int, is_weighted: bool) -> None:
        super().__init__(size, is_weighted)
        self.values = cupy.empty((size, width), np.float32)

    @cached_property
    def _origin(self) -> CardArray:
        """Near the rows' mean. From a far origin all would point the same way, and few centres be ruled out."""
        some = self.values[:: max(1, self.size // 1024)]
        return some.sum(0) / np.float32(len(some))

    @cached_property
    def _directions(self) -> Directions:
        return Directions.of(self.values, self._origin, self.size)

    def _add_up(self, centers: CardArray, lines: CardArray, assignment: Assignment) -> None:
        k, width = centers.shape
        loads_at_once = LOADS_FOR_MANY_CENTERS if k >= MANY_CENTERS else 1
        padded_k = _round_up(k, WARP * loads_at_once)
        of_centers = Directions.of(centers, self._origin, padded_k)
        kernel = Kernel("wide_step", (loads_at_once, self.is_weighted, assignment.is_wanted))
        for part in _tiles(self.size, TILE_COSINES // padded_k):
            size = part.stop - part.start
            cosines = self._directions.units[part].dot(of_centers.units.T)
            rows = (self.values[part], width, self.weights[part], size)
            outputs = (lines, len(lines), assignment.labels[part], assignment.distances[part])
            bounds = (cosines.view(np.int16), padded_k, self._directions.lengths[part], of_centers.lengths)
            kernel.launch(size * WARP, (*rows, centers, k, *outputs, *bounds))
            del cosines, bounds  # so that the next tile's cosines take their place


def empty_rows(size: int, width: int, is_weighted: bool) -> CardRows:
    kind = NarrowRows if width <= MAX_NARROW_COLUMNS else WideRows
    return kind(size, width, is_weighted)


def bytes_per_row(width: int) -> int:
    """With its weight and its assignment."""
    if width <= MAX_NARROW_COLUMNS:
        return 4 * width + 12
    return 4 * width + 2 * _round_up(width, 8) + 16


def _tiles(size: int, most: int) -> list[slice]:
    step = max(most, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
