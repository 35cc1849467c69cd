"""A fitted clustering: a row belongs to the cluster of its nearest prototype."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.engine.gpu.devices import current_gpu
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.kmeans.nearest import Totals, group_totals
from flagfall.models.clustering.gpu_steps import COPY_NANOSECONDS_PER_VALUE, CUPY, OnGpu
from flagfall.models.clustering.steps import Coded, Plain, choose_steps
from flagfall.models.contract import Model, Settings, load_arrays, save_arrays
from flagfall.models.placement import GpuLibrary
from flagfall.schema.features import Schema

NOISE = -1


@dataclass(frozen=True)
class Clustering(Model):
    """Each prototype, in scaled units, is the centre of a cluster."""

    gpu: ClassVar[GpuLibrary | None] = CUPY

    prototypes: Doubles
    steps: Plain

    @classmethod
    def of(cls, prototypes: Doubles, **others: Any) -> Self:
        return cls(prototypes, choose_steps(len(prototypes), prototypes.shape[1], rows=0, steps=1), **others)

    @property
    def count(self) -> int:
        return len(self.prototypes)

    def predict(self, block: Block) -> Array:
        return self.nearest_prototypes(block)

    def nearest_prototypes(self, block: Block) -> Array:
        labels = np.zeros(block.size, np.int32)
        steps = self.steps if current_gpu.get() is None else OnGpu()
        steps.totals(block, self.prototypes, labels)
        return labels

    def running(self) -> AbstractContextManager[Any]:
        return self.steps.running()

    def assign(self, block: Block) -> tuple[Array, Totals]:
        """Label a block of the rows that were clustered."""
        labels = np.zeros(block.size, np.int32)
        return labels, self.steps.totals(block, self.prototypes, labels)

    def centers_and_inertia(self, totals: Totals) -> tuple[Doubles, float]:
        """From the merged totals of `assign`."""
        return self.prototypes, totals.inertia

    def save(self, folder: Path) -> None:
        save_arrays(
            folder, **{each.name: getattr(self, each.name) for each in fields(self) if each.name != "steps"}
        )

    def nanoseconds_per_row(self) -> float:
        return self.steps.nanoseconds_per_row(*self.prototypes.shape)

    def gpu_nanoseconds_per_row(self) -> float:
        k, width = self.prototypes.shape
        return width * COPY_NANOSECONDS_PER_VALUE + OnGpu().nanoseconds_per_row(k, width)


@dataclass(frozen=True)
class Grouping(Clustering):
    """Many prototypes make one cluster, of any shape. A row farther than `radius` from all is noise."""

    clusters: Array
    radius: float = np.inf
    own_labels: Array = field(default_factory=lambda: np.empty(0, int))  # if the method gave every row's
    block_ends: Array = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def by_size(cls, prototypes: Doubles, groups: Array, weights: Doubles, radius: float = np.inf) -> Self:
        ranks = np.argsort(np.argsort(-np.bincount(groups, weights), kind="stable"))
        return cls.of(prototypes, clusters=ranks[groups], radius=radius)

    @property
    def count(self) -> int:
        return int(self.clusters.max()) + 1

    def predict(self, block: Block) -> Array:
        nearest = self.nearest_prototypes(block)
        labels = self.clusters[nearest].astype(np.int32)
        if np.isfinite(self.radius):
            labels[np.linalg.norm(block.dense() - self.prototypes[nearest], axis=1) > self.radius] = NOISE
        return labels

    def assign(self, block: Block) -> tuple[Array, Totals]:
        known = len(self.own_labels)
        labels = (
            self.own_labels[: self.block_ends[block.index]][-block.size :] if known else self.predict(block)
        )
        return labels, group_totals(block.rows(), labels, self.count)

    def centers_and_inertia(self, totals: Totals) -> tuple[Doubles, float]:
        means = totals.sums / np.maximum(totals.weights, 1)[:, None]
        return means, max(totals.inertia - float((means * totals.sums).sum()), 0)


class ClusteringSettings(Settings):
    supervised: ClassVar[bool] = False

    def load(self, folder: Path, schema: Schema) -> Clustering:
        arrays = load_arrays(folder)
        model = (Grouping if "clusters" in arrays else Clustering).of(**arrays)
        return replace(model, steps=Coded()) if Encoding.of(schema).is_sparse else model
