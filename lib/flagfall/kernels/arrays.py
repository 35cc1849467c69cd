"""The array types that every layer shares. Kept apart from the compiler, which is slow to import."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

LONG_NUMBER = 1e15  # from here on, a float may lose a whole number's last digits
EXACT_IN_A_FLOAT = 2**53  # whole numbers up to this size


def read_only(array: Array) -> Array:
    """Numba compiles again for a writable array, so data of either kind is passed as read-only."""
    view = array.view()
    view.flags.writeable = False
    return view


def channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image's first dimension is its colours."""
    return len(shape) == 3 and shape[0] < min(shape[2], 5)
