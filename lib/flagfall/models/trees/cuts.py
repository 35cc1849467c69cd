"""Thresholds and sets of categories as cuts.

A row goes right at a split if its value is greater than an odd number of the split's cuts. A threshold is one
cut. A set of category codes has a cut at each end of each run of consecutive codes.
"""

import numpy as np

from flagfall.kernels.arrays import Array, Floats

NEVER = np.float32(np.inf)  # the cut that no value is above


def rounded_down(thresholds: Array) -> Floats:
    """Cuts that the same float32 values are greater than, for float64 thresholds."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, just_below(nearest), nearest)


def just_below(thresholds: Array) -> Floats:
    """Cuts that a value is greater than if it is at least the float32 threshold."""
    with np.errstate(over="ignore", under="ignore"):
        cuts = np.nextafter(thresholds.astype(np.float32), np.float32(-np.inf))
    # The float below 0 is denormal, so 0 would not be above it on a thread where torch flushes denormals.
    return np.where(thresholds == 0, -np.finfo(np.float32).smallest_normal, cuts)


def cuts_around_codes(splits: Array, codes: Array) -> tuple[Array, Floats]:
    """The cuts that send right each value from a code up to the next whole number, and the split of each cut.

    `codes[i]` is in the set of `splits[i]`. A split's codes are next to each other, and rise.
    """
    is_first = np.ones(len(codes), bool)
    is_first[1:] = (np.diff(splits) != 0) | (np.diff(codes) != 1)
    is_last = np.roll(is_first, -1)
    edges = np.column_stack([codes[is_first], codes[is_last] + 1])
    return np.repeat(splits[is_first], 2), just_below(edges.ravel())
