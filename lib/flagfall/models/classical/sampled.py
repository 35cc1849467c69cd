"""What the classical kinds share: a stated sample to train on, and a model that is only arrays."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from flagfall.engine.imports import import_without
from flagfall.engine.passes import usable_cores
from flagfall.errors import UserError, first_line
from flagfall.features.matrix import Block
from flagfall.features.problem import Problem, sample_rows
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array, Floats
from flagfall.models.contract import Count, Fitted, Model, Settings, load_arrays, save_arrays

SAMPLE_VALUES = 1 << 25


@dataclass(frozen=True)
class ArrayModel(Model):
    """`arrays["classes"]` lists the classes that its rows had, which may not be all."""

    schema: Schema
    arrays: dict[str, Array]

    @abstractmethod
    def outputs(self, rows: Floats) -> Array:
        """A (row, output) array: probabilities of its own classes, or scaled targets."""

    def predict(self, block: Block) -> Array:
        outputs = self.outputs(block.dense())
        if not self.schema.classes:
            mean, std = self.schema.target_scaling()
            return outputs * std + mean
        chances = np.zeros((block.size, len(self.schema.classes)))
        chances[:, self.arrays["classes"]] = outputs
        return chances

    def save(self, folder: Path) -> None:
        save_arrays(folder, **self.arrays)


class SampledSettings(Settings):
    model_type: ClassVar[type[ArrayModel]]
    max_rows: Count = 1_000_000

    def fit(self, problem: Problem) -> Fitted:
        import_without("sklearn", "pandas")
        matrix, schema = problem.matrix, problem.schema
        sample = sample_rows(matrix, min(self.max_rows, SAMPLE_VALUES // matrix.width), problem.seed)
        targets, threads = scaled_targets(schema, sample), min(matrix.engine.threads, usable_cores())
        try:
            arrays = self.train(sample.dense(), targets, bool(schema.classes), problem.seed, threads)
        except ValueError as error:
            raise UserError(
                f"The model kind {self.kind} cannot fit these rows: {first_line(error)}. "
                "Change its settings, or give more rows."
            ) from error
        classes = np.unique(targets) if schema.classes else np.empty(0)
        note = (
            f"{self.kind} was trained on a random {sample.size:,} "
            f"of the {matrix.size:,} training rows (model.max_rows)."
        )
        return Fitted(
            self.model_type(schema, arrays | {"classes": classes}),
            {"rows": sample.size},
            [note] * (sample.size < matrix.size),
        )

    def load(self, folder: Path, schema: Schema) -> Model:
        return self.model_type(schema, load_arrays(folder))

    def train(
        self, rows: Floats, targets: Array, classifies: bool, seed: int, threads: int
    ) -> dict[str, Any]:
        raise NotImplementedError


def scaled_targets(schema: Schema, block: Block) -> Array:
    """Numbers are scaled, so that a support vector machine's margin suits any unit."""
    if schema.classes:
        return block.targets()[:, 0].astype(int)
    mean, std = schema.target_scaling()
    scaled = (block.targets() - mean) / std
    return scaled[:, 0] if scaled.shape[1] == 1 else scaled
