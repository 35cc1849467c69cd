"""Scores for choosing k."""

import numpy as np

from flagfall.kernels.arrays import Doubles, Floats
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.distances import all_distances
from flagfall.kernels.kmeans.nearest import nearest

SILHOUETTE_ROWS = 4000


def silhouettes(rows: Floats, center_sets: list[Doubles]) -> list[float]:
    """The mean silhouette of `rows` under each set of centres. The distances are computed once for all."""
    distances = all_distances(rows)
    scores = []
    for centers in center_sets:
        _, labels = np.unique(nearest(ScaledRows.of(rows.T), centers)[0], return_inverse=True)
        sizes, own = np.bincount(labels), (np.arange(len(rows)), labels)
        totals = distances @ np.eye(len(sizes), dtype=np.float32)[labels]
        within = totals[own] / np.maximum(sizes[labels] - 1, 1)
        totals[own] = np.inf
        between = (totals / sizes).min(1)
        counted = (sizes[labels] > 1) & np.isfinite(between)
        gain = (between - within)[counted] / np.maximum(between, within)[counted]
        scores.append(float(gain.sum() / len(rows)))
    return scores


def elbow(ks: list[int], inertias: list[float]) -> int:
    """The place of the point that lies farthest below the line between the curve's ends."""
    return int(np.argmax(np.interp(ks, [ks[0], ks[-1]], [inertias[0], inertias[-1]]) - inertias))
