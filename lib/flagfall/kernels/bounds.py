"""Lloyd steps on many columns: matrix products, pruned by Hamerly's and Elkan's bounds.

The products only rule centres out, with room for their rounding error. Whatever they leave in doubt is
settled by differences, so the labels are those of a plain step.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel
from flagfall.kernels.nearest import Totals

PRODUCT_VALUES = 1 << 16  # of one tile's rows or products, which then stay in the second-level cache
FEWEST_COLUMNS_FOR_ELKAN = 64  # below this, a bound for each centre costs as much as the distance
SAFETY = np.float32(1 + 1e-6)


class Bounds(NamedTuple):
    """What is known of a block's rows, for the `centers` that it holds itself."""

    centers: Floats
    labels: Array
    upper: Floats  # on the distance to the row's own centre
    lower: Floats  # on the distance to any other
    each: Floats  # on the distance to each centre, plus its `travelled` when measured; empty if not kept
    travelled: Floats
    norms: Floats
    sums: Doubles  # for each centre: weighted sums of the columns, then the weight, then the number of rows
    squares: Doubles


def start_bounds(rows: Floats, weights: Floats, centers: Floats, for_more_steps: bool = True) -> Bounds:
    (size, width), k = rows.shape, len(centers)
    elkan = for_more_steps and width >= FEWEST_COLUMNS_FOR_ELKAN and k <= 2 * width
    bounds = Bounds(
        centers.copy(),
        np.full(size, -1, np.int32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty((size * elkan, k), np.float32),
        np.zeros(k, np.float32),
        np.empty(size, np.float32),
        np.zeros((k, width + 2)),
        np.zeros(1),
    )
    _by_products(rows, weights, bounds, np.arange(size, dtype=np.uint32), first=True)
    return bounds


def advance_bounds(rows: Floats, weights: Floats, bounds: Bounds, centers: Floats) -> None:
    doubtful = _loosen(bounds, centers)
    if len(bounds.each):
        _by_each_bound(rows, weights, bounds, doubtful)
    else:
        _by_products(rows, weights, bounds, doubtful, first=False)


def bounded_totals(bounds: Bounds) -> Totals:
    occupied = bounds.sums[:, -1] > 0  # what rounding left of rows that came and went must not count
    sums, weights = bounds.sums[:, :-2] * occupied[:, None], bounds.sums[:, -2] * occupied
    return Totals(sums, weights, max(_inertia(bounds), 0.0))


@kernel
def _inertia(bounds: Bounds) -> float:
    total = bounds.squares[0]
    for center in range(len(bounds.centers)):
        position, sums = bounds.centers[center], bounds.sums[center]
        weight = sums[len(position)]
        for column in range(len(position)):
            total += position[column] * (weight * position[column] - 2 * sums[column])
    return total


def _by_products(rows: Floats, weights: Floats, bounds: Bounds, chosen: Array, first: bool) -> None:
    centers, width = bounds.centers, rows.shape[1]
    step = max(256, PRODUCT_VALUES // max(len(centers), width) * 2)
    gathered = np.empty((0 if first else min(step, len(chosen)), width), np.float32)
    center_norms = np.einsum("ij,ij->i", centers, centers)
    for start in range(0, len(chosen), step):
        some = chosen[start : start + step]
        if first:
            tile = rows[start : start + step]
            _measure(rows, weights, bounds, some)
        else:
            tile = gathered[: len(some)]
            _gather(rows, some, tile)
        _pick(rows, weights, bounds, some, centers @ tile.T, center_norms)


@kernel
def _gather(rows: Floats, chosen: Array, target: Floats) -> None:
    for slot in range(len(chosen)):
        row = chosen[slot]
        for column in range(rows.shape[1]):
            target[slot, column] = rows[row, column]


@kernel
def _measure(rows: Floats, weights: Floats, bounds: Bounds, chosen: Array) -> None:
    for row in chosen:
        norm = 0.0
        for column in range(rows.shape[1]):
            norm += np.float64(rows[row, column]) * rows[row, column]
        bounds.norms[row] = norm
        bounds.squares[0] += norm * (weights[row] if len(weights) else 1)


@inlined
def _distance(rows: Floats, row: int, centers: Floats, center: int) -> float:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        gap = rows[row, column] - centers[center, column]
        total += gap * gap
    return np.sqrt(total)


@inlined
def _relabel(rows: Floats, weights: Floats, labels: Array, sums: Doubles, row: int, label: int) -> None:
    width, old = rows.shape[1], labels[row]
    weight = np.float64(weights[row]) if len(weights) else 1.0
    labels[row] = label
    for center, sign in ((np.int64(label), 1.0), (np.int64(old), -1.0)):
        if center >= 0 and (weight > 0):
            for column in range(width):
                sums[np.uint32(center), column] += sign * weight * rows[row, column]
            sums[center, width] += sign * weight
            sums[center, width + 1] += sign


@kernel
def _pick(
    rows: Floats, weights: Floats, bounds: Bounds, chosen: Array, products: Floats, norms: Floats
) -> None:
    """Label the chosen rows from their (centre, row) products, and set their bounds afresh."""
    centers, labels, upper, lower, each, _, row_norms, sums, _ = bounds
    size, two = len(chosen), np.float32(2)
    best, second = np.full(size, np.inf, np.float32), np.full(size, np.inf, np.float32)
    nearest = np.zeros(size, np.int32)
    for center in range(len(centers)):
        line, norm = products[center], norms[center]
        for i in range(size):
            score, lead = norm - two * line[i], best[i]
            worse = lead if score < lead else score
            second[i] = worse if worse < second[i] else second[i]
            nearest[i] = center if score < lead else nearest[i]
            best[i] = score if score < lead else lead
    rounding, largest = np.float32(2.4e-7 * (2 + np.sqrt(rows.shape[1]))), norms.max()
    for i in range(size):
        row, label = chosen[i], nearest[i]
        error = rounding * (row_norms[row] + largest)
        upper[row] = np.sqrt(max(row_norms[row] + best[i] + error, np.float32(0)))
        lower[row] = np.sqrt(max(row_norms[row] + second[i] - error, np.float32(0)))
        if second[i] - best[i] <= two * error:
            least = np.float32(np.inf)
            for center in range(len(centers)):
                if norms[center] - two * products[center, i] - best[i] <= two * error:
                    distance = _distance(rows, row, centers, center)
                    if distance < least:
                        label, least = center, distance
            upper[row], lower[row] = least, 0
        if label != labels[row]:
            _relabel(rows, weights, labels, sums, row, label)
        if len(each):
            base = row_norms[row] - error
            for center in range(len(centers)):
                each[row, center] = np.sqrt(
                    max(base + norms[center] - two * products[center, i], np.float32(0))
                )


@kernel
def _loosen(bounds: Bounds, centers: Floats) -> Array:
    """Widen the bounds by the centres' moves. Returns the rows whose label is now in doubt."""
    labels, upper, lower = bounds.labels, bounds.upper, bounds.lower
    moves = np.empty(len(centers), np.float32)
    farthest, largest, runner_up = 0, np.float32(0), np.float32(0)
    for center in range(len(centers)):
        moves[center] = move = _distance(centers, center, bounds.centers, center) * SAFETY
        bounds.travelled[center] += move
        runner_up = max(runner_up, min(move, largest))
        if move > largest:
            farthest, largest = center, move
        for column in range(centers.shape[1]):
            bounds.centers[center, column] = centers[center, column]
    doubtful, count = np.empty(len(labels), np.uint32), np.uint32(0)
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        upper[row] += moves[label]
        lower[row] -= runner_up if label == farthest else largest
        doubtful[count] = row
        count += np.uint32(upper[row] * SAFETY >= lower[row])
    return doubtful[:count]


@kernel
def _by_each_bound(rows: Floats, weights: Floats, bounds: Bounds, doubtful: Array) -> None:
    centers, labels, upper, lower, each, travelled, _, sums, _ = bounds
    k = len(centers)
    rivals = np.empty(k, np.uint32)
    for row in doubtful:
        label, limit = np.uint32(labels[row]), upper[row] * SAFETY
        each[row, label] = np.inf
        threats = 0
        for center in range(k):
            threats += each[row, center] - travelled[center] <= limit
        if threats:
            least = _distance(rows, row, centers, label)
            limit, count = least * SAFETY, np.uint32(0)
            each[row, label] = least + travelled[label]
            for center in range(k):
                rivals[count] = center
                count += np.uint32(each[row, center] - travelled[center] <= limit)
            own = label
            for slot in range(count):
                center = rivals[slot]
                if center != own and each[row, center] - travelled[center] <= least * SAFETY:
                    distance = _distance(rows, row, centers, center)
                    each[row, center] = distance + travelled[center]
                    if distance < least or (distance == least and center < label):
                        label, least = center, distance
            upper[row] = least
            if label != own:
                _relabel(rows, weights, labels, sums, row, label)
        lower[row] = 0
