"""How kernels are compiled, and the array types that they share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums vectorise. NaN and infinity keep their meaning, because kernels test for them.
FAST_MATH = {"reassoc", "contract", "nsz"}


def kernel(function: Function) -> Function:
    """Compile on first call, keep the machine code on disk, and run without the GIL."""
    return numba.njit(function, cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy")


def read_only(array: Array) -> Array:
    """Numba compiles again for a writable array, so data of either kind is passed as read-only."""
    view = array.view()
    view.flags.writeable = False
    return view
