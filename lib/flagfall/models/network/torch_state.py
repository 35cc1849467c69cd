"""Change torch's process-wide state for a while, and put it back: the process may be the user's own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch

_LOCK = RLock()  # trials and tasks share a process
MIN_BFLOAT16_CAPABILITY = 8  # NVIDIA's compute capability, from Ampere on


def device_of(gpu: int | None) -> torch.device:
    """The torch device for the GPU of index `gpu`, or the CPU for None."""
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


@contextmanager
def isolated_random_state(gpu: int | None = None) -> Iterator[None]:
    """Restore the random generators of the CPU and of any `gpu` on leaving. Threads take turns inside."""
    gpus = [] if gpu is None else [gpu]
    with _LOCK, torch.random.fork_rng(gpus, device_type="cuda"):
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    """Give `seed` to the random generators of the CPU and of `device`.

    `torch.manual_seed` is slow, and also seeds the GPUs that are not ours.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Run torch's operations on `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. Adam's averages decay into them, and they are very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Stop cuDNN from rounding float32 to TensorFloat-32, which keeps three digits. Threads take turns inside."""
    cudnn: Any = torch.backends.cudnn
    changes: list[tuple[Any, str, Any]]
    if hasattr(cudnn, "conv"):
        changes = [(cudnn.conv, "fp32_precision", "ieee"), (cudnn.rnn, "fp32_precision", "ieee")]
    else:  # torch 2.8
        changes = [(cudnn, "allow_tf32", False)]
    with _LOCK, ExitStack() as undo:
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` has bfloat16 in hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return major >= MIN_BFLOAT16_CAPABILITY
    if not hasattr(torch.cpu, "get_capabilities"):  # older releases
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
