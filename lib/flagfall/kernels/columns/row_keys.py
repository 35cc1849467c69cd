"""Hash rows by some of their columns, and look the hashes up."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio
_HALF = np.uint64(32)
_MISSING_CELL = -(2.0**62)


@kernel
def hash_rows(values: Array, rows: Array, columns: Array, shifts: Doubles, scales: Doubles) -> Array:
    """A well-mixed uint64 key for each of the `rows` of `values`, a (column, row) array.

    The key depends on the whole part of `(value + shift) * scale` in each of the `columns`, which `shifts` and
    `scales` follow. All NaNs are alike.
    """
    keys = np.zeros(len(rows), np.uint64)
    for position in range(len(columns)):
        column = values[columns[position]]
        shift = shifts[position]
        scale = scales[position]
        for i in range(len(rows)):
            cell = np.floor((column[rows[i]] + shift) * scale)
            whole = np.int64(cell if cell == cell else _MISSING_CELL)
            mixed = (keys[i] + np.uint64(whole)) * _MULTIPLIER
            keys[i] = (mixed ^ (mixed >> _HALF)) * _MULTIPLIER
    return keys


@kernel
def find_keys(keys: Array, wanted: Array) -> Array:
    """For each of the `keys` that `hash_rows` gave, its first index in `wanted`, or -1 if it is not there."""
    size = 64
    while size < 16 * len(wanted):  # so that most searches end at their first slot
        size *= 2
    mask = size - 1
    table = np.full(size, -1, np.int32)  # a hash table with linear probing
    for index in range(len(wanted)):
        slot = np.int64(wanted[index] >> _HALF) & mask
        while table[slot] >= 0 and wanted[table[slot]] != wanted[index]:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = index

    indices = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        slot = np.int64(keys[i] >> _HALF) & mask
        while table[slot] >= 0 and wanted[table[slot]] != keys[i]:
            slot = (slot + 1) & mask
        indices[i] = table[slot]
    return indices
