"""A Lloyd step on rows whose category indicators (one-hot columns) are given by index, and never filled in."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.columns.rows import TILE
from flagfall.kernels.jit import kernel
from flagfall.kernels.kmeans.nearest import ClusterTotals


def coded_totals(numbers: Floats, indices: Array, centers: Doubles, labels: Array) -> ClusterTotals:
    """Assign each row to its nearest centre, and return the unweighted totals.

    Args:
        numbers: The numeric columns, which come before the indicators, as a (column, row) array.
        indices: A (category column, row) array of the column that is 1, or -1 for none.
        centers: A (centre, column) array, over the numbers and the indicators.
        labels: Zeros that are replaced by each row's nearest centre. May be empty.
    """
    k, width = centers.shape
    if not len(labels):
        labels = np.zeros(indices.shape[1], np.int32)
    # A spare last column stands for "no indicator", so that the kernel needs no branch.
    indices = np.where(indices < 0, width, indices).astype(np.uint32)
    # Over the indicators, the squared distance is that of a row of zeros, plus (1 - c)^2 - c^2 for each 1.
    from_zeros = np.square(centers[:, len(numbers) :]).sum(1).astype(np.float32)
    increments = np.column_stack([1 - 2 * centers, np.zeros(k)]).astype(np.float32)

    sums = np.zeros((k, width + 1))
    counts = np.zeros(k)
    inertia = _coded_step(
        numbers, indices, centers.astype(np.float32), from_zeros, increments, labels, sums, counts
    )
    return ClusterTotals(sums[:, :width], counts, inertia)


@kernel
def _coded_step(
    numbers: Floats,
    indices: Array,
    centers: Floats,
    from_zeros: Floats,
    increments: Floats,
    labels: Array,
    sums: Doubles,
    counts: Doubles,
) -> float:
    inertia = 0.0
    least = np.empty(TILE, np.float32)
    distances = np.empty(TILE, np.float32)
    for start in range(0, len(labels), TILE):
        tile_labels = labels[start : start + TILE]
        size = len(tile_labels)

        least[:] = np.inf
        for center in range(len(centers)):
            distances[:] = from_zeros[center]
            for column in range(len(numbers)):
                values = numbers[column, start:]
                position = centers[center, column]
                for i in range(size):
                    gap = values[i] - position
                    distances[i] += gap * gap
            for category in range(len(indices)):
                indicators = indices[category, start:]
                center_increments = increments[center]
                for i in range(size):
                    distances[i] += center_increments[indicators[i]]
            for i in range(size):
                tile_labels[i] = center if distances[i] < least[i] else tile_labels[i]
                least[i] = min(distances[i], least[i])

        for i in range(size):
            label = np.uint32(tile_labels[i])
            row = np.uint64(start + i)
            inertia += max(least[i], 0.0)
            counts[label] += 1
            for column in range(len(numbers)):
                sums[label, column] += numbers[column, row]
            for category in range(len(indices)):
                sums[label, indices[category, row]] += 1
    return inertia
