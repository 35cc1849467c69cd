"""What classification and regression share: the evaluate stage, and the stored split."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored import Dataset
from flagfall.dataset.stored_blocks import SelectedRows
from flagfall.dataset.subsets import Subset
from flagfall.io import arrays
from flagfall.kernels.arrays import Array
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove
from flagfall.tasks.findings import Findings, Importance, Part
from flagfall.tasks.importance import permutation_importance
from flagfall.tasks.leakage import leakage_notes
from flagfall.tasks.result import RunMetrics
from flagfall.tasks.task import Outcome, Sums, Task

SPLIT_NAMES = ["train", "test"]  # by a row's mark
NO_ROW = -1  # the mark in the unused slots of a chunk
SPLIT_SECONDS_PER_ROW = 1e-8

# A model that takes longer than this for a row is scored on a sample of its training rows.
SLOW_NANOSECONDS = 200
MIN_TRAINING_ROWS = 5000
TRAINING_SECONDS = 0.1


@dataclass(frozen=True)
class SupervisedTask(Task[Sums]):
    """A task with a target. Its baseline knows only the target's values in the training rows."""

    stage = "evaluate"
    headline_metric: ClassVar[str]  # what `tune` ranks by unless it is told otherwise
    loss_metric: ClassVar[str]  # lower is better

    @abstractmethod
    def _with_plots(self, problem: Problem) -> Self:
        """This task, set to sum what the report draws as well as the metrics."""

    @abstractmethod
    def _findings(self, part: Part, importance: Importance, sums: Sums) -> Findings:
        """From the sums of a task `_with_plots`."""

    @abstractmethod
    def _explained_share(self, groups: Array, target: Array) -> float:
        """How much of the baseline's error goes away if each row's group is known."""

    def finish(self, problem: Problem, test: Subset, for_report: bool) -> Outcome:
        """See `Task.finish`. It stores the split, and scores the training and the test rows."""
        _store_split(problem, test)
        metrics = RunMetrics(train={}, test={})
        notes: list[str] = []

        # The baseline and the report are of the test rows, or of the training rows if there are none.
        part: Part = "test" if test.size else "train"
        matrix = problem.matrix_of(test if test.size else problem.rows)
        if test.size:
            train, notes = self._affordable_training_rows(problem)
            metrics.train = self.scores(self.sum_matrix(problem.matrix_of(train), "train rows")).metrics
        task = self._with_plots(problem) if for_report else self
        sums = task.sum_matrix(matrix, f"{part} rows")
        scores = task.scores(sums)
        metrics.baseline = scores.baseline
        if test.size:
            metrics.test = scores.metrics
        else:
            metrics.train = scores.metrics

        findings = None
        if for_report:
            importance = permutation_importance(problem, matrix, self._loss, self.model.nanoseconds_per_row())
            findings = task._findings(part, importance, sums)
        return Outcome(
            metrics=metrics,
            train_rows=problem.rows.size,
            test_rows=test.size,
            warnings=self.baseline_warnings(scores),
            notes=notes + leakage_notes(problem, self._explained_share),
            findings=findings,
        )

    def marks(self, dataset: Dataset) -> BlockArray:
        """Whether each row of `dataset` is a training or a test row."""
        return dataset.split

    def mark_columns(self, marks: Array) -> dict[str, pa.Array]:
        """The column `split`, which names the `marks`."""
        return {"split": arrays.from_levels(marks, SPLIT_NAMES)}

    def _loss(self, block: Block) -> float:
        return self.scores(self.sum_block(block)).metrics[self.loss_metric] or 0

    def _affordable_training_rows(self, problem: Problem) -> tuple[Subset, list[str]]:
        """Training metrics only show overfitting, which is not worth several times the test rows' cost."""
        rows = problem.rows
        nanoseconds_per_row = self.model.nanoseconds_per_row()
        affordable = max(MIN_TRAINING_ROWS, TRAINING_SECONDS * 1e9 / nanoseconds_per_row)
        if nanoseconds_per_row < SLOW_NANOSECONDS or rows.size < 2 * affordable:
            return rows, []
        _, sample = rows.hold_out(affordable / rows.size, problem.seed + 2, problem.matrix.engine.host)
        note = (
            f"The training metrics are of a random {sample.size:,} of the {rows.size:,} training rows, because "
            "this model is slow to predict. The test metrics are of every test row."
        )
        return sample, [note]


def count_pairs(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """A table of this `shape` that counts how often each pair of indices in `rows` and `columns` occurs."""
    height, width = shape
    return np.bincount(rows * width + columns, minlength=height * width).reshape(shape)


def _store_split(problem: Problem, test: Subset) -> None:
    dataset = test.dataset
    remove(dataset.split.path)
    dataset.split.declare(len(test.chunks), ["block", "slot"], fill=NO_ROW)
    write = partial(_write_split, dataset.arrays.features, dataset.split)
    engine = problem.matrix.engine.host
    seconds = dataset.size * SPLIT_SECONDS_PER_ROW
    engine.gather("evaluate", write, test.chunks, seconds, pinned=dataset.is_cached)
    chunked.write_group(dataset.path, dataset.manifest)


def _write_split(features: BlockArray, split: BlockArray, test: SelectedRows) -> None:
    marks = np.full(split.block_shape, NO_ROW, np.int8)
    marks[: test.stored] = SPLIT_NAMES.index("train")
    if test.size:
        marks[test.rows(features.read(test.chunk))] = SPLIT_NAMES.index("test")
    split.write(test.chunk, marks)
