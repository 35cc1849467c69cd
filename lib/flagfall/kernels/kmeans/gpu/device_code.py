"""The kernels that run on the GPU. Only a process that must compile one imports this.

An array arrives as a pointer to its first element. Each kernel is made by a factory from its constants,
so that its short loops unroll and its small arrays stay in registers.

Both kernels add to `totals`, which is `copies` accumulators laid end to end. An accumulator holds the
inertia, then each centre's column sums and weight. Thread blocks are spread over the accumulators, so that
few of them add to the same address at once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.np.numpy_support import carray

WARP = 32  # threads that run in step and can read each other's registers. Each is one "lane".
_WARP_LEVELS = 5  # of a butterfly reduction over a warp: log2(WARP)
_ALL_LANES = 0xFFFFFFFF
# The most by which a cosine of float16 vectors can be wrong. Rounding the two vectors and their product
# gives 3 * 2**-11. The rest is for cuBLAS, which may add up a long product in rounded parts.
_COSINE_ERROR = 2.0**-8

Pointer = Any
KernelSource = Callable[..., None]
_device_function = cuda.jit(device=True, inline="always")


def narrow_step(
    width: int, k_in_registers: int, threads: int, rows_at_once: int, is_weighted: bool, is_labelling: bool
) -> KernelSource:
    """Make a kernel for a Lloyd step in one read of rows that are stored column by column, `stride` apart.

    Args:
        width: The number of columns.
        k_in_registers: The number of centres, if they are so few that each thread can keep its own sums in
            registers. With 0, a thread adds each row to `totals` atomically.
        threads: The size of a thread block.
        rows_at_once: How many rows a thread loads before it uses any, to keep the memory busy. Zeros must pad
            each column to a multiple of `threads * rows_at_once`.
        is_weighted: Whether the kernel reads `weights`.
        is_labelling: Whether it writes each row's label and squared distance.

    Returns:
        The kernel's Python function, ready to be compiled.
    """
    per_center = width + 1
    thread_slots = 1 + k_in_registers * per_center

    def step(
        values: Pointer,
        stride: int,
        weights: Pointer,
        size: int,
        centers: Pointer,
        k: int,
        totals: Pointer,
        copies: int,
        labels: Pointer,
        distances: Pointer,
    ) -> None:
        accumulator = _block_accumulator(totals, copies, 1 + k * per_center)
        rows = cuda.local.array((rows_at_once, width), np.float32)
        thread_sums = cuda.local.array(thread_slots, np.float32)
        for slot in range(thread_slots):
            thread_sums[slot] = 0

        first = cuda.blockIdx.x * threads * rows_at_once + cuda.threadIdx.x
        while first < size:
            for load in range(rows_at_once):
                for column in range(width):
                    rows[load, column] = values[column * stride + first + load * threads]

            for load in range(rows_at_once):
                row = first + load * threads
                nearest = np.int32(0)
                least = np.float32(np.inf)
                # A constant count lets the compiler unroll the loop.
                for center in range(k_in_registers if k_in_registers else k):
                    distance = np.float32(0)
                    for column in range(width):
                        gap = rows[load, column] - centers[center * width + column]
                        distance += gap * gap
                    if distance < least:
                        nearest = np.int32(center)
                        least = distance
                weight = np.float32(0)
                if row < size:
                    weight = weights[row] if is_weighted else np.float32(1)
                    if is_labelling:
                        labels[row] = nearest
                        distances[row] = least

                thread_sums[0] += weight * least
                # Registers cannot be indexed by a label, so every centre gets the row, times 0 or 1.
                for center in range(k_in_registers):
                    share = weight if nearest == np.int32(center) else np.float32(0)
                    for column in range(width):
                        thread_sums[1 + center * per_center + column] += share * rows[load, column]
                    thread_sums[1 + center * per_center + width] += share
                if not k_in_registers:
                    first_slot = np.uint32(1 + nearest * per_center)
                    for column in range(width):
                        cuda.atomic.add(
                            accumulator, first_slot + column, np.float64(weight * rows[load, column])
                        )
                    cuda.atomic.add(accumulator, first_slot + width, np.float64(weight))
            first += cuda.gridDim.x * threads * rows_at_once

        # The last loop is too long to unroll, and would move the array that it reads out of the registers.
        finished = cuda.local.array(thread_slots, np.float64)
        for slot in range(thread_slots):
            finished[slot] = thread_sums[slot]
        for slot in range(thread_slots):
            _add_over_warp(accumulator, slot, finished[slot])

    return step


def wide_step(loads_at_once: int, is_weighted: bool, is_labelling: bool) -> KernelSource:
    """Make a kernel for a Lloyd step from each row's rough cosine to each centre, with one warp for each row.

    A cosine and two lengths bound a distance from both sides. Only a centre whose lower bound is under the
    least upper bound can be the nearest, and those few are compared with the row in float32.

    Args:
        loads_at_once: How many cosines a lane loads in one round. The centres must be padded to a multiple of
            `WARP * loads_at_once`, with infinite lengths.
        is_weighted: Whether the kernel reads `weights`.
        is_labelling: Whether it writes each row's label and squared distance.

    Returns:
        The kernel's Python function, ready to be compiled.
    """

    def step(
        values: Pointer,
        width: int,
        weights: Pointer,
        size: int,
        centers: Pointer,
        k: int,
        totals: Pointer,
        copies: int,
        labels: Pointer,
        distances: Pointer,
        cosines: Pointer,
        padded_k: int,
        row_lengths: Pointer,
        center_lengths: Pointer,
    ) -> None:
        accumulator = _block_accumulator(totals, copies, 1 + k * (width + 1))
        lane = cuda.laneid
        inertia = np.float64(0)

        row = cuda.grid(1) // WARP
        while row < size:
            length = row_lengths[row]
            first_cosine = row * padded_k

            # Each lane bounds every 32nd centre.
            lowest = np.float32(np.inf)
            limit = np.float32(np.inf)
            for start in range(0, padded_k, WARP * loads_at_once):
                for load in range(loads_at_once):
                    center = start + lane + load * WARP
                    low, high = _bounds(cosines[first_cosine + center], length, center_lengths[center])
                    lowest = cuda.libdevice.fminf(lowest, low)
                    limit = cuda.libdevice.fminf(limit, high)
            limit = _least_in_warp(limit)

            # The whole warp goes through the centres of each lane that has a candidate.
            nearest = 0
            least = np.float32(np.inf)
            lanes = cuda.ballot_sync(_ALL_LANES, lowest <= limit)
            while lanes:
                owner, lanes = _pop_lowest_bit(lanes)
                for start in range(owner, k, WARP * WARP):
                    center = start + lane * WARP
                    clamped = min(center, k - 1)
                    low, _ = _bounds(cosines[first_cosine + clamped], length, center_lengths[clamped])
                    candidates = cuda.ballot_sync(_ALL_LANES, center < k and low <= limit)
                    while candidates:
                        position, candidates = _pop_lowest_bit(candidates)
                        candidate = start + position * WARP
                        distance = _squared_distance(values, row, centers, candidate, width)
                        if distance < least or (distance == least and candidate < nearest):
                            nearest = candidate
                            least = distance

            weight = np.float64(weights[row] if is_weighted else np.float32(1))
            first_slot = 1 + nearest * (width + 1)
            for column in range(lane, width, WARP):
                cuda.atomic.add(accumulator, first_slot + column, weight * values[row * width + column])
            if lane == 0:
                cuda.atomic.add(accumulator, first_slot + width, weight)
                inertia += weight * least
                if is_labelling:
                    labels[row] = nearest
                    distances[row] = least
            row += cuda.gridsize(1) // WARP

        _add_over_warp(accumulator, 0, inertia)

    return step


@_device_function  # type: ignore[untyped-decorator]
def _block_accumulator(totals: Pointer, copies: int, length: int) -> Any:
    return carray(totals, (copies, length))[cuda.blockIdx.x % copies]


@_device_function  # type: ignore[untyped-decorator]
def _bounds(cosine_bits: int, row_length: float, center_length: float) -> tuple[float, float]:
    """The least and the most that a squared distance can be, less the row's squared length."""
    twice_length = row_length + row_length
    middle = center_length - twice_length * _from_float16(cosine_bits)
    slack = twice_length * np.float32(_COSINE_ERROR)
    return center_length * (middle - slack), center_length * (middle + slack)


