"""Hash rows of whole numbers to keys, and find keys among many."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import inlined, kernel

NOT_FOUND = -1
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads neighbouring numbers
MISSING = -(2.0**62)  # beyond every value that can be stored


@kernel
def combined_keys(values: Array, size: int, offsets: Doubles, columns: Array) -> Array:
    """An int64 hash of each row's values in some columns, rounded to whole numbers. NaN is a value too.

    Args:
        values: The stored (column, row) array.
        size: The number of rows.
        offsets: What was subtracted from each stored column.
        columns: Those that are hashed.
    """
    keys = np.zeros(size, np.int64)
    for column in columns:
        for i in range(size):
            value = values[column, i] + offsets[column]
            keys[i] = _mixed(keys[i] ^ np.int64(np.rint(value) if value == value else MISSING))
    return keys


@kernel
def hash_table(keys: Array) -> Array:
    """An open-addressing table of the indices of distinct int64 `keys`."""
    slots = _empty_slots(len(keys))
    for index in range(len(keys)):
        slots[_slot(keys, slots, keys[index])] = index
    return slots


@kernel
def find_keys(keys: Array, slots: Array, wanted: Array) -> Array:
    """The index of each of `wanted` in `keys`, or `NOT_FOUND`. `slots` is `hash_table(keys)`."""
    indices = np.empty(len(wanted), np.intp)
    for i in range(len(wanted)):
        indices[i] = slots[_slot(keys, slots, wanted[i])]
    return indices


@kernel
def factorise(keys: Array) -> tuple[Array, Array]:
    """The distinct int64 `keys` in the order that they first come, and the index of each of `keys` among them."""
    slots = _empty_slots(len(keys))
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
def _empty_slots(keys: int) -> Array:
    """A power of two of them, of which so many `keys` fill at most half."""
    size = 2
    while size < 2 * keys:
        size *= 2
    return np.full(size, NOT_FOUND, np.int32)


@inlined
def _slot(keys: Array, slots: Array, key: int) -> int:
    """The slot that holds `key`, or else the empty one where it would go."""
    mask = len(slots) - 1
    slot = _mixed(key) & mask
    while slots[slot] != NOT_FOUND and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inlined
def _mixed(key: int) -> int:
    """No two keys give the same result."""
    product = np.uint64(np.int64(key) + 1) * MULTIPLIER
    return np.int64(product ^ (product >> np.uint64(32)))
