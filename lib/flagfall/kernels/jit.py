"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. NaN and infinity keep their meaning, because kernels test for them.
FAST_MATH = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return numba.njit(function, cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")


def inlined(function: Function) -> Function:
    """For a kernel's step that runs once for each row, where a call would cost more than the work."""
    return numba.njit(function, inline="always", fastmath=FAST_MATH, error_model="numpy")
