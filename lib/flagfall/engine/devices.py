"""Which GPU a task drives."""

import ctypes
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache

NO_GPU = "no NVIDIA GPU was found"

# Run on a worker, it names the GPUs that a library can use there, or says why it can use none.
Probe = Callable[[], list[str] | str]

# The card that the running task drives. It is None in a task that runs on the CPU.
current_gpu: ContextVar[int | None] = ContextVar("current_gpu", default=None)


@cache
def has_gpu_driver() -> bool:
    """This only loads the driver's library. Starting it, to count the cards, can take a second."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def installed_gpus() -> int:
    """Asked of NVIDIA's driver itself, because importing CuPy or torch to ask takes a second."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
