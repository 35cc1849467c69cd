"""Turn stored (column, row) arrays into a model's columns."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def scale_columns(
    values: Array, start: int, sources: Array, shift: Doubles, scale: Doubles, fill: Doubles, target: Array
) -> None:
    """Set `target[c]` to `(values[sources[c]] + shift[c]) * scale[c]`, with `fill[c]` in place of NaN.

    Rows are read from `start` on, as many as the (column, row) array `target` holds.
    """
    for column in range(len(sources)):
        stored = values[sources[column], start:]
        scaled = target[column]
        column_shift = shift[column]
        column_scale = scale[column]
        column_fill = fill[column]
        for i in range(len(scaled)):
            is_present = stored[i] == stored[i]  # only NaN differs from itself
            scaled[i] = (stored[i] + column_shift) * column_scale if is_present else column_fill


@kernel
def look_up(values: Array, start: int, source: int, table: Array, target: Array) -> None:
    """Look up a column of category codes in a table.

    Args:
        values: The stored (column, row) array.
        start: The first row to read.
        source: The column that holds the codes.
        table: An entry for each code, then one for a missing value (NaN), then one for an unseen category
            (a negative code). A code beyond the table counts as unseen.
        target: Filled with an entry for each row, as many as it holds.
    """
    codes = values[source, start:]
    size = np.float32(len(table))
    for i in range(len(target)):
        from_end = 1 if codes[i] < 0 else 2
        entry = codes[i] if codes[i] >= 0 else size - from_end
        target[i] = table[np.uint32(min(entry, size - 1))]
