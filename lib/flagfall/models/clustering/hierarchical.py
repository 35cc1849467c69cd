"""Agglomerative clustering by SciPy, cut into k clusters."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from flagfall.dataset.problem import Problem
from flagfall.models.clustering.kmeans import require_rows, too_few_distinct_rows
from flagfall.models.clustering.prototypes import ClusteringSettings, Grouping
from flagfall.models.clustering.summaries import micro_clusters
from flagfall.models.contract import Fitted

DENDROGRAM_LEAVES = 32


class HierarchicalSettings(ClusteringSettings):
    k: Annotated[int, Meta(ge=1, le=1000)] = 6
    linkage: Literal["ward", "average", "complete", "single"] = "ward"

    def fit(self, problem: Problem) -> Fitted:
        from scipy.cluster import hierarchy

        require_rows(max(self.k, 2), problem.matrix.size)
        summary = micro_clusters(problem, self.k)
        copies = summary.copies()
        merges = hierarchy.linkage(summary.points[copies], self.linkage)
        if self.k > 1 and merges[1 - self.k, 2] <= 0:
            raise too_few_distinct_rows(self.k)
        # Cut by the merges' order and not their heights, which can be equal.
        in_order = np.column_stack([merges[:, :2], np.arange(len(merges)), merges[:, 3]])
        groups = np.empty(len(summary.points), int)
        groups[copies] = hierarchy.fcluster(in_order, len(merges) - self.k + 0.5, "distance") - 1
        tree = hierarchy.dendrogram(merges, DENDROGRAM_LEAVES, "lastp", no_plot=True)
        cut = float(merges[-self.k :][:2, 2].mean())
        details, notes = summary.described()
        details["dendrogram"] = {
            "across": tree["icoord"],
            "heights": np.array(tree["dcoord"]).tolist(),
            "cut": cut,
        }
        return Fitted(
            Grouping.by_size(summary.points, groups, summary.weights), {"k": self.k, **details}, notes
        )
