"""Agglomerative clustering by SciPy, cut into k clusters.

`merges` is SciPy's linkage matrix. It has a row for each merge, lowest first: the two clusters that were
joined, the height at which they were, and the size of the result.
"""

from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from flagfall.dataset.problem import Problem
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.clustering.kmeans import require_rows, too_few_distinct_rows
from flagfall.models.clustering.prototypes import ClusteringSettings, Grouping
from flagfall.models.clustering.summaries import micro_clusters
from flagfall.models.contract import Fitted

DENDROGRAM_LEAVES = 32
_HEIGHT = 2  # its column in `merges`


class HierarchicalSettings(ClusteringSettings):
    """The `[model]` table of the kind "hierarchical".

    Attributes:
        k: The number of clusters.
        linkage: How the distance between two clusters is measured.
    """

    k: Annotated[int, Meta(ge=1, le=1000)] = 6
    linkage: Literal["ward", "average", "complete", "single"] = "ward"

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`."""
        from scipy.cluster import hierarchy

        require_rows(max(self.k, 2), problem.matrix.size)
        summary = micro_clusters(problem, self.k)
        repeated = summary.repeated_indices()
        merges = hierarchy.linkage(summary.points[repeated], self.linkage)
        # The cut undoes the last k - 1 merges. One at height 0 joined identical rows.
        if self.k > 1 and merges[-(self.k - 1), _HEIGHT] <= 0:
            raise too_few_distinct_rows(self.k)
        groups = np.empty(len(summary.points), int)
        groups[repeated] = _cut_tree(merges, self.k)
        model = Grouping.by_size(summary.points, groups, summary.weights)
        details = {"k": self.k, **summary.details(), "dendrogram": _dendrogram(merges, self.k)}
        return Fitted(model, details, summary.notes())


def _cut_tree(merges: Doubles, k: int) -> Array:
    """Each point's cluster, from 0. The cut goes by the merges' order, since their heights can be equal."""
    from scipy.cluster import hierarchy

    by_order = merges.copy()
    by_order[:, _HEIGHT] = np.arange(len(merges))
    last_kept_merge = len(merges) - k
    return hierarchy.fcluster(by_order, last_kept_merge + 0.5, "distance") - 1


def _dendrogram(merges: Doubles, k: int) -> dict[str, Any]:
    """The lines at the top of the tree, and the height of the cut, for the report."""
    from scipy.cluster import hierarchy

    tree = hierarchy.dendrogram(merges, DENDROGRAM_LEAVES, "lastp", no_plot=True)
    heights_around_cut = merges[-k:, _HEIGHT][:2]
    return {
        "across": tree["icoord"],
        "heights": np.array(tree["dcoord"]).tolist(),
        "cut": float(heights_around_cut.mean()),
    }
