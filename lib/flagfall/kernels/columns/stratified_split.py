"""Split rows at random into folds with exact class counts."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def assign_folds(classes: Array, draws: Doubles, quotas: Array, fold: int, inside: bool) -> Array:
    """Make a stratified split, in which every way to meet the quotas is equally likely.

    Each row goes to a fold with a chance proportional to what is left of that fold's quota for its class.

    Args:
        classes: Each row's class.
        draws: A uniform random number in [0, 1) for each row.
        quotas: A (class, fold) array of row counts. Each class's must add up to its number of rows.
            It is counted down to zero in place.
        fold: The fold of interest.
        inside: Whether to return that fold's rows, or all the others.

    Returns:
        The rows' indices, in increasing order.
    """
    class_count, fold_count = quotas.shape
    rows_left = np.zeros(class_count, np.int64)
    for label in range(class_count):
        for candidate in range(fold_count):
            rows_left[label] += quotas[label, candidate]

    chosen = np.empty(len(classes), np.int64)
    count = np.uint64(0)
    for i in range(len(classes)):
        label = np.uint32(classes[i])
        rank = np.int64(draws[i] * rows_left[label])
        # Branch-free: the row's fold is the number of cumulative quotas that its random rank reaches.
        row_fold = np.uint64(0)
        cumulative_quota = 0
        for candidate in range(fold_count - 1):
            cumulative_quota += quotas[label, candidate]
            row_fold += np.uint64(rank >= cumulative_quota)
        quotas[label, row_fold] -= 1
        rows_left[label] -= 1
        # Branch-free: every row is written, and the next overwrites one that is not chosen.
        chosen[count] = i
        count += np.uint64((row_fold == fold) == inside)
    return chosen[:count]
