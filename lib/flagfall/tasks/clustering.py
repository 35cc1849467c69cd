"""The clustering task: every row gets a cluster, and the metric is inertia."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.io import arrays
from flagfall.kernels.arrays import Array
from flagfall.models.clustering.prototypes import Clustering
from flagfall.store.chunked import BlockArray
from flagfall.tasks.distances import DistanceSums
from flagfall.tasks.labelling import label_rows
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.task import Outcome, Task


@dataclass(frozen=True)
class ClusteringTask(Task[DistanceSums]):
    """Its baseline is one cluster that holds every row."""

    name = "clustering"
    stage = "label"
    marks_are_outputs = True

    model: Clustering

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty(0, np.int32)

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        return {"prediction": arrays.from_numpy(outputs.astype(np.int32), present)}

    def sum_block(self, block: Block) -> DistanceSums:
        """Sum the squared distance from each row of `block` to its nearest prototype."""
        prototypes = self.model.prototypes
        nearest = prototypes[self.model.nearest_prototypes(block)]
        return DistanceSums.of(block.dense(), nearest, origin=prototypes.mean(0))

    def scores(self, sums: DistanceSums) -> Scores:
        """See `Task.scores`."""
        return Scores(_inertia(sums.error, sums.rows), _inertia(sums.baseline_error, sums.rows))

    def finish(self, problem: Problem, test: Subset, for_report: bool) -> Outcome:
        """See `Task.finish`. It labels every row, and measures the clusters."""
        totals = label_rows(problem, self.model)
        centers, inertia = self.model.centers_and_inertia(totals)
        sizes = totals.weights.round().astype(int).tolist()
        encoding = problem.matrix.encoding
        summary = {
            "columns": encoding.names,
            "centers": encoding.to_own_units(centers).tolist(),
            "scaled_centers": centers.tolist(),
            "sizes": sizes,
            "inertia": inertia,
        }
        noise = problem.rows.size - sum(sizes)
        if noise > 0:
            summary["noise"] = noise
        return Outcome(summary)

    def marks(self, dataset: Dataset) -> BlockArray:
        """The cluster of each row of `dataset`."""
        return dataset.labels(self.model.count)


def _inertia(total: float, rows: int) -> Metrics:
    return {"inertia": total, "inertia_per_row": total / rows}
