"""The GPU kernels' checks and speed, with only NumPy, Numba and CuPy: `PYTHONPATH=lib python -m benchmarks.gpu`."""

import sys
import time

import numpy as np
from tests.gpu.kernel_checks import check_all

from flagfall.kernels import gpu
from flagfall.kernels.rows import Rows

SHAPES = [
    (100_000_000, 4, 6),
    (100_000_000, 4, 64),
    (100_000_000, 2, 256),
    (2_000_000, 32, 32),
    (60_000, 784, 256),
]
SHARE_OF_BANDWIDTH = 0.5  # wanted for the first shape
xp = gpu.array_module()


def seconds(work):
    """The median time of work that waits for its result."""
    times = []
    for _ in range(1 if gpu.SIMULATED else 11):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return np.median(times)


def bandwidth():
    """Bytes read and written in a second by a copy on the device."""
    source = xp.ones(1 << (10 if gpu.SIMULATED else 29), np.float32)
    target = xp.empty_like(source)
    return 2 * source.nbytes / seconds(lambda: (xp.copyto(target, source), float(target[0])))


def step_seconds(size, width, k):
    values = xp.random.default_rng(0).standard_normal((width, size), dtype=np.float32)
    ones = xp.ones(width, np.float32)
    rows, centers = Rows(values, size, 0 * ones, ones, ones[:1]), gpu.to_host(values[:, :k].T)
    return seconds(lambda: gpu.lloyd_totals(rows, centers))


check_all()
card = "the simulator" if gpu.SIMULATED else xp.cuda.runtime.getDeviceProperties(0)["name"].decode()
limit, shares = bandwidth(), []
print(
    f"{card}: {limit / 1e9:,.0f} GB/s\n\n| Rows | Columns | k | ms a step | Share of bandwidth |\n|--:|--:|--:|--:|--:|"
)
for size, width, k in SHAPES:
    size = min(size, 300) if gpu.SIMULATED else size
    taken = step_seconds(size, width, k)
    shares.append(4 * size * width / taken / limit)
    print(f"| {size:,} | {width} | {k} | {1000 * taken:.2f} | {shares[-1]:.0%} |")
sys.exit(0 if gpu.SIMULATED or shares[0] >= SHARE_OF_BANDWIDTH else "The first step MISSED its target.")
