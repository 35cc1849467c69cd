"""What a job keeps on a GPU between its tasks. Losing it costs time, and never changes a result."""

import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock, RLock, Thread
from typing import Any, TypeVar

from flagfall.engine.gpu.devices import current_gpu

IDLE_SECONDS = 60.0  # a job that was killed cannot release its memory, so it expires
Kept = TypeVar("Kept")


@dataclass
class _Lease:
    """One job's use of one GPU."""

    kept: dict[Hashable, Any] = field(default_factory=dict)
    making: RLock = field(default_factory=RLock)  # held while a value is made
    running_tasks: int = 0
    last_used: float = field(default_factory=time.monotonic)


_leases: dict[tuple[str, int], _Lease] = {}  # by job and GPU index
_leases_lock = Lock()
_current_lease: ContextVar[_Lease] = ContextVar("current_lease")


@contextmanager
def using_gpu(job: str, gpu: int) -> Iterator[None]:
    """The context for a task of the job with the unique name `job`, on the GPU with the index `gpu`.

    In it, that GPU is the `current_gpu`, and `keep` works.
    """
    with _leases_lock:
        if (job, gpu) not in _leases:
            _leases[job, gpu] = _Lease()
            Thread(target=_expire_when_idle, args=(job, gpu), name="flagfall-gpu-memory", daemon=True).start()
        lease = _leases[job, gpu]
        lease.running_tasks += 1
    gpu_token = current_gpu.set(gpu)
    lease_token = _current_lease.set(lease)
    try:
        yield
    finally:
        _current_lease.reset(lease_token)
        current_gpu.reset(gpu_token)
        with _leases_lock:
            lease.running_tasks -= 1
            lease.last_used = time.monotonic()


def keep(name: Hashable, make: Callable[[], Kept]) -> Kept:
    """The value that the running task's job keeps on its GPU under `name`. The first time, `make` makes it."""
    lease = _current_lease.get()
    if name in lease.kept:  # without waiting for another task to make something else
        return lease.kept[name]
    with lease.making:
        if name not in lease.kept:
            lease.kept[name] = make()
        return lease.kept[name]


def release(job: str) -> None:
    """Free all that `job` keeps on this process's GPUs."""
    with _leases_lock:
        gpus = [gpu for owner, gpu in _leases if owner == job]
        for gpu in gpus:
            _leases.pop((job, gpu)).kept.clear()
    for gpu in gpus:
        _empty_pools(gpu)


def _expire_when_idle(job: str, gpu: int) -> None:
    while True:
        time.sleep(IDLE_SECONDS / 4)
        with _leases_lock:
            lease = _leases.get((job, gpu))
            if lease is None:
                return
            idle_seconds = time.monotonic() - lease.last_used
            if not lease.running_tasks and idle_seconds > IDLE_SECONDS:
                _leases.pop((job, gpu)).kept.clear()
                break
    _empty_pools(gpu)


def _empty_pools(gpu: int) -> None:
    """CuPy and torch hold freed memory for their own later use, where no other process can get it."""
    cupy = sys.modules.get("cupy")
    if cupy:
        with suppress(Exception), cupy.cuda.Device(gpu):  # a CuPy that cannot use the GPU holds nothing
            cupy.get_default_memory_pool().free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
