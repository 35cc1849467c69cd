"""Build a k-d tree over a block's rows, with a bounding box and the rows' sums at every node.

The tree is complete, and stored as a heap: the root is node 1, and node `n` has children `2n` and `2n + 1`.
With `leaves` leaves, those are the nodes from `leaves` to `2 * leaves - 1`. A leaf may be empty.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import TILE, ScaledRows, load_tile, new_tile
from flagfall.kernels.jit import inlined, kernel

ROOT = 1
_LEAF_ROWS = 256  # the average leaf has between this many rows and twice as many
_SAMPLE_ROWS_PER_LEAF = 6
_MAX_INT32 = 0x7FFFFFFF
# Infinity and minus infinity, as `_flip_if_negative` orders them.
_HIGHEST_KEY = 0x7F800000
_LOWEST_KEY = -0x7F800001


class KdTree(NamedTuple):
    """A block's rows, sorted so that the rows of each node are consecutive."""

    values: Floats  # (column, row): scaled, in leaf order
    weights: Floats  # in leaf order, or empty if all are 1
    positions: Array  # for each row of the block: its index in leaf order
    spans: Array  # for each node: its first row, and the row after its last
    boxes: Floats  # (node, 2, column): the lowest and the highest corner of each node's bounding box
    sums: Doubles  # for each node: weighted sums of the columns, then of the squared norms, then the weight


