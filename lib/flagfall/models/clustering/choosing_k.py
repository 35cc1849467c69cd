"""Choose the number of clusters, by the silhouette or by the elbow of the inertia."""

from typing import Literal, NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans.distances import all_distances
from flagfall.kernels.kmeans.nearest import nearest

SILHOUETTE_ROWS = 4000  # it needs the distances between all pairs

Criterion = Literal["silhouette", "elbow"]


class CandidateScores(NamedTuple):
    """How well each candidate for k did."""

    ks: list[int]  # in increasing order
    inertias: list[float]  # on all rows
    silhouettes: list[float]  # on a sample
    sample_rows: int

    def best_index(self, criterion: Criterion) -> int:
        """Return the index of the candidate that `criterion` prefers.

        The elbow is the inertia that lies farthest below the straight line from the first to the last.
        """
        if criterion == "silhouette":
            return int(np.argmax(self.silhouettes))
        line = np.interp(self.ks, [self.ks[0], self.ks[-1]], [self.inertias[0], self.inertias[-1]])
        return int(np.argmax(line - self.inertias))

    def as_records(self) -> list[dict[str, float]]:
        """Return the scores as result.json lists them."""
        return [
            {"k": k, "inertia": inertia, "silhouette": silhouette}
            for k, inertia, silhouette in zip(self.ks, self.inertias, self.silhouettes, strict=True)
        ]

    def note(self, criterion: Criterion, total_rows: int) -> str:
        """Say which k `criterion` chose for data of `total_rows` rows, and what each criterion prefers."""
        chosen = self.ks[self.best_index(criterion)]
        by_silhouette = self.ks[self.best_index("silhouette")]
        by_elbow = self.ks[self.best_index("elbow")]
        return (
            f"k = {chosen} was chosen by {criterion} (model.choose). The best silhouette, on "
            f"{self.sample_rows:,} of the {total_rows:,} rows, is at k = {by_silhouette}; "
            f"the elbow is at k = {by_elbow}."
        )


def mean_silhouettes(rows: Floats, center_sets: list[Doubles]) -> list[float]:
    """Return the mean silhouette of `rows`, a (row, column) array, under each of the `center_sets`."""
    distances = all_distances(rows)
    scaled_rows = ScaledRows.of(rows.T)
    scores = []
    for centers in center_sets:
        labels, _ = nearest(scaled_rows, centers)
        scores.append(_mean_silhouette(distances, labels))
    return scores


def _mean_silhouette(distances: Floats, labels: Array) -> float:
    _, labels = np.unique(labels, return_inverse=True)  # without the clusters that got no row of the sample
    sizes = np.bincount(labels)
    membership = np.eye(len(sizes), dtype=np.float32)[labels]
    distance_sums = distances @ membership  # (row, cluster)

    own_cluster = (np.arange(len(labels)), labels)
    mean_within = distance_sums[own_cluster] / np.maximum(sizes[labels] - 1, 1)
    distance_sums[own_cluster] = np.inf
    mean_to_next = (distance_sums / sizes).min(1)

    # A row scores 0 if it is alone in its cluster, or if there is no other cluster.
    is_scored = (sizes[labels] > 1) & np.isfinite(mean_to_next)
    scores = (mean_to_next - mean_within)[is_scored] / np.maximum(mean_to_next, mean_within)[is_scored]
    return float(scores.sum() / len(labels))
