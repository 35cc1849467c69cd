"""Change torch's process-wide state for a while, and put it back: the process may be the user's own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch

LOCK = RLock()  # trials and tasks share a process


def device_of(gpu: int | None) -> torch.device:
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


@contextmanager
def own_random_state(gpu: int | None = None) -> Iterator[None]:
    with LOCK, torch.random.fork_rng([] if gpu is None else [gpu], device_type="cuda"):
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    """Not `torch.manual_seed`, which is slow, and also seeds the cards that are not ours."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Adam's averages decay into denormals, which are very slow."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds float32 operands to TensorFloat-32, which keeps only three digits."""
    cudnn: Any = torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        changes: list[tuple[Any, str, Any]] = [
            (operation, "fp32_precision", "ieee") for operation in (cudnn.conv, cudnn.rnn)
        ]
    else:  # torch 2.8
        changes = [(cudnn, "allow_tf32", False)]
    with LOCK, ExitStack() as undo:
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if not hasattr(torch.cpu, "get_capabilities"):  # older releases
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
