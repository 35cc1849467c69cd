"""k-nearest neighbours. The model is its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, TrainingSample
from flagfall.models.contract import Count

SEARCH_NANOSECONDS = 20_000  # for one row
MIN_DISTANCE = 1e-30  # so that a neighbour at no distance takes all of the vote


@dataclass(frozen=True)
class NearestNeighbours(ArrayModel):
    """Its arrays are the sample's "rows", "targets" and "class_weights", and the settings of the search.

    If the rows have weights, "row_weights" holds them, and they multiply the neighbours' votes.
    """

    def outputs(self, rows: Floats) -> Array:
        """See `ArrayModel.outputs`."""
        if "row_weights" in self.arrays:
            votes = self._weighted_means(rows)
        elif self.schema.classes:
            votes = self._estimator.predict_proba(rows)
        else:
            votes = self._estimator.predict(rows).reshape(len(rows), -1)
        if not self.schema.classes:
            return votes
        votes *= self.arrays.get("class_weights", 1)  # format 1 has none
        votes /= votes.sum(axis=1, keepdims=True)
        return votes

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return SEARCH_NANOSECONDS

    def _weighted_means(self, rows: Floats) -> Array:
        """Of the neighbours' targets, or of their classes' indicators. scikit-learn's estimators take no weights."""
        distances, neighbours = self._estimator.kneighbors(rows)
        shares = self.arrays["row_weights"][neighbours]
        if self.arrays["weights"] == "distance":
            shares /= distances.clip(min=MIN_DISTANCE)
        shares /= shares.sum(axis=1, keepdims=True)
        targets = self.arrays["targets"][neighbours]
        if not self.schema.classes:
            return np.einsum("rn,rn...->r...", shares, targets).reshape(len(rows), -1)
        classes = self.arrays["classes"]
        votes = np.zeros((len(rows), len(classes)))
        np.add.at(votes, (np.arange(len(rows))[:, None], np.searchsorted(classes, targets)), shares)
        return votes

    @cached_property
    def _estimator(self) -> Any:
        """scikit-learn's search index, built at the first prediction."""
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        arrays = self.arrays
        estimator_type = KNeighborsClassifier if self.schema.classes else KNeighborsRegressor
        estimator = estimator_type(n_neighbors=int(arrays["neighbors"]), weights=str(arrays["weights"]))
        return estimator.fit(arrays["rows"], arrays["targets"])


class KnnSettings(SampledSettings):
    """The `knn` kind. `neighbors` and `weights` are scikit-learn's `n_neighbors` and `weights`."""

    model_type: ClassVar[type[ArrayModel]] = NearestNeighbours
    neighbors: Count = 5
    weights: Literal["uniform", "distance"] = "uniform"
    max_rows: Count = 100_000

    def train(self, sample: TrainingSample) -> dict[str, Any]:
        """See `SampledSettings.train`."""
        if self.neighbors > len(sample.rows):
            raise ValueError(f"model.neighbors is {self.neighbors:,}, but there are {len(sample.rows):,}")
        arrays = {
            "rows": sample.rows,
            "targets": sample.targets,
            "class_weights": sample.class_weights,
            "neighbors": np.array(self.neighbors),
            "weights": np.array(self.weights),
        }
        if sample.weights is not None:
            arrays["row_weights"] = sample.weights
        return arrays
