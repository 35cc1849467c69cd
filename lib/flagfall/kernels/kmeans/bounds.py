"""Lloyd steps on many columns: matrix products, pruned by Hamerly's and Elkan's bounds.

Each row keeps an upper bound on the distance to its own centre, and lower bounds on the distances to the
others: one for all of them (Hamerly), and on wide rows one for each (Elkan). When the centres move, the
triangle inequality loosens the bounds, and only rows whose bounds now overlap are measured again.

The products only rule centres out, with room for their rounding error. Whatever they leave in doubt is
settled by differences, so the labels are those of a brute-force step.
"""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.jit import inlined, kernel
from flagfall.kernels.kmeans.nearest import ClusterTotals

_PRODUCT_VALUES = 1 << 16  # half of one tile's rows or products, which then stay in the second-level cache
_MIN_TILE_ROWS = 256
_MIN_COLUMNS_FOR_ELKAN = 64  # below this, a bound for each centre costs as much as the distance
_SAFETY = np.float32(1 + 1e-6)  # widens a bound by more than its rounding error
_ROUNDING = 2.4e-7  # two units in the last place of a float32
_MAX_INT32 = 0x7FFFFFFF
_INFINITY_BITS = 0x7F800000  # of a float32


class DistanceBounds(NamedTuple):
    """What one step knows about a block's rows, kept for the next. The arrays are updated in place."""

    centers: Floats  # the centres that everything else refers to
    labels: Array
    upper: Floats  # on the distance to the row's own centre
    lower: Floats  # on the distance to any other centre
    # (row, centre): a lower bound on the distance, plus the centre's `travelled` at the time. Subtracting
    # the present `travelled` loosens it, so no step has to rewrite the array. Empty if these are not kept.
    elkan: Floats
    travelled: Floats  # the length of each centre's path since the first step
    squared_norms: Floats  # of the rows
    sums: Doubles  # for each centre: weighted sums of the columns, then the weight, then the number of rows
    squares: Doubles  # one number: the weighted sum of `squared_norms`


def start_bounds(
    rows: Floats, weights: Floats, centers: Floats, for_more_steps: bool = True
) -> DistanceBounds:
    """Label every row, and return the bounds for later steps.

    Args:
        rows: A read-only (row, column) array.
        weights: One for each row, or empty if all are 1.
        centers: A (centre, column) array.
        for_more_steps: Whether more steps will follow. Elkan's bounds only pay if they do.
    """
    size, width = rows.shape
    k = len(centers)
    # With more centres, Elkan's bounds would take over twice the memory of the rows.
    keeps_elkan = for_more_steps and width >= _MIN_COLUMNS_FOR_ELKAN and k <= 2 * width
    bounds = DistanceBounds(
        centers=centers.copy(),
        labels=np.full(size, -1, np.int32),
        upper=np.empty(size, np.float32),
        lower=np.empty(size, np.float32),
        elkan=np.empty((size if keeps_elkan else 0, k), np.float32),
        travelled=np.zeros(k, np.float32),
        squared_norms=np.empty(size, np.float32),
        sums=np.zeros((k, width + 2)),
        squares=np.zeros(1),
    )
    _label_by_products(rows, weights, bounds, np.arange(size, dtype=np.uint32), is_first_step=True)
    return bounds


def advance_bounds(rows: Floats, weights: Floats, bounds: DistanceBounds, centers: Floats) -> None:
    """Update `bounds` in place for new `centers`. `rows` and `weights` are those given to `start_bounds`."""
    doubtful = _loosen(bounds, centers)
    if len(bounds.elkan):
        _label_by_elkan(rows, weights, bounds, doubtful)
    else:
        _label_by_products(rows, weights, bounds, doubtful, is_first_step=False)


def bounded_totals(bounds: DistanceBounds) -> ClusterTotals:
    """Return the totals of the labels that `bounds` holds."""
    # Rows that came and went leave rounding error behind, which must not make an empty cluster look occupied.
    occupied = bounds.sums[:, -1] > 0
    sums = np.where(occupied[:, None], bounds.sums[:, :-2], 0)
    weights = np.where(occupied, bounds.sums[:, -2], 0)
    return ClusterTotals(sums, weights, max(_inertia(bounds), 0.0))


@kernel
def _inertia(bounds: DistanceBounds) -> float:
    """Expand the squared distances, so that no row has to be read."""
    total = bounds.squares[0]
    for center in range(len(bounds.centers)):
        position = bounds.centers[center]
        sums = bounds.sums[center]
        weight = sums[len(position)]
        for column in range(len(position)):
            total += position[column] * (weight * position[column] - 2 * sums[column])
    return total


