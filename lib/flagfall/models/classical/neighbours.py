"""k-nearest neighbours. The model is its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, TrainingSample
from flagfall.models.contract import Count

SEARCH_NANOSECONDS = 20_000  # for one row


@dataclass(frozen=True)
class NearestNeighbours(ArrayModel):
    """Its arrays are the sample's "rows", "targets" and "class_weights", and the settings of the search."""

    def outputs(self, rows: Floats) -> Array:
        """See `ArrayModel.outputs`."""
        if not self.schema.classes:
            return self._estimator.predict(rows).reshape(len(rows), -1)
        votes = self._estimator.predict_proba(rows)
        votes *= self.arrays.get("class_weights", 1)  # format 1 has none
        votes /= votes.sum(axis=1, keepdims=True)
        return votes

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return SEARCH_NANOSECONDS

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
        return {
            "rows": sample.rows,
            "targets": sample.targets,
            "class_weights": sample.class_weights,
            "neighbors": np.array(self.neighbors),
            "weights": np.array(self.weights),
        }
