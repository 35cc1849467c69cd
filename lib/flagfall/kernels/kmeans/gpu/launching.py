"""Launch a kernel of `device_code` on the current card."""

from functools import cache
from threading import Lock
from typing import Any, NamedTuple

import cupy
import numpy as np

from flagfall.kernels.kmeans.gpu.compiling import Variant, machine_code

THREADS = 128  # in a thread block
BLOCKS_PER_MULTIPROCESSOR = 16

_LOADING = Lock()


def thread_blocks(threads_wanted: int) -> int:
    """No more than fill the card, because each thread loops over its share of the rows."""
    most = BLOCKS_PER_MULTIPROCESSOR * _multiprocessors(cupy.cuda.Device().id)
    return min(-(-threads_wanted // THREADS), most)


class Kernel(NamedTuple):
    maker: str  # the function in `device_code` that makes it
    constants: tuple[int, ...]  # that function's arguments

    def launch(self, threads_wanted: int, arguments: tuple[Any, ...]) -> None:
        """`arguments` are whole numbers and CuPy arrays."""
        passed = tuple(np.int64(each) if isinstance(each, int) else each for each in arguments)
        types = tuple((each.dtype, isinstance(each, cupy.ndarray)) for each in passed)
        with _LOADING:
            function = _loaded(self, types, cupy.cuda.Device().id)
        function((thread_blocks(threads_wanted),), (THREADS,), passed)


@cache
def _multiprocessors(gpu: int) -> int:
    return cupy.cuda.Device(gpu).attributes["MultiProcessorCount"]


@cache
def _loaded(kernel: Kernel, types: tuple[tuple[Any, bool], ...], gpu: int) -> Any:
    parameters = tuple(f"{dtype}*" if is_array else str(dtype) for dtype, is_array in types)
    cuda = cupy.cuda.runtime.runtimeGetVersion() // 1000
    code = machine_code(Variant(*kernel, parameters, cupy.cuda.Device(gpu).compute_capability, cuda))
    module = cupy.cuda.Module()
    module.load(code.cubin)
    return module.get_function(code.entry)
