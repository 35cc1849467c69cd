"""The classification task: a class and its probabilities for each row, scored by accuracy and log loss."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature
from flagfall.tasks.baseline import BASELINE_WARNING, against_baseline, beats_baseline
from flagfall.tasks.findings import ClassificationFindings, Importance, Mistake, Part
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.supervised import SupervisedTask, count_pairs

MIN_PROBABILITY = 1e-15  # keeps the log loss finite
PROBABILITY_BINS = 25
MISTAKES_SHOWN = 16
CLEAR_GAIN = 0.1  # of the baseline's mistakes. With this gain, poor probabilities alone draw no warning.


class ClassificationSums(NamedTuple):
    """The last three fields are those of `ClassificationFindings`. Without plots, the last two are empty."""

    rows: int
    log_loss: float
    confusion: Array
    probability_counts: Array
    worst_mistakes: list[Mistake]

    def merge(self, other: "ClassificationSums") -> "ClassificationSums":
        """The sums over these rows and those of `other`."""
        mistakes = sorted(self.worst_mistakes + other.worst_mistakes, key=lambda mistake: mistake.probability)
        return ClassificationSums(
            self.rows + other.rows,
            self.log_loss + other.log_loss,
            self.confusion + other.confusion,
            self.probability_counts + other.probability_counts,
            mistakes[:MISTAKES_SHOWN],
        )


@dataclass(frozen=True)
class ClassificationTask(SupervisedTask[ClassificationSums]):
    """Its baseline predicts the commonest class, and gives each class its share of the training rows."""

    name = "classification"
    headline_metric = "accuracy"
    loss_metric = "log_loss"

    with_plots: bool = False

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty((0, len(self.schema.classes)))

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        columns = {"prediction": _class_values(self.schema.targets[0], self._decide(outputs), present)}
        for name, probabilities in zip(self.schema.classes, outputs.T, strict=True):
            columns[f"probability_{name}"] = arrays.from_numpy(probabilities, present)
        return columns

    def _decide(self, probabilities: Array) -> Array:
        """The class that is predicted for each row."""
        threshold = self.model.decision_threshold()
        if threshold is None:
            return probabilities.argmax(1)
        return (probabilities[:, 1] >= threshold).astype(int)

    def sum_block(self, block: Block) -> ClassificationSums:
        """See `Task.sum_block`."""
        return reduce(ClassificationSums.merge, map(self._sum_rows, block.split(self.rows_at_once)))

    def _sum_rows(self, block: Block) -> ClassificationSums:
        class_count = len(self.schema.classes)
        probabilities = self.model.predict(block)
        predicted = self._decide(probabilities)

        truth = block.targets()[:, 0].astype(int)
        is_unseen = truth < 0  # a class that training never saw
        true_probability = probabilities[np.arange(block.size), truth].astype(float)
        true_probability[is_unseen] = 0
        truth[is_unseen] = class_count

        log_loss = -np.log(true_probability.clip(MIN_PROBABILITY)).sum()
        confusion = count_pairs(truth, predicted, (class_count + 1, class_count))
        if not self.with_plots:
            return ClassificationSums(block.size, log_loss, confusion, np.empty(0, int), [])

        bins = (true_probability * PROBABILITY_BINS).astype(int).clip(max=PROBABILITY_BINS - 1)
        probability_counts = count_pairs(truth, bins, (class_count + 1, PROBABILITY_BINS))
        mistakes = self._worst_images(block, truth, predicted, true_probability)
        return ClassificationSums(block.size, log_loss, confusion, probability_counts, mistakes)

    def _worst_images(
        self, block: Block, truth: Array, predicted: Array, true_probability: Doubles
    ) -> list[Mistake]:
        mistakes = []
        for feature, columns in self.schema.slots():
            if not feature.shape:
                continue
            for row in np.argsort(true_probability)[:MISTAKES_SHOWN]:
                if truth[row] != predicted[row]:
                    pixels = block.values[columns, row].reshape(feature.shape).copy()
                    mistakes.append(Mistake(true_probability[row], truth[row], predicted[row], pixels))
        return mistakes

    def scores(self, sums: ClassificationSums) -> Scores:
        """See `Task.scores`."""
        training_counts = np.array(self.schema.targets[0].counts)
        priors = np.append(training_counts / training_counts.sum(), 0)  # the last is for unseen classes
        true_counts = sums.confusion.sum(1)
        baseline_right = true_counts[training_counts.argmax()]
        baseline_log_loss = -true_counts @ np.log(priors.clip(MIN_PROBABILITY))
        return Scores(
            _metrics(np.trace(sums.confusion), sums.log_loss, sums.rows),
            _metrics(baseline_right, baseline_log_loss, sums.rows),
        )

    def baseline_warnings(self, scores: Scores) -> list[str]:
        """See `Task.baseline_warnings`."""
        error_rate = 1 - (scores.metrics["accuracy"] or 0)
        baseline_error_rate = 1 - (scores.baseline["accuracy"] or 0)
        warning = f"{BASELINE_WARNING}, which always predicts the commonest class"
        accuracy = against_baseline(scores, "accuracy", "accuracy")
        log_loss = against_baseline(scores, "log_loss", "log loss")
        if beats_baseline(scores, "log_loss"):
            if error_rate < baseline_error_rate:
                return []
            return [f"{warning}, at choosing a class: {accuracy}. Its probabilities are better: {log_loss}."]
        if error_rate < (1 - CLEAR_GAIN) * baseline_error_rate:
            return []
        return [f"{warning}: {log_loss}, and {accuracy}."]

    def _with_plots(self, problem: Problem) -> Self:
        return replace(self, with_plots=True)

    def _findings(
        self, part: Part, importance: Importance, sums: ClassificationSums
    ) -> ClassificationFindings:
        return ClassificationFindings(
            part, importance, sums.confusion, sums.probability_counts, sums.worst_mistakes
        )

    def _explained_share(self, groups: Array, target: Array) -> float:
        classes = target.astype(int)
        counts = count_pairs(groups, classes, (groups.max() + 1, classes.max() + 1))
        mistakes = len(target) - counts.max(1).sum()
        baseline_mistakes = len(target) - counts.sum(0).max()
        return float(1 - mistakes / baseline_mistakes)


def _metrics(right: int, log_loss: float, rows: int) -> Metrics:
    return {"accuracy": float(right / rows), "log_loss": float(log_loss / rows)}


def _class_values(target: Feature, classes: Array, present: Array) -> pa.Array:
    """The classes with these indices, in the type that the target had in the input."""
    if target.holds == "numbers":
        are_whole = all(name.lstrip("-").isdigit() for name in target.categories)
        with suppress(OverflowError):  # longer numbers stay text
            values = np.array(target.categories).astype(np.int64 if are_whole else float)
            return arrays.from_numpy(values[classes], present)
    names = arrays.from_levels(classes, target.categories, present)
    if target.holds == "booleans":
        return names.cast(pa.string()).cast(pa.bool_())
    return names
