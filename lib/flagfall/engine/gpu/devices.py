"""The GPUs of this machine, as NVIDIA's driver reports them, and which one the running task uses."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import cache

NO_GPU = "no NVIDIA GPU was found"
DRIVER_LIBRARY = "libcuda.so.1"
MAX_NAME_BYTES = 256

# Run on a worker, it names the GPUs that a library can use there, or says why it can use none.
Probe = Callable[[], list[str] | str]

# The index of the GPU that the running task uses. It is None in a task that runs on the CPU.
current_gpu: ContextVar[int | None] = ContextVar("current_gpu", default=None)


@cache
def has_gpu_driver() -> bool:
    """Whether NVIDIA's driver is installed. This does not start it, which can take a second."""
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return False
    return True


@cache
def installed_gpus() -> int:
    """How many GPUs this process sees. The driver is asked directly, since CuPy and torch are slow to import."""
    count = ctypes.c_int(0)
    try:
        _call_driver("cuInit", 0)
        _call_driver("cuDeviceGetCount", ctypes.byref(count))
    except OSError:
        return 0
    return count.value


def gpu_names() -> list[str]:
    """The name of each GPU, in the order of their indices."""
    names = []
    for index in range(installed_gpus()):
        name = ctypes.create_string_buffer(MAX_NAME_BYTES)
        _call_driver("cuDeviceGetName", name, len(name), _device(index))
        names.append(name.value.decode())
    return names


def free_gpu_bytes(index: int) -> int:
    """The free memory of the GPU `index`. What CuPy and torch hold in their pools does not count as free."""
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
    driver = ctypes.CDLL(DRIVER_LIBRARY)
    status = getattr(driver, function)(*arguments)
    if status != 0:
        raise OSError(f"NVIDIA's driver answered {function} with error {status}")
