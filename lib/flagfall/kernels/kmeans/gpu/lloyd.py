"""Rows on a GPU, and a Lloyd step over all of them in a few launches."""

from abc import ABC, abstractmethod
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import cupy
import numpy as np

from flagfall.kernels.arrays import Array, Floats, round_up
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.gpu.launching import THREADS, GpuKernel, thread_blocks
from flagfall.kernels.kmeans.nearest import ClusterTotals

MAX_NARROW_COLUMNS = 16
MAX_REGISTER_SUMS = 64  # of one thread
VALUES_LOADED_AT_ONCE = 16  # by one thread
MAX_ROWS_AT_ONCE = 4  # likewise
MAX_ACCUMULATOR_VALUES = 1 << 20  # in all copies together, which then stay in the GPU's cache
TILE_VALUES = 1 << 25  # of rows that CuPy works on at once
TILE_COSINES = 1 << 28
WARP = 32  # as in `device_code`, which is slow to import
MANY_CENTERS = 256
LOADS_FOR_MANY_CENTERS = 8
TENSOR_CORE_COLUMNS = 8  # tensor cores take columns in eights
ORIGIN_SAMPLE_ROWS = 1024

GpuArray = Any


class Assignment(NamedTuple):
    """Each row's nearest centre and its squared distance from it."""

    labels: GpuArray
    distances: GpuArray

    @classmethod
    def empty(cls, size: int) -> "Assignment":
        """Return room on the current GPU for `size` rows."""
        return cls(cupy.empty(size, np.int32), cupy.empty(size, np.float32))

    @property
    def has_room(self) -> bool:
        """Whether a kernel should fill it. A step that needs only the totals passes one of size 0."""
        return len(self.labels) > 0


