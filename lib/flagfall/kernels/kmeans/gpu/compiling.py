"""Compile a kernel once for each kind of GPU, and keep its machine code on disk.

Numba's own cache still loads its compiler, which takes a second in each process. CuPy loads these files
without it.
"""

import os
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4


class Variant(NamedTuple):
    """All that decides a kernel's machine code, beside its source."""

    factory: str  # the function in `device_code` that makes the kernel
    constants: tuple[int, ...]  # that function's arguments
    parameters: tuple[str, ...]  # the types of the kernel's own, such as "float32*" or "int64"
    capability: str  # the GPU's compute capability, such as "90"
    cuda: int  # the major version of CUDA


class MachineCode(NamedTuple):
    """A compiled kernel, as CuPy loads it."""

    entry: str  # the kernel's name in the cubin
    cubin: bytes


def machine_code(variant: Variant) -> MachineCode:
    """Return the machine code of `variant` from the cache, or compile it and add it there."""
    key = sha256(repr(variant).encode() + _source()).hexdigest()
    path = _cache_folder() / f"flagfall-{key}"
    if code := _read(path):
        return code
    code = _compile(variant)
    with suppress(OSError):  # the cache only saves time, so a run goes on without it
        _write(path, code)
    return code


def _compile(variant: Variant) -> MachineCode:
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda

    from flagfall.kernels.kmeans.gpu import device_code  # imports numba.cuda

    signature = tuple(map(_numba_type, variant.parameters))
    kernel = getattr(device_code, variant.factory)(*variant.constants)
    major, minor = divmod(int(variant.capability), 10)
    ptx, _ = cuda.compile_ptx(kernel, signature, cc=(major, minor))
    # A driver refuses PTX from a newer compiler than its own, but runs the machine code made from it.
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch=f"sm_{variant.capability}"))
    [entry] = re.findall(r"\.entry (\w+)", ptx)
    return MachineCode(entry, bytes(linker.link("cubin").code))


def _numba_type(name: str) -> Any:
    import numba

    scalar = getattr(numba, name.removesuffix("*"))
    return numba.types.CPointer(scalar) if name.endswith("*") else scalar


def _cache_folder() -> Path:
    """Where CuPy keeps its own kernels."""
    return Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache").expanduser()


@cache
def _source() -> bytes:
    return Path(__file__).with_name("device_code.py").read_bytes()


def _read(path: Path) -> MachineCode | None:
    """A cache file is a line with the checksum of the rest, a line with the entry's name, and the cubin."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(content):  # the driver can crash on damaged code
        return None
    entry, _, cubin = content.partition(b"\n")
    return MachineCode(entry.decode(), cubin)


def _write(path: Path, code: MachineCode) -> None:
    content = code.entry.encode() + b"\n" + code.cubin
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{uuid4().hex}")
    unfinished.write_bytes(_checksum(content) + b"\n" + content)
    unfinished.replace(path)


def _checksum(content: bytes) -> bytes:
    return sha256(content).hexdigest().encode()
