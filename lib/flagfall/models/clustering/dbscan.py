"""DBSCAN by scikit-learn: dense regions are clusters, and other rows are noise."""

from dataclasses import replace

import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array
from flagfall.models.clustering.prototypes import NOISE, ClusteringSettings, Grouping
from flagfall.models.clustering.summaries import grid_cells
from flagfall.models.contract import Count, Fitted, Positive

MIN_DEFAULT_NEIGHBOURS = 5  # scikit-learn's default
ROWS_PER_DEFAULT_NEIGHBOUR = 2000  # a fixed count would join everything up as the data grows


class DbscanSettings(ClusteringSettings):
    """The `[model]` table of the kind "dbscan".

    Attributes:
        eps: The radius of a row's neighbourhood, in scaled units.
        min_samples: How many rows a core row has in its neighbourhood. The default grows with the data.
    """

    eps: Positive = 0.5
    min_samples: Count | None = None

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. The model's prototypes are the core points."""
        matrix = problem.matrix
        default_min_samples = max(MIN_DEFAULT_NEIGHBOURS, matrix.size // ROWS_PER_DEFAULT_NEIGHBOUR)
        min_samples = self.min_samples or default_min_samples
        summary = grid_cells(matrix, self.eps)

        from sklearn.cluster import DBSCAN

        dbscan = DBSCAN(self.eps, min_samples=min_samples).fit(summary.points, sample_weight=summary.weights)
        cores = dbscan.core_sample_indices_
        if not len(cores):
            raise UserError(
                f"No row has {min_samples:,} rows within eps = {self.eps:g} of it, so there is no cluster. "
                "Raise model.eps or lower model.min_samples."
            )
        model = Grouping.by_size(
            summary.points[cores], dbscan.labels_[cores], summary.weights[cores], self.eps
        )
        if summary.is_exact:
            model = _with_own_labels(model, dbscan.labels_, cores, matrix)
        details = {"k": model.count, "eps": self.eps, "min_samples": min_samples, **summary.details()}
        return Fitted(model, details, summary.notes())


def _with_own_labels(model: Grouping, dbscan_labels: Array, cores: Array, matrix: Matrix) -> Grouping:
    """A row within `eps` of two clusters goes to the one that DBSCAN met first, which may not be the nearest."""
    renumbered = np.full(model.count + 1, NOISE)  # DBSCAN's label for noise, -1, finds the spare last entry
    renumbered[dbscan_labels[cores]] = model.clusters
    block_ends = np.cumsum([block.size for block in matrix.blocks])
    return replace(model, own_labels=renumbered[dbscan_labels], block_ends=block_ends)