def _label_by_products(
    rows: Floats, weights: Floats, bounds: DistanceBounds, indices: Array, is_first_step: bool
) -> None:
    """Label the rows at `indices`, a tile at a time. The first step takes all rows, so it need not gather."""
    centers = bounds.centers
    k, width = centers.shape
    tile_rows = max(_MIN_TILE_ROWS, _PRODUCT_VALUES // max(k, width) * 2)
    gathered_rows = 0 if is_first_step else min(tile_rows, len(indices))
    gathered = np.empty((gathered_rows, width), np.float32)
    center_squared_norms = np.einsum("ij,ij->i", centers, centers)
    minus_twice_centers = np.ascontiguousarray(-2 * centers.T)
    for start in range(0, len(indices), tile_rows):
        tile_indices = indices[start : start + tile_rows]
        if is_first_step:
            tile = rows[start : start + tile_rows]
            _measure_norms(rows, weights, bounds, tile_indices)
        else:
            tile = gathered[: len(tile_indices)]
            _gather(rows, tile_indices, tile)
        _label_tile(rows, weights, bounds, tile_indices, tile @ minus_twice_centers, center_squared_norms)


@kernel
def _gather(rows: Floats, indices: Array, target: Floats) -> None:
    for i in range(len(indices)):
        row = indices[i]
        for column in range(rows.shape[1]):
            target[i, column] = rows[row, column]


@kernel
def _measure_norms(rows: Floats, weights: Floats, bounds: DistanceBounds, indices: Array) -> None:
    for row in indices:
        squared_norm = 0.0
        for column in range(rows.shape[1]):
            squared_norm += np.float64(rows[row, column]) * rows[row, column]
        bounds.squared_norms[row] = squared_norm
        weight = weights[row] if len(weights) else 1
        bounds.squares[0] += squared_norm * weight


@inlined
def _distance(rows: Floats, row: int, centers: Floats, center: int) -> float:
    total = np.float32(0)
    for column in range(rows.shape[1]):
        gap = rows[row, column] - centers[center, column]
        total += gap * gap
    return np.sqrt(total)


@inlined
def _relabel(rows: Floats, weights: Floats, labels: Array, sums: Doubles, row: int, label: int) -> None:
    """Add a row to the sums of its new centre, and take it from those of its old one, if it had one."""
    width = rows.shape[1]
    old_label = labels[row]
    weight = np.float64(weights[row]) if len(weights) else 1.0
    labels[row] = label
    for center, sign in ((np.int64(label), 1.0), (np.int64(old_label), -1.0)):
        if center >= 0 and weight > 0:
            for column in range(width):
                sums[np.uint32(center), column] += sign * weight * rows[row, column]
            sums[center, width] += sign * weight
            sums[center, width + 1] += sign


@kernel
def _label_tile(
    rows: Floats,
    weights: Floats,
    bounds: DistanceBounds,
    indices: Array,
    products: Floats,
    center_squared_norms: Floats,
) -> None:
    """Label the rows at `indices`, and set their bounds afresh. `products` is `-2 * rows @ centers.T` for them."""
    centers, labels, upper, lower, elkan, _, squared_norms, sums, _ = bounds
    k = len(centers)
    zero = np.float32(0)

    rough = products  # turned into squared distances in place
    for i in range(len(indices)):
        squared_norm = squared_norms[indices[i]]
        for center in range(k):
            rough[i, center] = abs(rough[i, center] + center_squared_norms[center] + squared_norm)

    label_mask = _label_mask(k)
    keys = np.empty((2, len(indices)), np.int32)
    _two_least(rough.view(np.int32), label_mask, keys)
    best, second = keys.view(np.float32)

    # The error comes from the two additions, the dot product, and the low bits that gave way to the label.
    relative_error = np.float32(_ROUNDING * (2 + np.sqrt(rows.shape[1]) + label_mask))
    largest_center = zero
    for squared_norm in center_squared_norms:
        largest_center = max(largest_center, squared_norm)

    for i in range(len(indices)):
        row = indices[i]
        label = keys[0, i] & label_mask
        error = relative_error * (squared_norms[row] + largest_center)
        upper[row] = np.sqrt(best[i] + error)
        lower[row] = np.sqrt(max(second[i] - error, zero))
        if second[i] - error <= best[i] + error:  # too close to call, so measure the contenders exactly
            least = np.float32(np.inf)
            for center in range(k):
                if rough[i, center] - error <= best[i] + error:
                    distance = _distance(rows, row, centers, center)
                    if distance < least:
                        label = center
                        least = distance
            upper[row] = least
            lower[row] = 0
        if label != labels[row]:
            _relabel(rows, weights, labels, sums, row, label)
        if len(elkan):
            for center in range(k):
                # Branch-free: the bound is zero where the error could be the whole distance.
                elkan[row, center] = np.sqrt(abs(rough[i, center] - error)) * (rough[i, center] > error)


@inlined
def _label_mask(k: int) -> int:
    """Enough low bits, all set, to hold any label."""
    mask = np.int32(1)
    while mask < k:
        mask = np.int32(2 * mask + 1)
    return mask


@kernel
def _two_least(bits: Array, label_mask: int, keys: Array) -> None:
    """Put the keys of each row's least and second least distance in `keys[0]` and `keys[1]`.

    A key is a distance's bits with the lowest replaced by the label. Positive floats sort as their bits do,
    so one integer minimum finds both the distance and the label.
    """
    distance_mask = np.int32(~label_mask)
    for i in range(len(bits)):
        least = np.int32(_MAX_INT32)
        for center in range(bits.shape[1]):
            key = (bits[i, center] & distance_mask) | center
            least = min(least, np.int32(key))
        # For the least key itself, `key - least - 1` wraps round to the largest unsigned number.
        gap = np.uint32(_MAX_INT32 - least - 1)
        for center in range(bits.shape[1]):
            key = (bits[i, center] & distance_mask) | center
            gap = min(gap, np.uint32(key - least - 1))
        keys[0, i] = least
        keys[1, i] = min(least + gap + 1, _INFINITY_BITS)


@kernel
def _loosen(bounds: DistanceBounds, centers: Floats) -> Array:
    """Widen the bounds by the centres' moves. Returns the rows whose label is now in doubt."""
    moves = np.empty(len(centers), np.float32)
    fastest_center = 0
    largest_move = np.float32(0)
    second_move = np.float32(0)
    for center in range(len(centers)):
        move = _distance(centers, center, bounds.centers, center) * _SAFETY
        moves[center] = move
        bounds.travelled[center] += move
        second_move = max(second_move, min(move, largest_move))
        if move > largest_move:
            fastest_center = center
            largest_move = move
        for column in range(centers.shape[1]):
            bounds.centers[center, column] = centers[center, column]

    labels = bounds.labels
    upper = bounds.upper
    lower = bounds.lower
    doubtful = np.empty(len(labels), np.uint32)
    count = np.uint32(0)
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        upper[row] += moves[label]
        lower[row] -= second_move if label == fastest_center else largest_move
        # Branch-free: every row is written, and the next overwrites one that is not in doubt.
        doubtful[count] = row
        count += np.uint32(upper[row] * _SAFETY >= lower[row])
    return doubtful[:count]


@kernel
def _label_by_elkan(rows: Floats, weights: Floats, bounds: DistanceBounds, doubtful: Array) -> None:
    """Measure each doubtful row against only its rivals: the centres that their own bounds do not rule out."""
    centers, labels, upper, lower, elkan, travelled, _, sums, _ = bounds
    k = len(centers)
    rivals = np.empty(k, np.uint32)
    for row in doubtful:
        label = np.uint32(labels[row])
        limit = upper[row] * _SAFETY
        elkan[row, label] = np.inf
        loose_rival_count = 0
        for center in range(k):
            loose_rival_count += elkan[row, center] - travelled[center] <= limit  # branch-free
        if loose_rival_count:
            # Tighten the upper bound, and list the rivals that remain.
            least = _distance(rows, row, centers, label)
            limit = least * _SAFETY
            elkan[row, label] = least + travelled[label]
            rival_count = np.uint32(0)
            for center in range(k):
                rivals[rival_count] = center
                rival_count += np.uint32(elkan[row, center] - travelled[center] <= limit)  # branch-free

            old_label = label
            for slot in range(rival_count):
                center = rivals[slot]
                if center != old_label and elkan[row, center] - travelled[center] <= least * _SAFETY:
                    distance = _distance(rows, row, centers, center)
                    elkan[row, center] = distance + travelled[center]
                    if distance < least or (distance == least and center < label):
                        label = center
                        least = distance
            upper[row] = least
            if label != old_label:
                _relabel(rows, weights, labels, sums, row, label)
        lower[row] = 0
