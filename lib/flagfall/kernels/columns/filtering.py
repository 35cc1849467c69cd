"""Filter rows by the values of a column."""

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def keep_between(values: Doubles, low: float, high: float, kept: Array) -> None:
    """Clear `kept` for the `values` that are NaN, below `low` or above `high`."""
    for i in range(len(values)):
        kept[i] &= (low <= values[i]) & (values[i] <= high)
