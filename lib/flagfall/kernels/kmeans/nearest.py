"""A Lloyd step by brute force: every row is compared with every centre."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, round_up
from flagfall.kernels.columns.rows import GROUP, TILE, ScaledRows, load_tile, new_tile, pad_columns
from flagfall.kernels.jit import kernel

NO_LABELS = np.empty(0, np.int32)
_NO_DISTANCES = np.empty(0, np.float32)
_MAX_MASKED_CENTERS = 10  # up to here, a vectorised loop for each centre beats adding rows one by one


class ClusterTotals(NamedTuple):
    """What a Lloyd step adds up. The new centres are `sums / weights`."""

    sums: Doubles  # (centre, column): the weighted sum of each centre's rows
    weights: Doubles  # the total weight of each centre's rows
    inertia: float  # the weighted sum of the rows' squared distances from their centres

    def merge(self, other: Self) -> "ClusterTotals":
        """Return the totals of these rows and those of `other` together."""
        return ClusterTotals(
            self.sums + other.sums, self.weights + other.weights, self.inertia + other.inertia
        )


def lloyd_totals(
    rows: ScaledRows, centers: Array, labels: Array = NO_LABELS, distances: Floats = _NO_DISTANCES
) -> ClusterTotals:
    """Assign each row to its nearest centre, and return the totals.

    Args:
        rows: The rows of one block.
        centers: A (centre, column) array, in scaled units.
        labels: If given, zeros that are replaced by each row's nearest centre. A row with no finite distance
            keeps its zero, and makes the inertia infinite.
        distances: If given, it is filled with each row's squared distance from that centre.
    """
    k, width = centers.shape
    padded = pad_columns(centers)
    sums = np.zeros(padded.shape)
    center_weights = np.zeros(k)
    inertia = _brute_force_step(rows, padded, sums, center_weights, labels, distances)
    return ClusterTotals(sums[:, :width], center_weights, inertia)


def nearest(rows: ScaledRows, centers: Array) -> tuple[Array, Floats]:
    """Return, for each of the `rows`, the index of the nearest of the `centers` and the squared distance to it."""
    labels = np.zeros(rows.size, np.int32)
    distances = np.empty(rows.size, np.float32)
    lloyd_totals(rows, centers, labels, distances)
    return labels, distances


def group_totals(rows: ScaledRows, labels: Array, groups: int) -> ClusterTotals:
    """Return the unweighted totals of `rows` that already have `labels`, which are below `groups`.

    Rows with a negative label are left out. The inertia is measured from the origin.
    """
    width = len(rows.shift)
    sums = np.zeros((groups, round_up(width, GROUP)))
    counts = np.zeros(groups)
    squares = _add_labelled(rows, labels.astype(np.int32), sums, counts)
    return ClusterTotals(sums[:, :width], counts, squares)


@kernel
def _brute_force_step(
    rows: ScaledRows,
    centers: Floats,
    sums: Doubles,
    center_weights: Doubles,
    labels: Array,
    distances: Floats,
) -> float:
    tile = new_tile(len(rows.shift))
    weights = np.ones(TILE, np.float32)
    tile_labels = np.zeros(TILE, np.int32)
    tile_distances = np.zeros(TILE, np.float32)
    partial = np.zeros(TILE, np.float32)
    all_centers = np.arange(len(centers)).astype(np.int32)
    inertia = 0.0
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        if len(labels):
            tile_labels = labels[start:]
        if len(distances):
            tile_distances = distances[start:]
        load_tile(rows, start, size, tile, weights)
        nearest_in_tile(tile, size, centers, all_centers, tile_labels, tile_distances, partial)
        add_tile(tile, size, tile_labels, weights, all_centers, sums, center_weights)
        inertia += weighted_sum(tile_distances, weights, size)
    return inertia


@kernel
def _add_labelled(rows: ScaledRows, labels: Array, sums: Doubles, counts: Doubles) -> float:
    tile = new_tile(len(rows.shift))
    weights = np.ones(TILE, np.float32)
    tile_labels = np.zeros(TILE, np.int32)
    all_groups = np.arange(len(counts)).astype(np.int32)
    squares = 0.0
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)
        for i in range(size):
            # Branch-free: a row with a negative label joins group 0, with a weight of zero.
            label = labels[start + i]
            tile_labels[i] = max(label, 0)
            weights[i] = label >= 0
        add_tile(tile, size, tile_labels, weights, all_groups, sums, counts)
        for column in range(len(rows.shift)):
            for i in range(size):
                squares += tile[column, i] * tile[column, i] * weights[i]
    return squares


@kernel
def nearest_in_tile(
    tile: Floats,
    size: int,
    centers: Floats,
    candidates: Array,
    labels: Array,
    distances: Floats,
    partial: Floats,
) -> None:
    """Find the nearest candidate centre for each row of a tile. The first candidate wins a tie.

    Differences are squared directly: the expanded square is faster but cancels badly in float32.

    Args:
        tile: Scaled rows, as `load_tile` leaves them.
        size: The number of rows in it.
        centers: A (centre, column) array, padded to the tile's columns.
        candidates: The indices of the centres to try.
        labels: Filled with each row's nearest centre. Left as it is for a row with no finite distance.
        distances: Filled with the squared distance to that centre.
        partial: Working space, for the distances over the groups of columns so far.
    """
    last_group = len(tile) - GROUP
    for i in range(size):
        distances[i] = np.inf
        partial[i] = 0
    for center in candidates:
        for first in range(0, len(tile), GROUP):
            # The group's four columns are written out, so that the loop over the rows vectorises.
            center_0 = centers[center, first]
            center_1 = centers[center, first + 1]
            center_2 = centers[center, first + 2]
            center_3 = centers[center, first + 3]
            for i in range(size):
                gap_0 = tile[first, i] - center_0
                gap_1 = tile[first + 1, i] - center_1
                gap_2 = tile[first + 2, i] - center_2
                gap_3 = tile[first + 3, i] - center_3
                distance = gap_0 * gap_0 + gap_1 * gap_1 + gap_2 * gap_2 + gap_3 * gap_3
                if first > 0:
                    distance += partial[i]
                if first < last_group:
                    partial[i] = distance
                else:
                    is_closer = distance < distances[i]
                    labels[i] = center if is_closer else labels[i]
                    distances[i] = distance if is_closer else distances[i]


@kernel
def add_tile(
    tile: Floats,
    size: int,
    labels: Array,
    weights: Floats,
    candidates: Array,
    sums: Doubles,
    center_weights: Doubles,
) -> None:
    """Add each row of a tile to its centre's totals.

    Args:
        tile: Scaled rows, as `load_tile` leaves them.
        size: The number of rows in it.
        labels: Each row's centre.
        weights: Each row's weight.
        candidates: The centres that can occur in `labels`.
        sums: A (centre, column) array, padded to the tile's columns, that gains the weighted rows.
        center_weights: Gains the rows' weights.
    """
    for first in range(0, len(tile), GROUP):
        if len(candidates) <= _MAX_MASKED_CENTERS:
            for center in candidates:
                sum_0 = sum_1 = sum_2 = sum_3 = total_weight = np.float32(0)
                for i in range(size):
                    # Branch-free: the rows of other centres are added with a weight of zero.
                    weight = weights[i] * np.float32(labels[i] == center)
                    sum_0 += weight * tile[first, i]
                    sum_1 += weight * tile[first + 1, i]
                    sum_2 += weight * tile[first + 2, i]
                    sum_3 += weight * tile[first + 3, i]
                    total_weight += weight
                sums[center, first] += sum_0
                sums[center, first + 1] += sum_1
                sums[center, first + 2] += sum_2
                sums[center, first + 3] += sum_3
                if first == 0:
                    center_weights[center] += total_weight
        else:
            for i in range(size):
                label = np.uint32(labels[i])
                weight = weights[i]
                for column in range(first, first + GROUP):
                    sums[label, column] += weight * tile[column, i]
                if first == 0:
                    center_weights[label] += weight


@kernel
def weighted_sum(values: Floats, weights: Floats, size: int) -> float:
    """Return the dot product of the first `size` entries of `values` and `weights`."""
    total = np.float32(0)
    for i in range(size):
        total += values[i] * weights[i]
    return float(total)
