"""The options with which Numba compiles a kernel, and the choice of its cache."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import typeof_impl

# Reordering lets sums vectorise. NaN and infinity keep their meaning, because kernels test for them.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_ARITHMETIC_OPTIONS: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy"}
_KERNEL_OPTIONS = _ARITHMETIC_OPTIONS | {
    "nogil": True,
    "no_cfunc_wrapper": True,
    # Otherwise a call between kernels goes to whichever copy the process loaded first. The copies order their
    # sums differently, so a first run, which compiles, would round differently from those that use the cache.
    "forceinline": True,
}


def dispatcher(function: Callable[..., Any], inline: bool) -> Any:
    """Wrap a function in a Numba dispatcher, which compiles it for each new set of argument types.

    Args:
        function: The kernel's Python source.
        inline: Whether it is compiled into the kernels that call it. If not, it releases the GIL and
            its machine code is cached on disk.
    """
    if inline:
        return numba.njit(function, inline="always", **_ARITHMETIC_OPTIONS)
    if numba.config.BOUNDSCHECK:
        # The cache's key leaves this setting out, so checked and unchecked code would replace each other.
        return numba.njit(function, **_KERNEL_OPTIONS)
    try:
        return _cached_dispatcher(function)
    except RuntimeError:  # Numba found no folder that it can write, so each process compiles for itself
        return numba.njit(function, **_KERNEL_OPTIONS)


def _cached_dispatcher(function: Callable[..., Any]) -> Any:
    try:
        from flagfall.kernels.fast_cache import attach_cache  # imports private parts of numba

        compiled = numba.njit(function, **_KERNEL_OPTIONS)
        attach_cache(compiled, function)
    except (ImportError, AttributeError):  # this release of Numba lacks a private hook
        return numba.njit(function, cache=True, **_KERNEL_OPTIONS)
    return compiled


def register_wrapper(wrapper_type: type, unwrap: Callable[[Any], Any]) -> None:
    """Let kernels call an instance of `wrapper_type` as if it were the dispatcher that `unwrap` gets from it."""
    typeof_impl.register(wrapper_type, lambda wrapper, context: typeof_impl(unwrap(wrapper), context))
