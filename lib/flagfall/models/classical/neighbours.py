"""Nearest neighbours. The model is its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from flagfall.kernels.arrays import Array, Floats
from flagfall.models.classical.sampled import ArrayModel, SampledSettings
from flagfall.models.contract import Count


@dataclass(frozen=True)
class Neighbours(ArrayModel):
    def outputs(self, rows: Floats) -> Array:
        predict = self._search.predict_proba if self.schema.classes else self._search.predict
        return predict(rows).reshape(len(rows), -1)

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

    def train(
        self, rows: Floats, targets: Array, classifies: bool, seed: int, threads: int
    ) -> dict[str, Any]:
        if self.neighbors > len(rows):
            raise ValueError(f"model.neighbors is {self.neighbors:,}, but there are {len(rows):,}")
        return {
            "rows": rows,
            "targets": targets,
            "neighbors": np.array(self.neighbors),
            "weights": np.array(self.weights),
        }
