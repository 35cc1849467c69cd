"""Lloyd steps on few columns, by Kanungo's filtering algorithm on a k-d tree.

On the way down the tree, each node's bounding box rules out the centres that cannot be nearest to anything
in it. A node with one candidate left is added whole, without reading its rows.
"""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.columns.rows import TILE, ScaledRows, load_tile, new_tile, pad_columns
from flagfall.kernels.jit import kernel
from flagfall.kernels.kmeans.kd_tree import ROOT, KdTree
from flagfall.kernels.kmeans.nearest import NO_LABELS, ClusterTotals, add_tile, nearest_in_tile, weighted_sum

_MAX_LEVELS = 32  # enough for any number of rows that a uint32 can index


def filtered_totals(tree: KdTree, centers: Array, labels: Array = NO_LABELS) -> ClusterTotals:
    """Assign each row of `tree` to the nearest of the `centers`, and return the totals.

    The result is that of `lloyd_totals`, up to ties and rounding. If `labels` is given, it is filled in the
    block's order. If any row is not finite, the inertia is NaN and nothing is labelled.
    """
    k, width = centers.shape
    if not np.isfinite(tree.sums[ROOT]).all():  # a box with NaN in it would hide its rows
        return ClusterTotals(np.zeros((k, width)), np.zeros(k), np.nan)
    padded = pad_columns(centers)
    sums = np.zeros(padded.shape)
    center_weights = np.zeros(k)
    # A row whose distances all overflow keeps the label that it starts with, which is then used as an index.
    sorted_labels = np.zeros(len(labels), labels.dtype)
    sorted_rows = ScaledRows.of(tree.values, tree.weights)
    inertia = _filtering_step(tree, sorted_rows, padded, sums, center_weights, sorted_labels)
    if len(labels):
        _unsort(sorted_labels, tree.positions, labels)
    return ClusterTotals(sums[:, :width], center_weights, max(inertia, 0.0))


@kernel
def _filtering_step(
    tree: KdTree, rows: ScaledRows, centers: Floats, sums: Doubles, center_weights: Doubles, labels: Array
) -> float:
    """Walk the tree depth first. A node at `level` inherits the centres `candidates[level, :counts[level]]`."""
    leaves = len(tree.spans) // 2
    width = len(tree.values)
    tile = new_tile(width)
    weights = np.ones(TILE, np.float32)
    spare_labels = np.zeros(TILE, np.int32)
    distances = np.zeros(TILE, np.float32)
    partial = np.zeros(TILE, np.float32)
    candidates = np.empty((_MAX_LEVELS, len(centers)), np.int32)
    candidates[0] = np.arange(len(centers))
    counts = np.full(_MAX_LEVELS, len(centers))
    inertia = 0.0
    node = ROOT
    level = 0
    while True:
        start, stop = tree.spans[node]
        count = _prune(tree.boxes, node, centers, candidates, level, counts[level]) if stop > start else 0
        if count == 1:  # all the node's rows belong to one centre
            center = candidates[level + 1, 0]
            weight = tree.sums[node, width + 1]
            inertia += tree.sums[node, width]
            for column in range(width):
                position = np.float64(centers[center, column])
                total = tree.sums[node, column]
                inertia += position * (weight * position - 2 * total)
                sums[center, column] += total
            center_weights[center] += weight
            labels[start:stop] = center
        elif count > 1 and node < leaves:  # go down to the left child
            node = 2 * node
            level += 1
            counts[level] = count
            continue
        elif count > 1:  # a leaf that several centres share
            survivors = candidates[level + 1, :count]
            for first in range(start, stop, TILE):
                size = min(TILE, stop - first)
                tile_labels = labels[first:] if len(labels) else spare_labels
                load_tile(rows, first, size, tile, weights)
                nearest_in_tile(tile, size, centers, survivors, tile_labels, distances, partial)
                add_tile(tile, size, tile_labels, weights, survivors, sums, center_weights)
                inertia += weighted_sum(distances, weights, size)

        # Climb while this is a right child or the root, and then cross to the right sibling.
        while node % 2:
            node //= 2
            level -= 1
        if node == 0:
            return inertia
        node += 1


@kernel
def _prune(boxes: Floats, node: int, centers: Floats, candidates: Array, level: int, count: int) -> int:
    """Copy to the next level the candidates that can be nearest somewhere in a node's box. Returns their number.

    The leader is the candidate nearest to the middle of the box. Another is dropped if the leader is closer
    even at the corner that favours the other most.
    """
    width = boxes.shape[2]
    leader = np.uint32(0)
    least = np.float32(np.inf)
    for slot in range(count):
        center = np.uint32(candidates[level, slot])
        distance = np.float32(0)
        for column in range(width):
            twice_gap = (
                np.float32(2) * centers[center, column] - boxes[node, 0, column] - boxes[node, 1, column]
            )
            distance += twice_gap * twice_gap
        if distance < least:
            leader = center
            least = distance

    kept = 0
    for slot in range(count):
        center = np.uint32(candidates[level, slot])
        excess = np.float32(0)  # its squared distance from the corner, less the leader's
        for column in range(width):
            position = centers[center, column]
            leader_position = centers[leader, column]
            corner = boxes[node, np.uint32(position > leader_position), column]
            excess += (position - leader_position) * ((position - corner) + (leader_position - corner))
        # Branch-free: every candidate is written, and the next overwrites one that is dropped.
        candidates[level + 1, kept] = center
        kept += excess <= 0
    return kept


@kernel
def _unsort(sorted_labels: Array, positions: Array, labels: Array) -> None:
    for i in range(len(positions)):
        labels[i] = sorted_labels[positions[i]]
