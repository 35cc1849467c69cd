"""Nearest neighbours. The model is its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings, Training
from flagfall.models.contract import Count


@dataclass(frozen=True)
class Neighbours(ArrayModel):
    def outputs(self, rows: Floats) -> Array:
        if not self.schema.classes:
            return self._search.predict(rows).reshape(len(rows), -1)
        votes = self._search.predict_proba(rows)
        votes *= self.arrays.get("class_weights", 1)  # format 1 has none
        votes /= votes.sum(1, keepdims=True)
        return votes

    @cached_property
    def _search(self) -> Any:
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        kind, arrays = KNeighborsClassifier if self.schema.classes else KNeighborsRegressor, self.arrays
        return kind(int(arrays["neighbors"]), weights=str(arrays["weights"])).fit(
            arrays["rows"], arrays["targets"]
        )

    def nanoseconds_per_row(self) -> float:
        return 20_000


class KnnSettings(SampledSettings):
    model_type: ClassVar[type[ArrayModel]] = Neighbours
    neighbors: Count = 5
    weights: Literal["uniform", "distance"] = "uniform"
    max_rows: Count = 100_000

    def train(self, training: Training) -> dict[str, Any]:
        if self.neighbors > len(training.rows):
            raise ValueError(f"model.neighbors is {self.neighbors:,}, but there are {len(training.rows):,}")
        return {
            "rows": training.rows,
            "targets": training.targets,
            "class_weights": training.class_weights,
            "neighbors": np.array(self.neighbors),
            "weights": np.array(self.weights),
        }
