"""Which GPU a task drives."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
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


def gpu_names() -> list[str]:
    """In the order of the cards' indices."""
    names = []
    for index in range(installed_gpus()):
        name = ctypes.create_string_buffer(256)
        _call_driver("cuDeviceGetName", name, len(name), _device(index))
        names.append(name.value.decode())
    return names


def free_gpu_bytes(index: int) -> int:
    """What no process has taken, counting as taken what CuPy and torch hold in their pools."""
    device = _device(index)
    context = ctypes.c_void_p()
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    with ExitStack() as undo:
        # The primary context is the one that CUDA's libraries share, so asking takes no more memory.
        _call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        undo.callback(_call_driver, "cuDevicePrimaryCtxRelease_v2", device)
        _call_driver("cuCtxPushCurrent_v2", context)
        undo.callback(_call_driver, "cuCtxPopCurrent_v2", ctypes.byref(context))
        _call_driver("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def _device(index: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call_driver("cuInit", 0)
    _call_driver("cuDeviceGet", ctypes.byref(device), index)
    return device


def _call_driver(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise OSError(f"NVIDIA's driver answered {function} with error {status}")
