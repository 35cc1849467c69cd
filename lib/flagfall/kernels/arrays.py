"""The array types that every layer shares. Kept apart from the compiler, which is slow to import."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

LONG_NUMBER = 1e15  # from here on, a float may lose a whole number's last digits
EXACT_IN_A_FLOAT = 2**53  # whole numbers up to this size
_MAX_CHANNELS = 4  # red, green, blue and alpha


def read_only(array: Array) -> Array:
    """Return a read-only view of `array`.

    Numba compiles a kernel once for writable arrays and again for read-only ones. Data that can be of
    either kind is therefore always passed as read-only.
    """
    view = array.view()
    view.flags.writeable = False
    return view


def channels_first(shape: tuple[int, ...]) -> bool:
    """Whether an image of this `shape` is (channel, height, width), and not (height, width, channel)."""
    return len(shape) == 3 and shape[0] <= _MAX_CHANNELS and shape[0] < shape[2]


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return ceil(count / multiple) * multiple
