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
from flagfall.kernels.kmeans.nearest import ClusterTotals, group_totals
from flagfall.models.clustering.gpu_steps import COPY_NANOSECONDS_PER_VALUE, CUPY, OnGpu
from flagfall.models.clustering.steps import CategoryCodes, StepMethod, choose_method
from flagfall.models.contract import Model, Settings, load_arrays, save_arrays
from flagfall.models.placement import GpuLibrary
from flagfall.schema.features import Schema

NOISE = -1  # the label of a row that is in no cluster


@dataclass(frozen=True)
class Clustering(Model):
    """A clustering in which each prototype is the centre of one cluster."""

    gpu: ClassVar[GpuLibrary | None] = CUPY

    prototypes: Doubles  # (prototype, column), in scaled units
    steps: StepMethod  # finds each row's nearest prototype. It is the only field that is not saved.

    @classmethod
    def of(cls, prototypes: Doubles, **other_fields: Any) -> Self:
        """Return a clustering of `prototypes` that labels rows by the fastest method for a single pass."""
        k, width = prototypes.shape
        return cls(prototypes, choose_method(k, width, rows=0, steps=1), **other_fields)

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.prototypes)

    def predict(self, block: Block) -> Array:
        """Return the cluster of each row of `block`."""
        return self.nearest_prototypes(block)

    def nearest_prototypes(self, block: Block) -> Array:
        """Return the index of the nearest prototype for each row of `block`, using the task's GPU if it has one."""
        labels = np.zeros(block.size, np.int32)
        method = self.steps if current_gpu.get() is None else OnGpu()
        method.totals(block, self.prototypes, labels)
        return labels

    def running(self) -> AbstractContextManager[Any]:
        """See `Model.running`."""
        return self.steps.running()

    def assign(self, block: Block) -> tuple[Array, ClusterTotals]:
        """Return the labels and the totals of `block`, which holds rows that the model was fitted on."""
        labels = np.zeros(block.size, np.int32)
        totals = self.steps.totals(block, self.prototypes, labels)
        return labels, totals

    def centers_and_inertia(self, totals: ClusterTotals) -> tuple[Doubles, float]:
        """Return the clusters' scaled centres and the inertia about them, from the merged `totals` of `assign`."""
        return self.prototypes, totals.inertia

    def save(self, folder: Path) -> None:
        """See `Model.save`."""
        names = [attribute.name for attribute in fields(self) if attribute.name != "steps"]
        save_arrays(folder, **{name: getattr(self, name) for name in names})

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return self.steps.nanoseconds_per_row(*self.prototypes.shape)

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        k, width = self.prototypes.shape
        return width * COPY_NANOSECONDS_PER_VALUE + OnGpu().nanoseconds_per_row(k, width)


@dataclass(frozen=True)
class Grouping(Clustering):
    """A clustering in which many prototypes make one cluster, which can then have any shape.

    Attributes:
        clusters: Each prototype's cluster.
        radius: A row farther than this from every prototype is noise.
        own_labels: The label of every fitted row, if the algorithm gave them. They need not be those of the
            nearest prototypes.
        block_ends: Where each block's rows end in `own_labels`.
    """

    clusters: Array
    radius: float = np.inf
    own_labels: Array = field(default_factory=lambda: np.empty(0, int))
    block_ends: Array = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def by_size(cls, prototypes: Doubles, groups: Array, weights: Doubles, radius: float = np.inf) -> Self:
        """Return a grouping whose clusters are numbered from the largest down.

        Args:
            prototypes: A (prototype, column) array, in scaled units.
            groups: Each prototype's cluster, in any numbering from 0.
            weights: How many rows each prototype stands for.
            radius: A row farther than this from every prototype is noise.
        """
        largest_first = np.argsort(-np.bincount(groups, weights), kind="stable")
        rank_of_group = np.argsort(largest_first)
        return cls.of(prototypes, clusters=rank_of_group[groups], radius=radius)

    @property
    def count(self) -> int:
        """The number of clusters."""
        return int(self.clusters.max()) + 1

    def predict(self, block: Block) -> Array:
        """Return the cluster of each row of `block`, or `NOISE`."""
        nearest = self.nearest_prototypes(block)
        labels = self.clusters[nearest].astype(np.int32)
        if np.isfinite(self.radius):
            distances = np.linalg.norm(block.dense() - self.prototypes[nearest], axis=1)
            labels[distances > self.radius] = NOISE
        return labels

    def assign(self, block: Block) -> tuple[Array, ClusterTotals]:
        """See `Clustering.assign`. The totals are by cluster, and their inertia is about the origin."""
        if len(self.own_labels):
            end = self.block_ends[block.index]
            labels = self.own_labels[end - block.size : end]
        else:
            labels = self.predict(block)
        return labels, group_totals(block.rows(), labels, self.count)

    def centers_and_inertia(self, totals: ClusterTotals) -> tuple[Doubles, float]:
        """See `Clustering.centers_and_inertia`. A cluster's centre is the mean of its rows."""
        means = totals.sums / np.maximum(totals.weights, 1)[:, None]
        inertia_about_means = totals.inertia - float((means * totals.sums).sum())
        return means, max(inertia_about_means, 0)


class ClusteringSettings(Settings):
    """The base of every kind whose model is a `Clustering`."""

    supervised: ClassVar[bool] = False

    def load(self, folder: Path, schema: Schema) -> Clustering:
        """See `Settings.load`."""
        arrays = load_arrays(folder)
        model_type = Grouping if "clusters" in arrays else Clustering
        model = model_type.of(**arrays)
        if Encoding.of(schema).is_sparse:
            return replace(model, steps=CategoryCodes())
        return model
