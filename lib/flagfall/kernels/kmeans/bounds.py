"""Lloyd steps on many columns: matrix products, pruned by Hamerly's and Elkan's bounds.

The products only rule centres out, with room for their rounding error. Whatever they leave in doubt is
settled by differences, so the labels are those of a plain step.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel
from flagfall.kernels.kmeans.nearest import Totals

PRODUCT_VALUES = 1 << 16  # of one tile's rows or products, which then stay in the second-level cache
MIN_COLUMNS_FOR_ELKAN = 64  # below this, a bound for each centre costs as much as the distance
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
    elkan = for_more_steps and width >= MIN_COLUMNS_FOR_ELKAN and k <= 2 * width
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
    doubled = np.ascontiguousarray(-2 * centers.T)
    for start in range(0, len(chosen), step):
        some = chosen[start : start + step]
        if first:
            tile = rows[start : start + step]
            _measure(rows, weights, bounds, some)
        else:
            tile = gathered[: len(some)]
            _gather(rows, some, tile)
        _pick(rows, weights, bounds, some, tile @ doubled, center_norms)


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
    """Label the chosen rows, and set their bounds afresh. `products` become squared distances."""
    centers, labels, upper, lower, each, _, row_norms, sums, _ = bounds
    k, zero, label_bits = len(centers), np.float32(0), np.int32(1)
    while label_bits < k:
        label_bits = np.int32(2 * label_bits + 1)
    for i in range(len(chosen)):
        norm = row_norms[chosen[i]]
        for center in range(k):
            products[i, center] = abs(products[i, center] + norms[center] + norm)
    keys = np.empty((2, len(chosen)), np.int32)
    _two_least(products.view(np.int32), label_bits, keys)
    best, second = keys.view(np.float32)
    rounding = np.float32(2.4e-7 * (2 + np.sqrt(rows.shape[1]) + label_bits))
    largest = zero
    for norm in norms:
        largest = max(largest, norm)
    for i in range(len(chosen)):
        row, label = chosen[i], keys[0, i] & label_bits
        error = rounding * (row_norms[row] + largest)
        upper[row], lower[row] = np.sqrt(best[i] + error), np.sqrt(max(second[i] - error, zero))
        if second[i] - error <= best[i] + error:
            least = np.float32(np.inf)
            for center in range(k):
                if products[i, center] - error <= best[i] + error:
                    distance = _distance(rows, row, centers, center)
                    if distance < least:
                        label, least = center, distance
            upper[row], lower[row] = least, 0
        if label != labels[row]:
            _relabel(rows, weights, labels, sums, row, label)
        for center in range(k if len(each) else 0):
            each[row, center] = np.sqrt(abs(products[i, center] - error)) * (products[i, center] > error)


@kernel
def _two_least(bits: Array, label_bits: int, keys: Array) -> None:
    """Positive floats order like their bits. With the label in the lowest, one integer minimum finds both."""
    others = np.int32(~label_bits)
    for i in range(len(bits)):
        least = np.int32(0x7FFFFFFF)
        for center in range(bits.shape[1]):
            least = min(least, np.int32(bits[i, center] & others | center))
        gap = np.uint32(0x7FFFFFFF - least - 1)
        for center in range(bits.shape[1]):
            gap = min(gap, np.uint32((bits[i, center] & others | center) - least - 1))  # its own wraps round
        keys[0, i], keys[1, i] = least, min(least + gap + 1, 0x7F800000)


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