class GpuRows(ABC):
    """Scaled rows on the current GPU. They are all put there before the first step."""

    values: GpuArray  # (row, column)

    def __init__(self, size: int, is_weighted: bool) -> None:
        self.size = size
        self.is_weighted = is_weighted
        self.weights = cupy.empty(size if is_weighted else 0, np.float32)
        self._no_assignment = Assignment.empty(0)

    def put_columns(self, start: int, rows: ScaledRows) -> None:
        """Store `rows` from row `start` on. Their columns are copied as they lie, and scaled on the GPU."""
        columns = cupy.asarray(rows.values)[:, : rows.size]
        shift, scale = cupy.asarray(np.stack([rows.shift, rows.scale])[:, :, None])
        columns += shift
        cupy.multiply(columns, scale, out=self.values[start : start + rows.size].T)

    def put_rows(self, start: int, rows: Floats) -> None:
        """Store `rows`, a (row, column) array that is already scaled, from row `start` on."""
        self.values[start : start + len(rows)] = cupy.asarray(rows)

    def put_weights(self, start: int, weights: Floats) -> None:
        """Store the `weights` of the rows from `start` on."""
        self.weights[start : start + len(weights)] = cupy.asarray(weights)

    def totals(self, centers: Array) -> ClusterTotals:
        """Assign each row to the nearest of the `centers`, and return the totals."""
        return self._step(centers, self._no_assignment)

    def assign(self, centers: Array) -> tuple[Assignment, ClusterTotals]:
        """Return the rows' assignment to `centers`, which stays on the GPU, and its totals."""
        assignment = Assignment.empty(self.size)
        return assignment, self._step(centers, assignment)

    def _step(self, centers: Array, assignment: Assignment) -> ClusterTotals:
        k, width = centers.shape
        length = 1 + k * (width + 1)  # the inertia, then each centre's sums and weight
        accumulators = cupy.zeros((self._accumulator_count(k, length), length))
        self._launch(cupy.asarray(np.ascontiguousarray(centers, np.float32)), accumulators, assignment)
        merged_on_gpu = accumulators.sum(0) if len(accumulators) > 1 else accumulators[0]
        merged = merged_on_gpu.get()
        by_center = merged[1:].reshape(k, width + 1)
        return ClusterTotals(sums=by_center[:, :width], weights=by_center[:, width], inertia=float(merged[0]))

    def _accumulator_count(self, k: int, length: int) -> int:
        return max(1, min(MAX_ACCUMULATOR_VALUES // length, thread_blocks(self.size)))

    @abstractmethod
    def _launch(self, centers: GpuArray, accumulators: GpuArray, assignment: Assignment) -> None: ...


class _NarrowRows(GpuRows):
    """Stored column by column, so that neighbouring threads read neighbouring values."""

    def __init__(self, size: int, width: int, is_weighted: bool) -> None:
        super().__init__(size, is_weighted)
        self._rows_at_once = min(VALUES_LOADED_AT_ONCE // width, MAX_ROWS_AT_ONCE)
        self._columns = cupy.zeros((width, round_up(size, THREADS * self._rows_at_once)), np.float32)
        self.values = self._columns[:, :size].T

    def _k_in_registers(self, k: int) -> int:
        width = len(self._columns)
        return k if k * (width + 1) <= MAX_REGISTER_SUMS else 0

    def _accumulator_count(self, k: int, length: int) -> int:
        if self._k_in_registers(k):  # each warp adds only once, at its end
            return 1
        return super()._accumulator_count(k, length)

    def _launch(self, centers: GpuArray, accumulators: GpuArray, assignment: Assignment) -> None:
        width, stride = self._columns.shape
        k = len(centers)
        layout = (width, self._k_in_registers(k), THREADS, self._rows_at_once)
        kernel = GpuKernel("narrow_step", (*layout, self.is_weighted, assignment.has_room))
        rows = (self._columns, stride, self.weights, self.size)
        outputs = (accumulators, len(accumulators), assignment.labels, assignment.distances)
        kernel.launch(ceil(self.size / self._rows_at_once), (*rows, centers, k, *outputs))


class _Directions(NamedTuple):
    """Points as float16 vectors of length 1, which tensor cores multiply fast, and their true lengths."""

    units: GpuArray
    lengths: GpuArray

    @classmethod
    def of(cls, points: GpuArray, origin: GpuArray, count: int) -> "_Directions":
        """The directions of `points` from `origin`, padded to `count` with points that are infinitely far."""
        size, width = points.shape
        units = cupy.zeros((count, round_up(width, TENSOR_CORE_COLUMNS)), np.float16)
        lengths = cupy.full(count, np.inf, np.float32)
        for part in _tiles(size, TILE_VALUES // width):
            moved = points[part] - origin
            lengths[part] = cupy.sqrt((moved * moved).sum(1))
            moved /= cupy.maximum(lengths[part, None], np.finfo(np.float32).tiny)
            units[part, :width] = moved
        return cls(units, lengths)


class _WideRows(GpuRows):
    """Stored row by row. A rough matrix product leaves a few centres for the kernel to compare exactly."""

    def __init__(self, size: int, width: int, is_weighted: bool) -> None:
        super().__init__(size, is_weighted)
        self.values = cupy.empty((size, width), np.float32)

    @cached_property
    def _origin(self) -> GpuArray:
        """Near the rows' mean. From a far origin all would point the same way, and few centres be ruled out."""
        stride = max(1, self.size // ORIGIN_SAMPLE_ROWS)
        sample = self.values[::stride]
        return sample.sum(0) / np.float32(len(sample))

    @cached_property
    def _directions(self) -> _Directions:
        return _Directions.of(self.values, self._origin, self.size)

    def _launch(self, centers: GpuArray, accumulators: GpuArray, assignment: Assignment) -> None:
        k, width = centers.shape
        loads_at_once = LOADS_FOR_MANY_CENTERS if k >= MANY_CENTERS else 1
        padded_k = round_up(k, WARP * loads_at_once)
        center_units, center_lengths = _Directions.of(centers, self._origin, padded_k)
        kernel = GpuKernel("wide_step", (loads_at_once, self.is_weighted, assignment.has_room))
        for part in _tiles(self.size, TILE_COSINES // padded_k):
            size = part.stop - part.start
            cosines = self._directions.units[part].dot(center_units.T)
            rows = (self.values[part], width, self.weights[part], size)
            outputs = (accumulators, len(accumulators), assignment.labels[part], assignment.distances[part])
            bounds = (cosines.view(np.int16), padded_k, self._directions.lengths[part], center_lengths)
            kernel.launch(size * WARP, (*rows, centers, k, *outputs, *bounds))
            del cosines, bounds  # so that the next tile's cosines reuse their memory


def empty_rows(size: int, width: int, is_weighted: bool) -> GpuRows:
    """Return room on the current GPU for `size` rows of `width` columns, with weights if `is_weighted`."""
    if width <= MAX_NARROW_COLUMNS:
        return _NarrowRows(size, width, is_weighted)
    return _WideRows(size, width, is_weighted)


def bytes_per_row(width: int) -> int:
    """Return the GPU memory that a row of `width` columns takes during a step."""
    row_bytes = 4 * (width + 3)  # the values, the weight, the label and the distance
    if width > MAX_NARROW_COLUMNS:
        row_bytes += 2 * round_up(width, TENSOR_CORE_COLUMNS) + 4  # the direction and the length
    return row_bytes


def _tiles(size: int, max_rows: int) -> list[slice]:
    step = max(max_rows, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
