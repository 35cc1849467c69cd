"""What the classical kinds share: a stated sample to train on, and a model that is only arrays."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import ClassSample, sample_classes, sample_rows
from flagfall.engine.passes import usable_cores
from flagfall.errors import UserError, first_line, some_of
from flagfall.events import Listener
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.contract import Count, Fitted, Model, Settings, load_arrays, save_arrays
from flagfall.schema.features import Schema

SAMPLE_VALUES = 1 << 25


class Training(NamedTuple):
    """The sample that scikit-learn is given, and how to run it."""

    rows: Floats
    targets: Array
    classes: Array  # those among the targets; none for regression
    class_weights: Doubles  # for each of them, how many training rows a sampled row stands for
    seed: int
    threads: int
    listener: Listener

    @property
    def classifies(self) -> bool:
        return len(self.classes) > 0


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
        if outputs.shape[1] == len(self.schema.classes):
            return outputs
        chances = np.zeros((block.size, len(self.schema.classes)))
        chances[:, self.arrays["classes"]] = outputs
        return chances

    def save(self, folder: Path) -> None:
        save_arrays(folder, **self.arrays)


class SampledSettings(Settings):
    model_type: ClassVar[type[ArrayModel]]
    # What the note on over-sampled classes says of the probabilities.
    oversampling_effect: ClassVar[str] = "Their rows' votes are weighted down to match."
    max_rows: Count = 1_000_000

    def fit(self, problem: Problem) -> Fitted:
        sample = self._sample(problem)
        training = _training(problem, sample)
        try:
            arrays = self.train(training)
        except ValueError as error:
            raise UserError(
                f"The model kind {self.kind} cannot fit these rows: {first_line(error)}. "
                "Change its settings, or give more rows."
            ) from error
        model = self.model_type(problem.schema, arrays | {"classes": training.classes})
        return Fitted(model, {"rows": sample.block.size}, self._sample_notes(problem, sample))

    def load(self, folder: Path, schema: Schema) -> Model:
        return self.model_type(schema, load_arrays(folder))

    def train(self, training: Training) -> dict[str, Any]:
        raise NotImplementedError

    def _sample(self, problem: Problem) -> ClassSample:
        size = min(self.max_rows, SAMPLE_VALUES // problem.matrix.width)
        if classes := problem.schema.classes:
            return sample_classes(problem.matrix, len(classes), size, problem.seed)
        return ClassSample(sample_rows(problem.matrix, size, problem.seed), np.empty(0), np.empty(0, bool))

    def _sample_notes(self, problem: Problem, sample: ClassSample) -> list[str]:
        if sample.block.size == problem.matrix.size:
            return []
        notes = [
            f"{self.kind} was trained on a random {sample.block.size:,} "
            f"of the {problem.matrix.size:,} training rows (model.max_rows)."
        ]
        if rare := [problem.schema.classes[each] for each in np.flatnonzero(sample.oversampled)]:
            notes.append(
                f"The sample has more than their share of the rare classes ({some_of(rare)}), so that none is "
                f"lost. {self.oversampling_effect}"
            )
        return notes


def _training(problem: Problem, sample: ClassSample) -> Training:
    targets = scaled_targets(problem.schema, sample.block)
    classes = np.unique(targets) if problem.schema.classes else np.empty(0, int)
    # Without over-sampling the weights differ only by rounding, which would break ties between classes.
    weights = sample.weights[classes] if sample.oversampled.any() else np.ones(len(classes))
    threads = min(problem.matrix.engine.threads, usable_cores())
    rows = sample.block.dense()
    return Training(rows, targets, classes, weights, problem.seed, threads, problem.matrix.listener)


def scaled_targets(schema: Schema, block: Block) -> Array:
    """Numbers are scaled, so that a support vector machine's margin suits any unit."""
    if schema.classes:
        return block.targets()[:, 0].astype(int)
    mean, std = schema.target_scaling()
    scaled = (block.targets() - mean) / std
    return scaled[:, 0] if scaled.shape[1] == 1 else scaled
