"""Lloyd steps on few columns, pruned by Kanungo's filtering.

A block is sorted into the leaves of a k-d tree. Each node has a box, which rules out the centres that
cannot be nearest to anything in it. A node with one centre left is added whole, without reading its rows.
Node `n` has children `2n` and `2n + 1`, and the root is node 1.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import TILE, ScaledRows, load_tile, new_tile, pad_columns
from flagfall.kernels.jit import kernel
from flagfall.kernels.kmeans.nearest import NO_LABELS, Totals, add_tile, nearest_in_tile, weighted_sum

LEAF_ROWS = 256
SAMPLE_PER_LEAF = 6


class Cells(NamedTuple):
    values: Floats  # scaled, in leaf order
    weights: Floats
    places: Array  # where each of the block's rows went
    spans: Array  # for each node: its first row and the row after its last
    boxes: Floats  # for each node: the lowest and highest corner
    sums: Doubles  # for each node: weighted sums of the columns, then of the squares, then the weight


def sort_into_cells(rows: ScaledRows) -> Cells:
    depth = (rows.size // LEAF_ROWS).bit_length() - (rows.size >= LEAF_ROWS)
    leaves, width = 1 << depth, len(rows.shift)
    sample = rows.take(np.linspace(0, rows.size - 1, SAMPLE_PER_LEAF * leaves).astype(int))
    columns, cuts = _choose_cuts(np.ascontiguousarray(sample), leaves)
    cells = Cells(
        np.empty((width, rows.size), np.float32),
        np.empty_like(rows.weights),
        np.empty(rows.size, np.uint32),
        np.empty((2 * leaves, 2), np.int64),
        np.empty((2 * leaves, 2, width), np.float32),
        np.zeros((2 * leaves, width + 2)),
    )
    _sort(rows, columns, cuts, depth, cells)
    _summarise(cells)
    return Cells(*map(read_only, cells))


@kernel
def _choose_cuts(sample: Floats, leaves: int) -> tuple[Array, Floats]:
    """Cut each node's part of the sample at its mean, across the column that varies most."""
    columns, cuts = np.zeros(leaves, np.uint32), np.full(leaves, np.inf, np.float32)
    spans = np.zeros((2 * leaves, 2), np.int64)
    spans[1, 1] = len(sample)
    for node in range(1, leaves):
        start, stop = spans[node]
        widest = 0.0
        for column in range(sample.shape[1]):
            total = squares = 0.0
            for i in range(start, stop):
                gap = sample[i, column] - sample[start, column]
                total += gap
                squares += gap * gap
            if stop > start and squares - total * total / (stop - start) > widest:
                widest = squares - total * total / (stop - start)
                columns[node], cuts[node] = column, sample[start, column] + total / (stop - start)
        middle = start
        for i in range(start, stop):
            goes_left = sample[i, columns[node]] <= cuts[node]
            for column in range(sample.shape[1] * goes_left):
                sample[i, column], sample[middle, column] = sample[middle, column], sample[i, column]
            middle += goes_left
        spans[2 * node, 0], spans[2 * node, 1] = start, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop
    return columns, cuts


@kernel
def _sort(rows: ScaledRows, columns: Array, cuts: Floats, depth: int, cells: Cells) -> None:
    leaves, places = len(cuts), cells.places
    tile, weights = new_tile(len(rows.shift)), np.ones(TILE, np.float32)
    flat, firsts = tile.reshape(-1), columns * np.uint32(TILE)
    counts = np.zeros(2 * leaves, np.uint32)
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)
        nodes = places[start:]
        for i in range(size):
            nodes[i] = 1
        for _ in range(depth):
            for i in range(size):
                node = nodes[i]
                nodes[i] = 2 * node + (flat[np.uint32(firsts[node] + i)] > cuts[node])
        for i in range(size):
            counts[nodes[i]] += 1
    filled = 0
    for leaf in range(leaves, 2 * leaves):
        cells.spans[leaf, 0], cells.spans[leaf, 1] = filled, filled + counts[leaf]
        counts[leaf], filled = filled, filled + counts[leaf]
    for i in range(rows.size):
        leaf = places[i]
        places[i] = counts[leaf]
        counts[leaf] += 1
    for column in range(len(rows.shift)):
        source, target = rows.values[column], cells.values[column]
        shift, scale = rows.shift[column], rows.scale[column]
        for i in range(rows.size):
            target[places[i]] = (source[i] + shift) * scale
    for i in range(len(rows.weights)):
        cells.weights[places[i]] = rows.weights[i]


