"""The transform task: every row becomes some new numbers, as in PCA."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.dataset.subsets import Subset
from flagfall.errors import UserError
from flagfall.events import ignore
from flagfall.io import arrays
from flagfall.kernels.arrays import Array
from flagfall.models.transformer import Transformer
from flagfall.tasks.distances import DistanceSums
from flagfall.tasks.findings import TransformFindings
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.task import Outcome, Task

PLOTTED_ROWS = 2000


@dataclass(frozen=True)
class TransformTask(Task[DistanceSums]):
    """Its metric is the reconstruction error, and its baseline takes every row for the mean of all."""

    name = "transform"
    stage = "sample"

    model: Transformer

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty((0, len(self.model.output_names)))

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        return {
            name: arrays.from_numpy(values, present)
            for name, values in zip(self.model.output_names, outputs.T, strict=True)
        }

    def sum_block(self, block: Block) -> DistanceSums:
        """Sum the squared distance from each row of `block` to its reconstruction."""
        reconstructed = self.model.reconstruct(self.model.predict(block))
        origin = self.model.reconstruct(np.zeros((1, len(self.model.output_names))))
        if reconstructed is None or origin is None:
            raise UserError(
                "This kind of model transforms rows and cannot reconstruct them, so it has no metrics. "
                "Use predict to get its outputs."
            )
        return DistanceSums.of(block.columns(np.float64).T, reconstructed, origin[0])

    def scores(self, sums: DistanceSums) -> Scores:
        """See `Task.scores`."""
        return Scores(_reconstruction(sums.error, sums), _reconstruction(sums.baseline_error, sums))

    def finish(self, problem: Problem, test: Subset, for_report: bool) -> Outcome:
        """See `Task.finish`. Nothing is stored, because the outputs can be as large as the input."""
        findings = self._sample_outputs(problem) if for_report else None
        return Outcome({"outputs": self.model.output_names}, findings=findings)

    def _sample_outputs(self, problem: Problem) -> TransformFindings:
        sample = sample_rows(replace(problem.matrix, listener=ignore), PLOTTED_ROWS, problem.seed)
        with self.model.running():
            return TransformFindings(self.model.predict(sample)[:, :2])


def _reconstruction(error: float, sums: DistanceSums) -> Metrics:
    total = sums.baseline_error
    return {
        "reconstruction_error": error / sums.rows,
        "explained_variance_ratio": 1 - error / total if total else None,
    }
