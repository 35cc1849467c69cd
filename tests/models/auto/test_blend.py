"""The loss and the blend's weights, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.metrics import log_loss

from flagfall.models.auto.blend import blend_weights
from flagfall.models.auto.objective import Objective, Truth

ROWS = 20_000


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (4, 4)])
def test_the_loss_is_scikit_learns_and_the_gradient_is_its_slope(classes, outputs):
    rng = np.random.default_rng(0)
    objective = Objective(classes, rng.normal(size=outputs), np.zeros(1), np.ones(1))
    truth = Truth(rng.integers(classes, size=(1, 50)), rng.random(50))
    scores, direction = rng.normal(size=(2, outputs, 50))
    loss, gradient = objective.loss_and_gradient(scores, truth)
    assert loss == pytest.approx(
        log_loss(truth.labels[0], objective.predictions(scores), sample_weight=truth.weights)
    )
    slope = (objective.loss(scores + 1e-6 * direction, truth) - loss) / 1e-6
    assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-3)


def test_a_regressions_weights_are_those_of_non_negative_least_squares():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=ROWS)
    parts = np.array([[1], [1], [-1]]) * signal + rng.normal(size=(3, ROWS)) * [[0.3], [0.5], [1]]
    labels = signal + rng.normal(0, 0.5, ROWS)
    objective = Objective(0, np.zeros(1), np.zeros(1), np.ones(1))
    weights = blend_weights(objective, list(parts[:, None]), Truth(labels[None], np.ones(ROWS)))
    assert weights == pytest.approx(nnls(parts.T, labels)[0], abs=0.005)
    assert weights[2] == 0
