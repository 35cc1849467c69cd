"""A Lloyd step on rows whose categories' indicators are given only by their places."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.columns.rows import TILE
from flagfall.kernels.jit import kernel
from flagfall.kernels.kmeans.nearest import Totals


def coded_totals(numbers: Floats, places: Array, centers: Doubles, labels: Array) -> Totals:
    """`numbers` are the first columns, as (column, row). Each line of `places` has the column that is 1, or -1."""
    k, width = centers.shape
    # What a 1 adds to the squared distance from a row of zeros. The last column is for no indicator.
    gains = np.column_stack([1 - 2 * centers, np.zeros(k)]).astype(np.float32)
    from_zeros = np.square(centers[:, len(numbers) :]).sum(1).astype(np.float32)
    sums, mass, places = np.zeros((k, width + 1)), np.zeros(k), np.where(places < 0, width, places)
    labels = labels if len(labels) else np.zeros(places.shape[1], np.int32)
    inertia = _step(
        numbers, places.astype(np.uint32), centers.astype(np.float32), from_zeros, gains, labels, sums, mass
    )
    return Totals(sums[:, :width], mass, inertia)


@kernel
def _step(
    numbers: Floats,
    places: Array,
    centers: Floats,
    from_zeros: Floats,
    gains: Floats,
    labels: Array,
    sums: Doubles,
    mass: Doubles,
) -> float:
    inertia, best, distances = 0.0, np.empty(TILE, np.float32), np.empty(TILE, np.float32)
    for start in range(0, len(labels), TILE):
        chosen = labels[start : start + TILE]
        best[:] = np.inf
        for center in range(len(centers)):
            distances[:] = from_zeros[center]
            for column in range(len(numbers)):
                values, position = numbers[column, start:], centers[center, column]
                for i in range(len(chosen)):
                    distances[i] += (values[i] - position) * (values[i] - position)
            for column in range(len(places)):
                ones, gain = places[column, start:], gains[center]
                for i in range(len(chosen)):
                    distances[i] += gain[ones[i]]
            for i in range(len(chosen)):
                chosen[i] = center if distances[i] < best[i] else chosen[i]
                best[i] = min(distances[i], best[i])
        for i in range(len(chosen)):
            label, row = np.uint32(chosen[i]), np.uint64(start + i)
            inertia += max(best[i], 0.0)
            mass[label] += 1
            for column in range(len(numbers)):
                sums[label, column] += numbers[column, row]
            for column in range(len(places)):
                sums[label, places[column, row]] += 1
    return inertia