def build_kd_tree(rows: ScaledRows) -> KdTree:
    """Return a read-only tree of `rows`, of which there must be at least one. A sample decides the cuts."""
    width = len(rows.shift)
    depth = max((rows.size // _LEAF_ROWS).bit_length() - 1, 0)
    leaves = 1 << depth
    sample_indices = np.linspace(0, rows.size - 1, _SAMPLE_ROWS_PER_LEAF * leaves).astype(int)
    columns, cuts = _choose_cuts(np.ascontiguousarray(rows.take(sample_indices)), leaves)
    tree = KdTree(
        values=np.empty((width, rows.size), np.float32),
        weights=np.empty_like(rows.weights),
        positions=np.empty(rows.size, np.uint32),
        spans=np.empty((2 * leaves, 2), np.int64),
        boxes=np.empty((2 * leaves, 2, width), np.float32),
        sums=np.zeros((2 * leaves, width + 2)),
    )
    _sort_by_leaf(rows, columns, cuts, depth, tree)
    _summarise_nodes(tree)
    return KdTree(*map(read_only, tree))


@kernel
def _choose_cuts(sample: Floats, leaves: int) -> tuple[Array, Floats]:
    """Cut each inner node's part of the sample at its mean, across the column that varies most."""
    width = sample.shape[1]
    columns = np.zeros(leaves, np.uint32)
    cuts = np.full(leaves, np.inf, np.float32)  # where nothing varies, every row goes left
    spans = np.zeros((2 * leaves, 2), np.int64)
    spans[ROOT, 1] = len(sample)
    for node in range(ROOT, leaves):
        start, stop = spans[node]
        if stop == start:
            continue  # its children keep their empty spans

        largest_spread = 0.0
        for column in range(width):
            total = 0.0
            squares = 0.0
            for i in range(start, stop):
                gap = sample[i, column] - sample[start, column]
                total += gap
                squares += gap * gap
            spread = squares - total * total / (stop - start)
            if spread > largest_spread:
                largest_spread = spread
                columns[node] = column
                cuts[node] = sample[start, column] + total / (stop - start)

        # Partition the node's rows in place, as quicksort does.
        middle = start
        for i in range(start, stop):
            if sample[i, columns[node]] <= cuts[node]:
                for column in range(width):
                    sample[i, column], sample[middle, column] = sample[middle, column], sample[i, column]
                middle += 1
        spans[2 * node, 0] = start
        spans[2 * node, 1] = middle
        spans[2 * node + 1, 0] = middle
        spans[2 * node + 1, 1] = stop
    return columns, cuts


@kernel
def _sort_by_leaf(rows: ScaledRows, columns: Array, cuts: Floats, depth: int, tree: KdTree) -> None:
    """A counting sort, which fills the tree's values, weights and positions, and its leaves' spans."""
    leaves = len(cuts)
    positions = tree.positions
    counts = _find_leaves(rows, columns, cuts, depth, positions)  # for now, it holds each row's leaf

    next_position = counts  # each count is replaced once it has been read
    start = 0
    for leaf in range(leaves, 2 * leaves):
        stop = start + counts[leaf]
        tree.spans[leaf, 0] = start
        tree.spans[leaf, 1] = stop
        next_position[leaf] = start
        start = stop
    for i in range(rows.size):
        leaf = positions[i]
        positions[i] = next_position[leaf]
        next_position[leaf] += 1

    for column in range(len(rows.shift)):
        source = rows.values[column]
        target = tree.values[column]
        shift = rows.shift[column]
        scale = rows.scale[column]
        for i in range(rows.size):
            target[positions[i]] = (source[i] + shift) * scale
    for i in range(len(rows.weights)):
        tree.weights[positions[i]] = rows.weights[i]


@inlined
def _find_leaves(rows: ScaledRows, columns: Array, cuts: Floats, depth: int, leaf_of_row: Array) -> Array:
    """Fill `leaf_of_row`, and return the number of rows in each leaf, indexed by node."""
    tile = new_tile(len(rows.shift))
    weights = np.ones(TILE, np.float32)
    flat_tile = tile.reshape(-1)
    column_starts = columns * np.uint32(TILE)
    counts = np.zeros(2 * len(cuts), np.uint32)
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)
        nodes = leaf_of_row[start:]
        for i in range(size):
            nodes[i] = ROOT
        # The whole tile goes down one level at a time, without a branch, so that the loop vectorises.
        for _ in range(depth):
            for i in range(size):
                node = nodes[i]
                goes_right = flat_tile[np.uint32(column_starts[node] + i)] > cuts[node]
                nodes[i] = 2 * node + goes_right
        for i in range(size):
            counts[nodes[i]] += 1
    return counts


@kernel
def _summarise_nodes(tree: KdTree) -> None:
    """Fill the boxes and sums of the leaves from their rows, and then those of each parent from its children."""
    _, _, _, spans, boxes, sums = tree
    leaves = len(spans) // 2
    width, size = tree.values.shape
    weights = tree.weights if len(tree.weights) else np.ones(size, np.float32)
    extreme_bits = np.empty(2, np.int32)
    for leaf in range(leaves, 2 * leaves):
        start, stop = spans[leaf]
        leaf_weights = weights[start:stop]
        for column in range(width):
            values = tree.values[column, start:stop]
            bits = values.view(np.int32)  # integer minima vectorise, and float ones do not
            low_key = np.int32(_HIGHEST_KEY)
            high_key = np.int32(_LOWEST_KEY)
            total = squares = total_weight = 0.0
            for i in range(stop - start):
                key = _flip_if_negative(bits[i])
                low_key = min(low_key, key)
                high_key = max(high_key, key)
                weighted = np.float64(leaf_weights[i]) * values[i]
                total += weighted
                squares += weighted * values[i]
                total_weight += leaf_weights[i]
            extreme_bits[0] = _flip_if_negative(low_key)
            extreme_bits[1] = _flip_if_negative(high_key)
            boxes[leaf, 0, column], boxes[leaf, 1, column] = extreme_bits.view(np.float32)
            sums[leaf, column] = total
            sums[leaf, width] += squares
            sums[leaf, width + 1] = total_weight

    for node in range(leaves - 1, 0, -1):
        left = 2 * node
        right = left + 1
        spans[node, 0] = spans[left, 0]
        spans[node, 1] = spans[right, 1]
        for column in range(width):
            boxes[node, 0, column] = min(boxes[left, 0, column], boxes[right, 0, column])
            boxes[node, 1, column] = max(boxes[left, 1, column], boxes[right, 1, column])
        for column in range(width + 2):
            sums[node, column] = sums[left, column] + sums[right, column]


@inlined
def _flip_if_negative(bits: int) -> int:
    """Turn a float32's bits into an integer that sorts as the float does, or that integer back into the bits."""
    return np.int32(bits ^ ((bits >> 31) & _MAX_INT32))
