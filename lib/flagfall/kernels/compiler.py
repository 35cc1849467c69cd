"""How kernels are compiled and cached."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zlib import crc32

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Reordering lets sums vectorise. NaN and infinity keep their meaning, because kernels test for them.
FAST_MATH = {"reassoc", "contract", "nsz"}
CACHE_FAULTS = (OSError, EOFError, UnpicklingError)  # a full disk, another user's files, a damaged file


def dispatcher(function: Callable[..., Any], inline: bool) -> Any:
    if inline:
        return numba.njit(function, inline="always", fastmath=FAST_MATH, error_model="numpy")
    compiled = numba.njit(
        function, nogil=True, fastmath=FAST_MATH, error_model="numpy", no_cfunc_wrapper=True
    )
    with suppress(
        RuntimeError
    ):  # Numba found no folder that it can write, so each process compiles for itself
        compiled._cache = _KernelCache(function)
    compiled._compilation_chain_init_hook = lambda: None  # other packages' extensions; compiling loads them
    return compiled


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports its whole compiler and SciPy: 0.3 s that machine code does not need."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except CACHE_FAULTS:
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """The cache only saves time, so a run goes on without it."""
        with suppress(*CACHE_FAULTS):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's own misses a change to a kernel in another file that this one calls."""
        return super()._index_key(signature, codegen), _source_checksum()


@cache
def _source_checksum() -> int:
    return crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))
