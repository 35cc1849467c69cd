"""k-medoids by FasterPAM: each centre is a real row, and distances are not squared."""

from functools import partial, reduce
from typing import Annotated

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
    k: Annotated[int, Meta(ge=1, le=1000)] = 6
    max_iter: Count = 100

    def fit(self, problem: Problem) -> Fitted:
        from kmedoids import fasterpam

        require_rows(self.k, problem.matrix.size)
        summary = micro_clusters(problem, self.k)
        if len(np.unique(summary.points, axis=0)) < self.k:
            raise too_few_distinct_rows(self.k)
        points = summary.points[summary.copies()]
        found = fasterpam(all_distances(points), self.k, self.max_iter, random_state=problem.seed, n_cpu=1)
        medoids = points[
            found.medoids[np.argsort(-np.bincount(found.labels.astype(int), minlength=self.k), kind="stable")]
        ]
        details, notes = summary.described()
        if summary.note:
            medoids = _closest_rows(problem.matrix, medoids)
        return Fitted(Clustering.of(medoids), {"k": self.k, **details}, notes)


def _closest_rows(matrix: Matrix, points: Doubles) -> Doubles:
    found = matrix.map("fit", partial(_closest_in_block, points), 10 + len(points), "medoids")
    return reduce(lambda some, more: np.where(more[:, :1] < some[:, :1], more, some), found)[:, 1:]


def _closest_in_block(points: Doubles, block: Block) -> Doubles:
    """For each point, the squared distance to its closest row, and then that row."""
    rows = block.rows()
    labels, distances = nearest(rows, points)
    closest = np.column_stack([np.full(len(points), np.inf), points])
    np.minimum.at(closest[:, 0], labels, distances.astype(float))
    winners = np.flatnonzero(distances == closest[labels, 0])
    closest[labels[winners], 1:] = rows.take(winners)
    return closest
