"""Launch a kernel of `device_code` on the current GPU."""

from functools import cache
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

import cupy
import numpy as np

from flagfall.kernels.kmeans.gpu.compiling import Variant, machine_code

THREADS = 128  # in a thread block
_BLOCKS_PER_MULTIPROCESSOR = 16

_LOADING = Lock()


def thread_blocks(threads: int) -> int:
    """Return how many thread blocks to launch for work that could use that many `threads`.

    It is no more than fill the GPU, because each thread loops over its share of the rows.
    """
    max_blocks = _BLOCKS_PER_MULTIPROCESSOR * _multiprocessors(cupy.cuda.Device().id)
    return min(ceil(threads / THREADS), max_blocks)


class GpuKernel(NamedTuple):
    """A kernel of `device_code`, which is compiled and loaded on its first launch."""

    factory: str  # the function in `device_code` that makes it
    constants: tuple[int, ...]  # that function's arguments

    def launch(self, threads: int, arguments: tuple[Any, ...]) -> None:
        """Start the kernel on work for that many `threads`. Its `arguments` are integers and CuPy arrays."""
        typed = tuple(np.int64(value) if isinstance(value, int) else value for value in arguments)
        types = tuple((value.dtype, isinstance(value, cupy.ndarray)) for value in typed)
        with _LOADING:
            function = _loaded(self, types, cupy.cuda.Device().id)
        function((thread_blocks(threads),), (THREADS,), typed)


@cache
def _multiprocessors(gpu: int) -> int:
    return cupy.cuda.Device(gpu).attributes["MultiProcessorCount"]


@cache
def _loaded(kernel: GpuKernel, types: tuple[tuple[Any, bool], ...], gpu: int) -> Any:
    variant = Variant(
        factory=kernel.factory,
        constants=kernel.constants,
        parameters=tuple(f"{dtype}*" if is_array else str(dtype) for dtype, is_array in types),
        capability=cupy.cuda.Device(gpu).compute_capability,
        cuda=cupy.cuda.runtime.runtimeGetVersion() // 1000,  # 13.1 is given as 13010
    )
    code = machine_code(variant)
    module = cupy.cuda.Module()
    module.load(code.cubin)
    return module.get_function(code.entry)
