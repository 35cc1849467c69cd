"""Predict many rows at once, with a bit for each row, so that one instruction decides a split for hundreds.

For a tile of rows, a table holds the set of rows that are above each cut. A tree then takes three stages:

1. Number its leaves from left to right. Each split lies between two leaves, `j - 1` and `j`. The set of rows
   that end in leaf `j` or later follows from the split's test and from two such sets of its ancestors.
2. Bit `k` of a number's Gray code flips at each `j` that ends in `k` zeros. So adding each split's set to
   one bit plane, with exclusive or, gives the Gray code of each row's leaf.
3. The planes are decoded and transposed into a byte for each row, which indexes the leaves' values.

The work grows with a tree's leaves and not with its depth. No branch depends on the data.

In a set of `n` bytes, row `i` is bit `i // n` of byte `i % n`, which leaves the transposed bytes in order.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.kernels.jit import inlined, kernel

MAX_LEAVES = 4096
WORD_ROWS = 64
_LINE_WORDS = 8
_PLANES = 16  # for two bytes
_COMPARED_CUTS = 64
_TRAILING_ZEROS = np.array([0] + [(j & -j).bit_length() - 1 for j in range(1, MAX_LEAVES)], np.uint8)
# The bits of each byte that stay in place when blocks of 4, 2 and 1 bits are swapped.
_SWAP_MASKS = np.array([0x0F0F0F0F0F0F0F0F, 0x3333333333333333, 0x5555555555555555], np.uint64)


class CutTable(NamedTuple):
    """The layout of the table of sets.

    Each tested column has a set that is not read, then one for each of its cuts, and then its missing rows.
    The table ends with the empty set, and two for partial results.

    Attributes:
        columns: The columns that are tested.
        starts: The first of `cuts` for each of them, and then the number of cuts.
        cuts: Each column's distinct cuts, in rising order.
    """

    columns: Array
    starts: Array
    cuts: Floats


class SetTrees(NamedTuple):
    """Trees in preorder, whose tests name sets of the table.

    Attributes:
        trees: The trees to add.
        most_leaves: The leaves of the largest of them, at most `MAX_LEAVES`.
        outputs: The output that each tree adds to.
        split_starts: Each tree's first split, and then the number of splits.
        spans: As `shapes.from_preorder` gives them.
        set_starts: Each split's first of `sets`, and then their number.
        sets: Two for each split, or more in fours. A row goes right if it is in an odd number of them.
    """

    trees: Array
    most_leaves: int
    outputs: Array
    split_starts: Array
    spans: Array
    set_starts: Array
    sets: Array


@kernel
def add_leaves(
    columns: Floats, layout: CutTable, forest: SetTrees, values: Array, words: int, sums: Array
) -> None:
    """Add the value of the leaf that each row reaches in each tree to the (output, row) array `sums`.

    `columns` is a (column, row) array. A tile has `words` times `WORD_ROWS` rows.
    """
    # A spare cache line after each set keeps the sets' first lines from competing for one place in the cache.
    table = _aligned(len(layout.cuts) + 2 * len(layout.columns) + 3, words + _LINE_WORDS)
    later = _aligned(forest.most_leaves + 1, words)
    planes = _aligned(_PLANES, words)
    slots = np.empty(forest.most_leaves + 1, np.uint32)
    ranks = np.empty(words * WORD_ROWS, np.uint32)
    leaf_bytes = planes.reshape(2, 8 * words).view(np.uint8)
    for start in range(0, columns.shape[1], words * WORD_ROWS):
        end = min(start + words * WORD_ROWS, columns.shape[1])
        _fill_table(columns, start, end, layout, ranks, table)
        for tree in forest.trees:
            first = forest.split_starts[tree]
            split_count = forest.split_starts[tree + 1] - first
            plane_count = 8 if split_count < 256 else _PLANES
            _gray_codes(forest, first, split_count, table, slots, later, planes, plane_count)
            _decode(planes, plane_count)
            leaves = values[first + tree :]
            totals = sums[forest.outputs[tree], start:end]
            if plane_count == 8:
                for i in range(len(totals)):
                    totals[i] += leaves[leaf_bytes[0, i]]
            else:
                for i in range(len(totals)):
                    totals[i] += leaves[np.uint32(leaf_bytes[0, i] + 256 * np.uint32(leaf_bytes[1, i]))]


@kernel
def _aligned(count: int, words: int) -> Array:
    """Room for `count` sets, from the start of a cache line."""
    room = np.empty(count * words + _LINE_WORDS, np.uint64)
    skipped = -np.int64(room.ctypes.data) // 8 % _LINE_WORDS
    return room[skipped : skipped + count * words].reshape(count, words)


@kernel
def _fill_table(columns: Floats, start: int, end: int, layout: CutTable, ranks: Array, table: Array) -> None:
    words = table.shape[1] - _LINE_WORDS
    set_bytes = 8 * words
    for place in range(len(layout.columns)):
        cuts = layout.cuts[layout.starts[place] : layout.starts[place + 1]]
        _rank(columns[layout.columns[place], start:end], cuts, ranks)
        first = layout.starts[place] + 2 * place
        sets = table[first : first + len(cuts) + 2]
        _clear(sets, 0, len(sets))
        members = sets.view(np.uint8)
        for bit in range(8):
            some_ranks = ranks[bit * set_bytes : end - start]
            for i in range(min(len(some_ranks), set_bytes)):
                members[some_ranks[i], i] |= np.uint8(1 << bit)
        for rank in range(len(cuts) - 1, 0, -1):
            for word in range(words):
                sets[np.uint32(rank), word] |= sets[np.uint32(rank + 1), word]
    _clear(table, len(table) - 3, len(table) - 2)


@kernel
def _rank(values: Floats, cuts: Floats, ranks: Array) -> None:
    """Count the cuts below each value. NaN gets one more than there are cuts.

    Comparisons with the same cut vectorise, and a binary search does not. So evenly spaced cuts are all
    compared, and only the gap between two of them is searched.
    """
    last = np.uint32(len(cuts) - 1)
    gap = np.uint32(1)
    while len(cuts) > gap * _COMPARED_CUTS:
        gap = np.uint32(2 * gap)
    for i in range(len(values)):
        ranks[i] = 0
    # An index past the end reads the last cut, which overcounts only the values that are above them all.
    for first in range(gap - 1, len(cuts), 4 * gap):
        a = cuts[first]
        b = cuts[min(first + gap, last)]
        c = cuts[min(first + 2 * gap, last)]
        d = cuts[min(first + 3 * gap, last)]
        for i in range(len(values)):
            value = values[i]
            ranks[i] += (
                np.uint32(value > a) + np.uint32(value > b) + np.uint32(value > c) + np.uint32(value > d)
            )
    # The ranks count whole gaps. Were a gap added instead of a bit, LLVM would make a branch of it.
    while gap > 1:
        gap = np.uint32(gap // 2)
        for i in range(len(values)):
            doubled = np.uint32(2 * ranks[i])
            probe = min(np.uint32((doubled + 1) * gap - 1), last)
            ranks[i] = doubled + np.uint32(values[i] > cuts[probe])
    for i in range(len(values)):
        rank = min(ranks[i], np.uint32(len(cuts)))
        ranks[i] = np.uint32(len(cuts) + 1) if np.isnan(values[i]) else rank


@inlined
def _clear(sets: Array, first: int, end: int) -> None:
    for place in range(np.uint32(first), np.uint32(end)):
        for word in range(sets.shape[1]):
            sets[place, word] = 0


@kernel
def _gray_codes(
    forest: SetTrees,
    first: int,
    split_count: int,
    table: Array,
    slots: Array,
    later: Array,
    planes: Array,
    plane_count: int,
) -> None:
    """Stages 1 and 2. The set of the rows in leaf `j` or later is `later[slots[j]]`."""
    words = planes.shape[1]
    end = len(table) - 1
    _clear(planes, 0, plane_count)
    slots[0] = 0
    slots[split_count + 1] = 1
    for word in range(words):
        later[0, word] = ~np.uint64(0)
        later[1, word] = 0
    for split in range(np.uint32(first), np.uint32(first + split_count)):
        start = forest.set_starts[split]
        one = forest.sets[start]
        other = forest.sets[start + np.uint32(1)]
        for more in range(start + 2, forest.set_starts[split + np.uint32(1)], 4):
            a = forest.sets[np.uint32(more)]
            b = forest.sets[np.uint32(more + 1)]
            c = forest.sets[np.uint32(more + 2)]
            d = forest.sets[np.uint32(more + 3)]
            # LLVM would not vectorise a loop that writes to a set which it reads.
            partial = np.uint32(end - (one == end))
            for word in range(words):
                table[partial, word] = (
                    table[one, word] ^ table[a, word] ^ table[b, word] ^ table[c, word] ^ table[d, word]
                )
            one = partial
        low = slots[np.uint32(forest.spans[split, 0])]
        high = slots[np.uint32(forest.spans[split, 2])]
        leaf = np.uint32(forest.spans[split, 1])
        # Only the ancestors' sets are still needed, so a slot for each depth is enough and stays in the cache.
        slot = np.uint32(max(low, high) + 1)
        slots[leaf] = slot
        plane = _TRAILING_ZEROS[leaf]
        for word in range(words):
            rows = later[high, word] | (later[low, word] & (table[one, word] ^ table[other, word]))
            later[slot, word] = rows
            planes[plane, word] ^= rows


@kernel
def _decode(planes: Array, plane_count: int) -> None:
    """Stage 3, in place: each eight planes become a byte for each row."""
    words = planes.shape[1]
    for plane in range(plane_count - 1, 0, -1):
        for word in range(words):
            planes[np.uint32(plane - 1), word] ^= planes[np.uint32(plane), word]
    for stage in range(3):
        step = 4 >> stage
        shift = np.uint64(step)
        mask = _SWAP_MASKS[stage]
        for plane in range(plane_count):
            if not plane & step:
                low = np.uint32(plane)
                high = np.uint32(plane + step)
                for word in range(words):
                    swapped = ((planes[low, word] >> shift) ^ planes[high, word]) & mask
                    planes[high, word] ^= swapped
                    planes[low, word] ^= swapped << shift
