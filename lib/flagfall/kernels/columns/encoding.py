"""Stored (column, row) arrays as a model's columns. Each fills `target` from row `start` on."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def scale_columns(
    values: Array, start: int, sources: Array, shift: Doubles, scale: Doubles, fill: Doubles, target: Array
) -> None:
    """`(values[sources[c]] + shift[c]) * scale[c]`, or `fill[c]` in place of NaN."""
    for column in range(len(sources)):
        source, line = values[sources[column], start:], target[column]
        plus, times, instead = shift[column], scale[column], fill[column]
        for i in range(len(line)):
            line[i] = (source[i] + plus) * times if source[i] == source[i] else instead


@kernel
def look_up(values: Array, start: int, source: int, table: Array, target: Array) -> None:
    """A column of codes through a table whose last two entries are for NaN and for -1."""
    codes, size = values[source, start:], np.float32(len(table))
    for i in range(len(target)):
        code = codes[i] if codes[i] >= 0 else size - (1 if codes[i] < 0 else 2)
        target[i] = table[np.uint32(min(code, size - 1))]
