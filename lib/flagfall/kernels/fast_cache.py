"""A cache of machine code that loads faster than Numba's own, and survives damaged files.

It is built on private parts of Numba. If one is missing, importing this module or calling `attach_cache`
raises `ImportError` or `AttributeError`, and `compiler` falls back to `numba.njit(cache=True)`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zlib import crc32

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_CACHE_FAULTS = (
    OSError,  # a full disk, or another user's files
    EOFError,  # a file that was cut short
    UnpicklingError,  # a damaged file
    AttributeError,  # a file from another release, which names a class that this one lacks
    ImportError,  # the same, for a module
)


def attach_cache(compiled: Any, function: Callable[..., Any]) -> None:
    """Make the dispatcher `compiled` keep the machine code of `function` on disk.

    Raises:
        AttributeError: Numba lacks one of the private hooks.
        RuntimeError: No folder for the cache can be written.
    """
    _require(FunctionCache, "load_overload", "_load_overload", "save_overload", "_index_key")
    _require(rtsys, "initialize")
    _require(compiled, "_cache", "_compilation_chain_init_hook")
    compiled._cache = _KernelCache(function)
    # This hook imports other packages' Numba extensions. Only compiling needs them, and it loads them itself.
    compiled._compilation_chain_init_hook = lambda: None


def _require(owner: object, *names: str) -> None:
    """Overriding or assigning a hook that is gone would succeed, and do nothing."""
    for name in names:
        getattr(owner, name)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's version first imports its whole compiler and SciPy: 0.3 s that machine code does not need."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """The cache only saves time, so a run goes on without it."""
        with suppress(*_CACHE_FAULTS):
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's key misses a change to a kernel in another file that this one calls."""
        return super()._index_key(signature, codegen), _source_checksum()


@cache
def _source_checksum() -> int:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return crc32(b"".join(path.read_bytes() for path in sources))