@kernel
def _summarise(cells: Cells) -> None:
    spans, boxes, sums = cells.spans, cells.boxes, cells.sums
    leaves, width = len(spans) // 2, len(cells.values)
    weights = cells.weights if len(cells.weights) else np.ones(len(cells.places), np.float32)
    extremes, flip = np.empty(2, np.int32), np.int32(0x7FFFFFFF)
    for leaf in range(leaves, 2 * leaves):
        start, stop = spans[leaf]
        leaf_weights = weights[start:stop]
        for column in range(width):
            values = cells.values[column, start:stop]
            bits = values.view(np.int32)  # integer minima vectorise, and float ones do not
            low, high = np.int32(0x7F800000), np.int32(-0x7F800001)
            total = squares = mass = 0.0
            for i in range(stop - start):
                rank = np.int32(bits[i] ^ ((bits[i] >> 31) & flip))
                low, high = min(low, rank), max(high, rank)
                weighted = np.float64(leaf_weights[i]) * values[i]
                total += weighted
                squares += weighted * values[i]
                mass += leaf_weights[i]
            extremes[0], extremes[1] = low ^ ((low >> 31) & flip), high ^ ((high >> 31) & flip)
            boxes[leaf, 0, column], boxes[leaf, 1, column] = extremes.view(np.float32)
            sums[leaf, column] = total
            sums[leaf, width] += squares
            sums[leaf, width + 1] = mass
    for node in range(leaves - 1, 0, -1):
        left, right = 2 * node, 2 * node + 1
        spans[node, 0], spans[node, 1] = spans[left, 0], spans[right, 1]
        for column in range(width):
            boxes[node, 0, column] = min(boxes[left, 0, column], boxes[right, 0, column])
            boxes[node, 1, column] = max(boxes[left, 1, column], boxes[right, 1, column])
        for column in range(width + 2):
            sums[node, column] = sums[left, column] + sums[right, column]


@kernel
def _survivors(boxes: Floats, node: int, centers: Floats, lists: Array, level: int, count: int) -> int:
    """Copy to `lists[level + 1]` the centres that the one nearest the box's middle does not beat everywhere."""
    width = boxes.shape[2]
    leader, least = np.uint32(0), np.float32(np.inf)
    for slot in range(count):
        center, distance = np.uint32(lists[level, slot]), np.float32(0)
        for column in range(width):
            gap = np.float32(2) * centers[center, column] - boxes[node, 0, column] - boxes[node, 1, column]
            distance += gap * gap
        if distance < least:
            leader, least = center, distance
    kept = 0
    for slot in range(count):
        center, lead = np.uint32(lists[level, slot]), np.float32(0)
        for column in range(width):
            ours, theirs = centers[center, column], centers[leader, column]
            corner = boxes[node, np.uint32(ours > theirs), column]
            lead += (ours - theirs) * ((ours - corner) + (theirs - corner))
        lists[level + 1, kept] = center
        kept += lead <= 0
    return kept


@kernel
def _descend(
    cells: Cells, rows: ScaledRows, centers: Floats, sums: Doubles, mass: Doubles, labels: Array
) -> float:
    leaves, width = len(cells.spans) // 2, len(cells.values)
    tile, weights = new_tile(width), np.ones(TILE, np.float32)
    tile_labels = np.zeros(TILE, np.int32)
    best = np.zeros(TILE, np.float32)
    partial = np.zeros(TILE, np.float32)
    lists, counts = np.empty((32, len(centers)), np.int32), np.full(32, len(centers))
    lists[0] = np.arange(len(centers))
    inertia, node, level = 0.0, 1, 0
    while True:
        start, stop = cells.spans[node]
        count = _survivors(cells.boxes, node, centers, lists, level, counts[level]) if stop > start else 0
        if count == 1:
            center, weight = lists[level + 1, 0], cells.sums[node, width + 1]
            inertia += cells.sums[node, width]
            for column in range(width):
                position, total = np.float64(centers[center, column]), cells.sums[node, column]
                inertia += position * (weight * position - 2 * total)
                sums[center, column] += total
            mass[center] += weight
            labels[start:stop] = center
        elif count > 1 and node < leaves:
            node, level = 2 * node, level + 1
            counts[level] = count
            continue
        elif count > 1:
            candidates = lists[level + 1, :count]
            for first in range(start, stop, TILE):
                size = min(TILE, stop - first)
                chosen = labels[first:] if len(labels) else tile_labels
                load_tile(rows, first, size, tile, weights)
                nearest_in_tile(tile, size, centers, candidates, chosen, best, partial)
                add_tile(tile, size, chosen, weights, candidates, sums, mass)
                inertia += weighted_sum(best, weights, size)
        while node % 2:
            node, level = node // 2, level - 1
        if node == 0:
            return inertia
        node += 1


def filtered_totals(cells: Cells, centers: Array, labels: Array = NO_LABELS) -> Totals:
    """The same as `lloyd_totals`, up to ties and rounding."""
    if not np.isfinite(cells.sums[1]).all():  # a box with NaN in it would hide its rows
        return Totals(np.zeros(centers.shape), np.zeros(len(centers)), np.nan)
    padded, in_leaf_order = pad_columns(centers), np.empty_like(labels)
    sums, mass = np.zeros(padded.shape), np.zeros(len(padded))
    inertia = _descend(cells, ScaledRows.of(cells.values, cells.weights), padded, sums, mass, in_leaf_order)
    if len(labels):
        _unsort(in_leaf_order, cells.places, labels)
    return Totals(sums[:, : centers.shape[1]], mass, max(inertia, 0.0))


@kernel
def _unsort(in_leaf_order: Array, places: Array, labels: Array) -> None:
    for i in range(len(places)):
        labels[i] = in_leaf_order[places[i]]
