"""The weights of a blend: those that give the least loss on held-out rows."""

from collections.abc import Sequence

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.models.auto.objective import Objective, Truth

# A total under 1 shrinks the model towards the baseline. One over 1 undoes the shrinkage of early stopping.
MAX_TOTAL = 1.15
PENALTY_ROWS = 2  # a ridge penalty with the weight of so many rows, which evens the weights on a small table
MIN_WEIGHT = 0.02  # a part with less is not worth predicting with
SMALLEST_LOSS = 1e-12


def blend_weights(objective: Objective, scores: Sequence[Doubles], truth: Truth) -> Doubles:
    """A weight of at least 0 for each part, from its `scores` of held-out rows and their `truth`."""
    stacked = np.array(scores)
    weights = _solve(objective, stacked, truth)
    is_kept = weights >= MIN_WEIGHT
    if not is_kept.all():
        weights[:] = 0
        weights[is_kept] = _solve(objective, stacked[is_kept], truth)
    return weights


def blended(scores: Sequence[Doubles], weights: Doubles) -> Doubles:
    """The sum of the parts' `scores`, each times its entry in `weights`."""
    return np.tensordot(weights, np.array(scores), 1)


def _solve(objective: Objective, scores: Doubles, truth: Truth) -> Doubles:
    from scipy.optimize import LinearConstraint, minimize

    count, _, rows = scores.shape
    if not count:
        return np.empty(0)
    penalty = PENALTY_ROWS / rows

    def log_loss_with_penalty(weights: Doubles) -> tuple[float, Doubles]:
        """The logarithm makes the penalty and the tolerance suit a loss of any size."""
        loss, by_score = objective.loss_and_gradient(np.tensordot(weights, scores, 1), truth)
        loss += SMALLEST_LOSS
        gradient = np.tensordot(scores, by_score, 2) / loss + 2 * penalty * weights
        return np.log(loss) + penalty * weights @ weights, gradient

    result = minimize(
        log_loss_with_penalty,
        np.full(count, 1 / count),
        jac=True,
        method="SLSQP",
        bounds=[(0, MAX_TOTAL)] * count,
        constraints=LinearConstraint(np.ones(count), 0, MAX_TOTAL),
        options={"ftol": 1e-7},
    )
    return result.x.clip(min=0)
