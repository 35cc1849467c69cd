"""Lloyd steps, labelling and sampling on a GPU. This needs only NumPy, Numba and CuPy.

Under Numba's simulator NumPy stands in for CuPy, so the same code runs without a card.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import config, cuda, float32, float64

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.nearest import NO_LABELS, Totals
from flagfall.kernels.rows import Rows

SIMULATED = bool(config.ENABLE_CUDASIM)
THREADS, MOST_THREAD_BLOCKS = (8, 2) if SIMULATED else (128, 2048)
ROWS_PER_THREAD = 8
MOST_FUSED_COLUMNS = 16
MOST_REGISTER_SUMS = 64
TILE_VALUES = 1 << 25


def array_module() -> Any:
    if SIMULATED:
        return np
    import cupy

    return cupy


def to_host(array: Any) -> Array:
    return array if SIMULATED else array.get()


def upload(rows: Rows) -> Rows:
    xp = array_module()
    weights = rows.weights if len(rows.weights) else np.ones(1, np.float32)  # one weight stands for all
    values, shift, scale, weights = map(
        xp.array, (rows.values[:, : rows.size], rows.shift, rows.scale, weights)
    )
    return Rows(values, rows.size, shift, scale, weights)


@cache
def fused_step(width: int, k_in_registers: int) -> Any:
    """Scale, compare and add up in one read of the rows. The sizes are constants, so the loops unroll.

    With few centres each thread keeps its own sums in registers. With `k_in_registers` of 0 it adds them
    to `totals[0]` atomically, which is cheap once there are enough centres for threads to rarely meet.
    A line of `totals` holds the inertia, then each centre's sums and weight.
    """
    line = width + 1
    slots = 1 + k_in_registers * line
    padded_threads = THREADS + 1  # so that a column of the shared array does not lie in one memory bank

    def step(
        values: Any, shift: Any, scale: Any, weights: Any, centers: Any, labels: Any, totals: Any
    ) -> None:
        row = cuda.local.array(width, float32)
        own = cuda.local.array(slots, float32)
        shared = cuda.shared.array((slots, padded_threads), float32)
        for slot in range(slots):
            own[slot] = 0
        for i in range(cuda.grid(1), values.shape[1], cuda.gridsize(1)):
            for column in range(width):
                row[column] = (values[column, i] + shift[column]) * scale[column]
            weight = weights[min(i, weights.shape[0] - 1)]
            label, best = 0, np.float32(np.inf)
            for center in range(k_in_registers if k_in_registers else centers.shape[0]):
                distance = np.float32(0)
                for column in range(width):
                    gap = row[column] - centers[center, column]
                    distance += gap * gap
                if distance < best:
                    label, best = center, distance
            if i < labels.shape[0]:
                labels[i] = label
            own[0] += weight * best
            for center in range(k_in_registers):
                share = weight if center == label else np.float32(0)
                for column in range(width):
                    own[1 + center * line + column] += share * row[column]
                own[1 + center * line + width] += share
            if not k_in_registers:
                for column in range(width):
                    cuda.atomic.add(totals, (0, 1 + label * line + column), float64(weight * row[column]))
                cuda.atomic.add(totals, (0, 1 + label * line + width), float64(weight))
        for slot in range(slots):
            shared[slot, cuda.threadIdx.x] = own[slot]
        cuda.syncthreads()
        for slot in range(cuda.threadIdx.x, slots, THREADS):
            total = float64(0)
            for thread in range(THREADS):
                total += shared[slot, thread]
            cuda.atomic.add(totals, (cuda.blockIdx.x % totals.shape[0], slot), total)

    return step


@cache
def _launcher(width: int, k_in_registers: int) -> Any:
    config.CUDA_LOW_OCCUPANCY_WARNINGS = 0  # a small block is a small launch, and nothing is wrong
    return cuda.jit(fused_step(width, k_in_registers))


def lloyd_totals(rows: Rows, centers: Array, labels: Array = NO_LABELS) -> Totals:
    """As on the CPU, for rows that `upload` made. `labels`, if given, is on the host."""
    xp, (k, width) = array_module(), centers.shape
    found = xp.zeros(len(labels) or 1, np.int32)
    step = _fused if width <= MOST_FUSED_COLUMNS else _by_products
    flat = to_host(step(rows, xp.asarray(np.ascontiguousarray(centers, np.float32)), found))
    if len(labels):
        labels[:] = to_host(found)
    lines = flat[1:].reshape(k, width + 1)
    return Totals(lines[:, :width], lines[:, width], float(flat[0]))


def _fused(rows: Rows, centers: Any, labels: Any) -> Any:
    k, width = centers.shape
    in_registers = k * (width + 1) <= MOST_REGISTER_SUMS
    blocks = max(1, min(MOST_THREAD_BLOCKS, rows.size // (THREADS * ROWS_PER_THREAD)))
    totals = array_module().zeros((blocks if in_registers else 1, 1 + k * (width + 1)))
    launch = _launcher(width, k * in_registers)[blocks, THREADS]
    launch(rows.values, rows.shift, rows.scale, rows.weights, centers, labels, totals)
    return totals.sum(0)


def _scaled(rows: Rows, chosen: Any) -> Any:
    return (rows.values[:, chosen] + rows.shift[:, None]) * rows.scale[:, None]


def _by_products(rows: Rows, centers: Any, labels: Any) -> Any:
    xp, (k, width) = array_module(), centers.shape
    totals, norms = xp.zeros(1 + k * (width + 1)), (centers * centers).sum(1)[:, None]
    lines, weights = totals[1:].reshape(k, width + 1), xp.broadcast_to(rows.weights, (rows.size,))
    step = max(1, TILE_VALUES // max(k, width))
    for start in range(0, rows.size, step):
        part = slice(start, start + step)
        tile = _scaled(rows, part)
        nearest = (norms - 2 * (centers @ tile)).argmin(0)
        membership = (nearest == xp.arange(k)[:, None]) * weights[part]
        tile -= centers.T[:, nearest]  # sums of these small differences lose less in float32
        totals[0] += ((tile * tile).sum(0) * weights[part]).sum(dtype=np.float64)
        lines[:, :width] += membership @ tile.T
        lines[:, width] += membership.sum(1, dtype=np.float64)
        if len(labels) == rows.size:
            labels[part] = nearest
    lines[:, :width] += lines[:, width:] * centers
    return totals


def draw_rows(rows: Rows, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
    """The sample that the CPU's `draw_rows` takes, as scaled rows and their weights on the host."""
    xp = array_module()
    weights = xp.broadcast_to(rows.weights, (rows.size,))
    chances = xp.minimum((base + slope * xp.square(_scaled(rows, slice(None))).sum(0)) * weights, 1)
    steps_taken = xp.floor(xp.cumsum(chances, dtype=np.float64) + phase)
    chosen = xp.flatnonzero(xp.diff(steps_taken, prepend=0) > 0)
    return to_host(_scaled(rows, chosen).T), to_host(weights[chosen] / chances[chosen]).astype(np.float32)