@_device_function  # type: ignore[untyped-decorator]
def _from_float16(bits: int) -> float:
    """Move the sign, exponent and fraction to their positions in a float32, then correct the exponent's bias."""
    moved = np.int32((np.int32(bits) << 13) & ~0x70000000)
    return np.int32(moved).view(np.float32) * np.float32(2.0**112)


@_device_function  # type: ignore[untyped-decorator]
def _squared_distance(values: Pointer, row: int, centers: Pointer, center: int, width: int) -> float:
    part = np.float32(0)
    for column in range(cuda.laneid, width, WARP):
        gap = values[row * width + column] - centers[center * width + column]
        part += gap * gap
    return _sum_in_warp(part)


@_device_function  # type: ignore[untyped-decorator]
def _pop_lowest_bit(bits: int) -> tuple[int, int]:
    """The position of the lowest 1, and the bits without it."""
    position = np.int64(cuda.ffs(bits)) - 1
    return position, np.int32(bits ^ (np.int32(1) << position))


@_device_function  # type: ignore[untyped-decorator]
def _add_over_warp(accumulator: Any, slot: int, value: float) -> None:
    total = _sum_in_warp(value)
    if cuda.laneid == 0:
        cuda.atomic.add(accumulator, slot, total)


@_device_function  # type: ignore[untyped-decorator]
def _sum_in_warp(value: float) -> float:
    for level in range(_WARP_LEVELS):
        value += cuda.shfl_xor_sync(_ALL_LANES, value, 1 << level)
    return value


@_device_function  # type: ignore[untyped-decorator]
def _least_in_warp(value: float) -> float:
    for level in range(_WARP_LEVELS):
        value = cuda.libdevice.fminf(value, cuda.shfl_xor_sync(_ALL_LANES, value, 1 << level))
    return value
