"""The GPU kernels against the oracle, with only NumPy, Numba and CuPy: `python -m tests.gpu.kernel_checks`.

With NUMBA_ENABLE_CUDASIM=1 they run in Numba's simulator, on fewer rows.
"""

import numpy as np

from flagfall.kernels import gpu, nearest, sampling
from flagfall.kernels.rows import Rows
from tests import oracle

SHAPES = [(1, 1), (4, 6), (2, 40), (7, 3), (16, 9), (17, 4), (90, 12)]


def check(width, k, size, weighted):
    rng = np.random.default_rng([width, k, size])
    stored = np.full((width, size + 5), np.nan, np.float32)
    stored[:, :size] = rng.normal(size=(width, size))
    shift, scale = rng.uniform(0.5, 2, (2, width)).astype(np.float32)
    rows = Rows(stored, size, shift, scale, rng.uniform(0, 2, size * weighted).astype(np.float32))
    scaled, labels = rows.take(np.arange(size)), np.zeros(size, np.int32)
    centers = np.vstack([scaled[rng.integers(size, size=k - 1)] + 0.01, np.full(width, 9, np.float32)])
    on_device = gpu.upload(rows)
    oracle.check_step(scaled, rows.weights, centers, labels, gpu.lloyd_totals(on_device, centers, labels))
    np.testing.assert_allclose(
        gpu.lloyd_totals(on_device, centers).inertia, nearest.lloyd_totals(rows, centers).inertia, rtol=1e-4
    )
    if size < 1000:  # over more rows, rounding lets the two samples drift apart
        chosen, weights = sampling.draw_rows(rows, 0.1, 0.002, 0.3)
        drawn, drawn_weights = gpu.draw_rows(on_device, 0.1, 0.002, 0.3)
        np.testing.assert_allclose(drawn, rows.take(chosen), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(drawn_weights, weights, rtol=1e-4)


def check_all():
    for width, k in SHAPES:
        for size in (1, 150) if gpu.SIMULATED else (1, 150, 20_001):
            for weighted in (False, True):
                check(width, k, size, weighted)
    print(f"The GPU kernels match the oracle {'in the simulator' if gpu.SIMULATED else 'on the card'}.")


if __name__ == "__main__":
    check_all()
