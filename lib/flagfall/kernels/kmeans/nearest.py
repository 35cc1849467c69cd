"""The nearest centre of every row, and the sums that a Lloyd step needs."""

from typing import NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.columns.rows import GROUP, TILE, ScaledRows, load_tile, new_tile, pad_columns
from flagfall.kernels.jit import kernel

MAX_MASKED = 10  # up to here, a vectorised sweep for each centre beats adding rows one by one
NO_LABELS = np.empty(0, np.int32)
NO_DISTANCES = np.empty(0, np.float32)


class Totals(NamedTuple):
    """For each centre, its rows' weighted sum and their weight; and the squared distances, summed."""

    sums: Doubles
    weights: Doubles
    inertia: float

    def merge(self, other: Self) -> "Totals":
        return Totals(self.sums + other.sums, self.weights + other.weights, self.inertia + other.inertia)


@kernel
def nearest_in_tile(
    tile: Floats, size: int, centers: Floats, candidates: Array, labels: Array, best: Floats, partial: Floats
) -> None:
    """Fill `labels` and `best`, the squared distance. The first candidate wins a tie.

    Differences are squared directly: the expanded square is faster but cancels badly in float32.
    """
    last = len(tile) - GROUP
    for i in range(size):
        best[i] = np.inf
        partial[i] = 0
    for center in candidates:
        for first in range(0, len(tile), GROUP):
            w, x = centers[center, first], centers[center, first + 1]
            y, z = centers[center, first + 2], centers[center, first + 3]
            for i in range(size):
                a, b = tile[first, i] - w, tile[first + 1, i] - x
                c, d = tile[first + 2, i] - y, tile[first + 3, i] - z
                distance = a * a + b * b + c * c + d * d
                if first > 0:
                    distance += partial[i]
                if first < last:
                    partial[i] = distance
                else:
                    closer = distance < best[i]
                    labels[i] = center if closer else labels[i]
                    best[i] = distance if closer else best[i]


@kernel
def add_tile(
    tile: Floats, size: int, labels: Array, weights: Floats, candidates: Array, sums: Doubles, mass: Doubles
) -> None:
    """Add each row to its centre's sum and weight."""
    zero = np.float32(0)
    for first in range(0, len(tile), GROUP):
        if len(candidates) <= MAX_MASKED:
            for center in candidates:
                w = x = y = z = total = zero
                for i in range(size):
                    weight = weights[i] * np.float32(labels[i] == center)
                    w += weight * tile[first, i]
                    x += weight * tile[first + 1, i]
                    y += weight * tile[first + 2, i]
                    z += weight * tile[first + 3, i]
                    total += weight
                sums[center, first] += w
                sums[center, first + 1] += x
                sums[center, first + 2] += y
                sums[center, first + 3] += z
                if first == 0:
                    mass[center] += total
        else:
            for i in range(size):
                label, weight = np.uint32(labels[i]), weights[i]
                for column in range(first, first + GROUP):
                    sums[label, column] += weight * tile[column, i]
                if first == 0:
                    mass[label] += weight


@kernel
def weighted_sum(values: Floats, weights: Floats, size: int) -> float:
    total = np.float32(0)
    for i in range(size):
        total += values[i] * weights[i]
    return float(total)


@kernel
def _sweep(
    rows: ScaledRows, centers: Floats, sums: Doubles, mass: Doubles, labels: Array, best: Floats
) -> float:
    tile, weights = new_tile(len(rows.shift)), np.ones(TILE, np.float32)
    tile_labels, tile_best = np.zeros(TILE, np.int32), np.zeros(TILE, np.float32)
    partial = np.zeros(TILE, np.float32)
    everyone = np.arange(len(centers)).astype(np.int32)
    inertia = 0.0
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        if len(labels):
            tile_labels = labels[start:]
        if len(best):
            tile_best = best[start:]
        load_tile(rows, start, size, tile, weights)
        nearest_in_tile(tile, size, centers, everyone, tile_labels, tile_best, partial)
        add_tile(tile, size, tile_labels, weights, everyone, sums, mass)
        inertia += weighted_sum(tile_best, weights, size)
    return inertia


def lloyd_totals(
    rows: ScaledRows, centers: Array, labels: Array = NO_LABELS, distances: Floats = NO_DISTANCES
) -> Totals:
    """Compare every row with every centre. Fills `labels` and squared `distances` if they are given."""
    padded = pad_columns(centers)
    sums, mass = np.zeros(padded.shape), np.zeros(len(padded))
    inertia = _sweep(rows, padded, sums, mass, labels, distances)
    return Totals(sums[:, : centers.shape[1]], mass, inertia)


def nearest(rows: ScaledRows, centers: Array) -> tuple[Array, Floats]:
    """Each row's nearest centre, and the squared distance to it."""
    labels, distances = np.zeros(rows.size, np.int32), np.empty(rows.size, np.float32)
    lloyd_totals(rows, centers, labels, distances)
    return labels, distances


@kernel
def _add_labelled(rows: ScaledRows, labels: Array, sums: Doubles, mass: Doubles) -> float:
    tile, weights = new_tile(len(rows.shift)), np.ones(TILE, np.float32)
    everyone, known = np.arange(len(mass)).astype(np.int32), np.zeros(TILE, np.int32)
    squares = 0.0
    for start in range(0, rows.size, TILE):
        size = min(TILE, rows.size - start)
        load_tile(rows, start, size, tile, weights)
        for i in range(size):
            known[i], weights[i] = max(labels[start + i], 0), labels[start + i] >= 0
        add_tile(tile, size, known, weights, everyone, sums, mass)
        for column in range(len(rows.shift)):
            for i in range(size):
                squares += tile[column, i] * tile[column, i] * weights[i]
    return squares


def group_totals(rows: ScaledRows, labels: Array, groups: int) -> Totals:
    """Unweighted totals for given labels, leaving out negative ones. The inertia is about the origin."""
    width = len(rows.shift)
    sums, mass = np.zeros((groups, -(-width // GROUP) * GROUP)), np.zeros(groups)
    squares = _add_labelled(rows, labels.astype(np.int32), sums, mass)
    return Totals(sums[:, :width], mass, squares)
