"""Sum the errors of a column of predictions."""

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def error_sums(
    truth: Array,
    predictions: Doubles,
    offset: float,
    mean: float,
    weights: Doubles,
    buckets: Array,
    bucket_count: int,
) -> Doubles:
    """Sum a regression's errors, and those of a baseline that always predicts the mean.

    Args:
        truth: The stored targets. Entries beyond the last prediction are ignored.
        predictions: One for each row, in the target's own units.
        offset: What to add to `truth` to get those units.
        mean: The baseline's prediction.
        weights: One for each row.
        buckets: For each row, the sums that it is added to. They are unsigned.
        bucket_count: How many buckets there are.

    Returns:
        A (bucket, 5) array: the weighted sums of the model's squared and absolute errors, then of the
        baseline's squared, absolute and signed errors.
    """
    sums = np.zeros((bucket_count, 5))
    for i in range(len(predictions)):
        error = truth[i] + offset - predictions[i]
        baseline_error = truth[i] + (offset - mean)
        weight = weights[i]
        bucket = buckets[i]
        sums[bucket, 0] += weight * error * error
        sums[bucket, 1] += weight * abs(error)
        sums[bucket, 2] += weight * baseline_error * baseline_error
        sums[bucket, 3] += weight * abs(baseline_error)
        sums[bucket, 4] += weight * baseline_error
    return sums
