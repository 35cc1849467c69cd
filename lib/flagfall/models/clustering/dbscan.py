"""DBSCAN by scikit-learn: dense regions are clusters, and other rows are noise."""

from dataclasses import replace

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.models.clustering.prototypes import NOISE, ClusteringSettings, Grouping
from flagfall.models.clustering.summaries import grid_cells
from flagfall.models.contract import Count, Fitted, Positive

ROWS_PER_DEFAULT_NEIGHBOUR = 2000  # a fixed count would join everything up as the data grows


class DbscanSettings(ClusteringSettings):
    eps: Positive = 0.5
    min_samples: Count | None = None

    def fit(self, problem: Problem) -> Fitted:
        matrix = problem.matrix
        least = self.min_samples or max(5, matrix.size // ROWS_PER_DEFAULT_NEIGHBOUR)
        summary = grid_cells(matrix, self.eps)
        from sklearn.cluster import DBSCAN

        dbscan = DBSCAN(self.eps, min_samples=least)
        found = dbscan.fit(summary.points, sample_weight=summary.weights)
        cores = found.core_sample_indices_
        if not len(cores):
            raise UserError(
                f"No row has {least:,} rows within eps = {self.eps:g} of it, so there is no cluster. "
                "Raise model.eps or lower model.min_samples."
            )
        model = Grouping.by_size(
            summary.points[cores], found.labels_[cores], summary.weights[cores], self.eps
        )
        if not summary.note:
            # A row within reach of two clusters goes to the one that DBSCAN met first, not to the nearest.
            renumbered = np.full(model.count + 1, NOISE)
            renumbered[found.labels_[cores]] = model.clusters
            ends = np.cumsum([block.size for block in matrix.blocks])
            model = replace(model, own_labels=renumbered[found.labels_], block_ends=ends)
        details, notes = summary.described()
        return Fitted(model, {"k": model.count, "eps": self.eps, "min_samples": least, **details}, notes)
