"""Hash rows by some of their columns, and look the hashes up."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import inlined, kernel

NOT_FOUND = -1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio
_HALF = np.uint64(32)
_MISSING_CELL = -(2.0**62)


@kernel
def hash_rows(values: Array, rows: Array, columns: Array, shifts: Doubles, scales: Doubles) -> Array:
    """A well-mixed int64 key for each of the `rows` of `values`, a (column, row) array.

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
    return keys.view(np.int64)


@kernel
def hash_table(keys: Array, slots_per_key: int) -> Array:
    """A table of the indices of int64 `keys`, with linear probing. Of equal keys it holds the last.

    It has at least `slots_per_key`, which is 2 or more. With many, a search for an absent key ends sooner.
    """
    slots = _empty_slots(slots_per_key * len(keys))
    for index in range(len(keys)):
        slots[_slot(keys, slots, keys[index])] = index
    return slots


@kernel
def find_keys(keys: Array, slots: Array, wanted: Array) -> Array:
    """The index of each of `wanted` in `keys`, or `NOT_FOUND`. `slots` is their `hash_table`."""
    indices = np.empty(len(wanted), np.intp)
    for i in range(len(wanted)):
        indices[i] = slots[_slot(keys, slots, wanted[i])]
    return indices


@kernel
def factorise(keys: Array) -> tuple[Array, Array]:
    """The distinct int64 `keys` in the order that they first come, and the index of each of `keys` among them."""
    slots = _empty_slots(2 * len(keys))
    distinct = np.empty(len(keys), np.int64)
    indices = np.empty(len(keys), np.intp)
    count = 0
    for i in range(len(keys)):
        slot = _slot(distinct, slots, keys[i])
        if slots[slot] == NOT_FOUND:
            slots[slot] = count
            distinct[count] = keys[i]
            count += 1
        indices[i] = slots[slot]
    return distinct[:count].copy(), indices


@inlined
def _empty_slots(at_least: int) -> Array:
    """A power of two of them."""
    size = 2
    while size < at_least:
        size *= 2
    return np.full(size, NOT_FOUND, np.int32)


@inlined
def _slot(keys: Array, slots: Array, key: int) -> int:
    """The slot that holds `key`, or else the empty one where it would go."""
    mask = len(slots) - 1
    slot = int(np.int64((np.uint64(np.int64(key)) * _MULTIPLIER) >> _HALF)) & mask
    while slots[slot] != NOT_FOUND and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot
