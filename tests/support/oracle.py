"""Slow, obvious k-means in float64."""

import numpy as np


def squared_distances(rows, centers):
    return np.square(np.asarray(rows, float)[:, None] - np.asarray(centers, float)).sum(2)


def lloyd(rows, centers, max_iter=300, tol=1e-4):
    """Returns the centres, labels, inertia and number of steps. No cluster may become empty."""
    rows, steps = np.asarray(rows, float), 0
    while steps < max_iter:
        labels = squared_distances(rows, centers).argmin(1)
        moved = np.array([rows[labels == cluster].mean(0) for cluster in range(len(centers))])
        shift, centers, steps = np.square(moved - centers).sum(), moved, steps + 1
        if shift <= tol * rows.var(0).mean():
            break
    distances = squared_distances(rows, centers)
    return centers, distances.argmin(1), distances.min(1).sum(), steps


def check_step(rows, weights, centers, labels, totals):
    """Labels must be nearest up to ties and rounding, and the totals must be those of the labels."""
    distances, size = squared_distances(rows, centers), np.abs(rows).max() + np.abs(centers).max() + 1e-9
    own = distances[np.arange(len(rows)), labels]
    assert (own <= distances.min(1) * (1 + 1e-5) + 1e-6 * size**2).all()
    membership = (labels == np.arange(len(centers))[:, None]) * (weights if len(weights) else 1.0)
    np.testing.assert_allclose(totals.weights, membership.sum(1), rtol=1e-5)
    np.testing.assert_allclose(totals.sums, membership @ rows, rtol=1e-4, atol=1e-6 * size * len(rows))
    np.testing.assert_allclose(totals.inertia, membership.sum(0) @ own, rtol=1e-4, atol=1e-6 * size**2)
