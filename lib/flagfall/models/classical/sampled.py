"""What the classical kinds share: a sample of bounded size to train on, and a model that is only arrays."""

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
from flagfall.models.contract import Count, Fitted, Model, load_arrays, save_arrays
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import Schema

MAX_SAMPLE_VALUES = 1 << 25  # rows times encoded columns


class TrainingSample(NamedTuple):
    """The sample that scikit-learn is given, and how to run it."""

    rows: Floats  # (row, encoded column)
    targets: Array  # as `scaled_targets` gives them
    classes: Array  # the indices of the classes that are among the targets; none for regression
    class_weights: Doubles  # for each of those classes, how many training rows a sampled row stands for
    seed: int
    threads: int
    listener: Listener
    weights: Doubles | None = None  # each row's, from `Block.fit_weights`. All are above 0.

    @property
    def has_classes(self) -> bool:
        """Whether the task is classification."""
        return len(self.classes) > 0


@dataclass(frozen=True)
class ArrayModel(Model):
    """A model that is a set of named arrays.

    `arrays["classes"]` holds the indices of the classes that the sample had, which may not be all of the
    schema's. Each subclass describes its other arrays.
    """

    schema: Schema
    arrays: dict[str, Array]

    @abstractmethod
    def outputs(self, rows: Floats) -> Array:
        """A (row, output) array for encoded `rows`: probabilities of the sample's classes, or scaled targets."""

    def predict(self, block: Block) -> Array:
        """See `Model.predict`. A class that the sample lacked has probability 0."""
        outputs = self.outputs(block.dense())
        if not self.schema.classes:
            mean, std = self.schema.target_scaling()
            return outputs * std + mean
        class_count = len(self.schema.classes)
        if outputs.shape[1] == class_count:
            return outputs
        probabilities = np.zeros((block.size, class_count))
        probabilities[:, self.arrays["classes"]] = outputs
        return probabilities

    def save(self, folder: Path) -> None:
        """Write the arrays into `folder`."""
        save_arrays(folder, **self.arrays)


class SampledSettings(SupervisedSettings):
    """A kind that is fitted in memory, on at most `max_rows` rows. A subclass gives `train` and `model_type`."""

    model_type: ClassVar[type[ArrayModel]]
    # What the note on over-sampled classes says of the probabilities.
    oversampling_effect: ClassVar[str] = "Their rows' votes are weighted down to match."
    max_rows: Count = 1_000_000

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`."""
        drawn = self._draw_sample(problem)
        sample = _as_training_sample(problem, drawn)
        try:
            arrays = self.train(sample)
        except ValueError as error:
            raise UserError(
                f"The model kind {self.kind} cannot fit these rows: {first_line(error)}. "
                "Change its settings, or give more rows."
            ) from error
        model = self.model_type(problem.schema, arrays | {"classes": sample.classes})
        return Fitted(model, {"rows": drawn.block.size}, self._sample_notes(problem, drawn))

    def load(self, folder: Path, schema: Schema) -> Model:
        """See `Settings.load`."""
        return self.model_type(schema, load_arrays(folder))

    def train(self, sample: TrainingSample) -> dict[str, Any]:
        """Fit `sample`, and return the arrays of `model_type`, except "classes".

        Raises:
            ValueError: The rows do not suit the settings. `fit` words it for the user.
        """
        raise NotImplementedError

    def _draw_sample(self, problem: Problem) -> ClassSample:
        size = min(self.max_rows, MAX_SAMPLE_VALUES // problem.matrix.width)
        classes = problem.schema.classes
        if classes:
            return sample_classes(problem.matrix, len(classes), size, problem.seed)
        block = sample_rows(problem.matrix, size, problem.seed)
        return ClassSample(block, weights=np.empty(0), oversampled=np.empty(0, bool))

    def _sample_notes(self, problem: Problem, drawn: ClassSample) -> list[str]:
        if drawn.block.size == problem.matrix.size:
            return []
        notes = [
            f"{self.kind} was trained on a random {drawn.block.size:,} "
            f"of the {problem.matrix.size:,} training rows (model.max_rows)."
        ]
        rare = [problem.schema.classes[index] for index in np.flatnonzero(drawn.oversampled)]
        if rare:
            notes.append(
                f"The sample has more than their share of the rare classes ({some_of(rare)}), so that none is "
                f"lost. {self.oversampling_effect}"
            )
        return notes


def scaled_targets(schema: Schema, block: Block) -> Array:
    """The targets of `block` as scikit-learn takes them: class indices, or numbers standardised by `schema`.

    Scaling makes a support vector machine's margin suit any unit. One target gives a vector, and several give
    a (row, target) array.
    """
    if schema.classes:
        return block.targets()[:, 0].astype(int)
    mean, std = schema.target_scaling()
    scaled = (block.targets() - mean) / std
    if scaled.shape[1] == 1:
        return scaled[:, 0]
    return scaled


def _as_training_sample(problem: Problem, drawn: ClassSample) -> TrainingSample:
    block = _without_weightless_rows(drawn.block)
    targets = scaled_targets(problem.schema, block)
    classes = np.unique(targets) if problem.schema.classes else np.empty(0, int)
    # Without over-sampling the weights differ only by rounding, which would break ties between classes.
    class_weights = drawn.weights[classes] if drawn.oversampled.any() else np.ones(len(classes))
    return TrainingSample(
        rows=block.dense(),
        targets=targets,
        classes=classes,
        class_weights=class_weights,
        seed=problem.seed,
        threads=min(problem.matrix.engine.threads, usable_cores()),
        listener=problem.matrix.listener,
        weights=block.fit_weights(),
    )


def _without_weightless_rows(block: Block) -> Block:
    """A row of weight 0 would still take a neighbour's place, or count towards a leaf's size."""
    weights = block.fit_weights()
    if weights is None or weights.all():
        return block
    if not weights.any():
        raise UserError(
            f"All {block.size:,} sampled rows have the weight 0. "
            "Drop such rows with a keep rule, or raise model.max_rows."
        )
    return block.take(np.flatnonzero(weights))
