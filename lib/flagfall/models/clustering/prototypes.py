"""A fitted clustering: a row belongs to the cluster of its nearest prototype."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from flagfall.features.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.nearest import Totals
from flagfall.models.clustering.steps import Plain, choose_steps
from flagfall.models.contract import Model, Settings, load_arrays, save_arrays


@dataclass(frozen=True)
class Clustering(Model):
    """Each prototype, in scaled units, is a cluster."""

    prototypes: Doubles
    steps: Plain = field(default_factory=Plain)

    @property
    def count(self) -> int:
        return len(self.prototypes)

    def assign(self, block: Block) -> tuple[Array, Totals]:
        labels = np.zeros(block.size, np.int32)
        return labels, self.steps.totals(block, self.prototypes, labels)

    def centers_and_inertia(self, totals: Totals) -> tuple[Doubles, float]:
        """From the merged totals of `assign`."""
        return self.prototypes, totals.inertia

    def predict(self, block: Block) -> Array:
        return self.assign(block)[0]

    def save(self, folder: Path) -> None:
        save_arrays(folder, prototypes=self.prototypes)

    def nanoseconds_per_row(self) -> float:
        return self.steps.nanoseconds_per_row(*self.prototypes.shape)


class ClusteringSettings(Settings):
    supervised: ClassVar[bool] = False

    def load(self, folder: Path) -> Clustering:
        prototypes = load_arrays(folder)["prototypes"]
        return Clustering(prototypes, choose_steps(*prototypes.shape, rows=0, steps=1))
