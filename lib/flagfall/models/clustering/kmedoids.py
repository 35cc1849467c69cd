"""k-medoids by FasterPAM: each centre is a real row, and distances are not squared."""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.kernels.arrays import Doubles
from flagfall.kernels.kmeans.distances import all_distances
from flagfall.kernels.kmeans.nearest import nearest
from flagfall.models.clustering.kmeans import require_rows, too_few_distinct_rows
from flagfall.models.clustering.prototypes import Clustering, ClusteringSettings
from flagfall.models.clustering.summaries import micro_clusters
from flagfall.models.contract import Count, Fitted


class KMedoidsSettings(ClusteringSettings):
    """The `[model]` table of the kind "kmedoids".

    Attributes:
        k: The number of clusters.
        max_iter: The most rounds of swaps to make.
    """

    k: Annotated[int, Meta(ge=1, le=1000)] = 6
    max_iter: Count = 100

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. The clusters are numbered from the largest down."""
        from kmedoids import fasterpam  # it loads scikit-learn

        require_rows(self.k, problem.matrix.size)
        # PAM needs the distance between every pair, so micro-clusters stand in for too many rows.
        stand_ins = micro_clusters(problem, self.k)
        if len(np.unique(stand_ins.points, axis=0)) < self.k:
            raise too_few_distinct_rows(self.k)
        points = stand_ins.points[stand_ins.repeated_indices()]
        solution = fasterpam(all_distances(points), self.k, self.max_iter, random_state=problem.seed, n_cpu=1)
        sizes = np.bincount(solution.labels.astype(int), minlength=self.k)
        largest_first = np.argsort(-sizes, kind="stable")
        medoids = points[solution.medoids[largest_first]]
        if not stand_ins.is_exact:  # the medoids are means of micro-clusters, and must become real rows
            medoids = _closest_rows(problem.matrix, medoids)
        return Fitted(Clustering.of(medoids), {"k": self.k, **stand_ins.details()}, stand_ins.notes())


class _ClosestRows(NamedTuple):
    """For each point, the closest of the rows in its cluster. With none, it is the point, infinitely far."""

    rows: Doubles
    squared_distances: Doubles

    def merge(self, other: "_ClosestRows") -> "_ClosestRows":
        is_closer = other.squared_distances < self.squared_distances
        return _ClosestRows(
            np.where(is_closer[:, None], other.rows, self.rows),
            np.where(is_closer, other.squared_distances, self.squared_distances),
        )


def _closest_rows(matrix: Matrix, points: Doubles) -> Doubles:
    nanoseconds_per_row = 10 + len(points)
    closest_in_block = partial(_closest_in_block, points)
    return matrix.reduce("fit", closest_in_block, _ClosestRows.merge, nanoseconds_per_row, "medoids").rows


def _closest_in_block(points: Doubles, block: Block) -> _ClosestRows:
    rows = block.rows()
    labels, distances = nearest(rows, points)
    least_distances = np.full(len(points), np.inf)
    np.minimum.at(least_distances, labels, distances.astype(float))
    winners = np.flatnonzero(distances == least_distances[labels])
    closest = points.copy()
    closest[labels[winners]] = rows.take(winners)
    return _ClosestRows(closest, least_distances)
