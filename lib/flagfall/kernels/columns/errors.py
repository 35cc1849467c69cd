"""Sum the errors of a column of predictions."""

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.jit import kernel


@kernel
def error_sums(truth: Array, predictions: Doubles, offset: float, mean: float) -> tuple[float, ...]:
    """Sum a regression's errors, and those of a baseline that always predicts the mean.

    Args:
        truth: The stored targets. Entries beyond the last prediction are ignored.
        predictions: One for each row, in the target's own units.
        offset: What to add to `truth` to get those units.
        mean: The baseline's prediction.

    Returns:
        The sums of the model's squared and absolute errors, then of the baseline's squared, absolute and
        signed errors.
    """
    squared = 0.0
    absolute = 0.0
    baseline_squared = 0.0
    baseline_absolute = 0.0
    baseline_signed = 0.0
    for i in range(len(predictions)):
        error = truth[i] + offset - predictions[i]
        baseline_error = truth[i] + (offset - mean)
        squared += error * error
        absolute += abs(error)
        baseline_squared += baseline_error * baseline_error
        baseline_absolute += abs(baseline_error)
        baseline_signed += baseline_error
    return squared, absolute, baseline_squared, baseline_absolute, baseline_signed
