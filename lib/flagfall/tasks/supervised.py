"""What classification and regression share: the evaluate stage, and the stored split."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.dataset.splits import group_notes
from flagfall.dataset.stored import Dataset
from flagfall.dataset.stored_blocks import SelectedRows
from flagfall.dataset.subsets import Subset
from flagfall.events import ignore
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove
from flagfall.tasks.dependence import partial_dependence
from flagfall.tasks.findings import Importance, LeadingColumns, Part, SupervisedFindings
from flagfall.tasks.importance import Loss, permutation_importance
from flagfall.tasks.leakage import leakage_notes
from flagfall.tasks.overlap import overlap_notes
from flagfall.tasks.probe import Probe, weights_or_ones
from flagfall.tasks.result import RunMetrics
from flagfall.tasks.segments import Segmenter
from flagfall.tasks.task import Outcome, Sums, Task

SPLIT_NAMES = ["train", "test"]  # by a row's mark
NO_ROW = -1  # the mark in the unused slots of a chunk
SPLIT_SECONDS_PER_ROW = 1e-8

# A model that takes longer than this for a row is scored on a sample of its training rows.
SLOW_NANOSECONDS = 200
MIN_TRAINING_ROWS = 5000
TRAINING_SECONDS = 0.1

# The report's samples get half of the time that predicting every row once would take, within these limits.
PROBING_SECONDS = (0.3, 2.0)
IMPORTANCE_SHARE = 2 / 3  # of that time. Partial dependence gets the rest.
MAX_PROBED_ROWS = 10_000
MIN_PROBED_ROWS = 500
MAX_PROBED_VALUES = 1 << 22
LEADING_COLUMNS = 6


@dataclass(frozen=True)
class SupervisedTask(Task[Sums]):
    """A task with a target. Its baseline knows only the target's values in the training rows."""

    stage = "evaluate"
    loss_metric: ClassVar[str]  # lower is better

    @property
    def headline_metric(self) -> str:
        """What the model is judged by, and what `tune` ranks by unless it is told otherwise."""
        return self.loss_metric

    @abstractmethod
    def _sum_predictions(self, block: Block, outputs: Array) -> Sums:
        """The sums over `block`, for which the model gave `outputs`."""

    @abstractmethod
    def _row_losses(self, block: Block, outputs: Array) -> Doubles:
        """The loss of each row of `block`, for which the model gave `outputs`."""

    def _error(self, mean_loss: float) -> float:
        """The `loss_metric` of rows whose `_row_losses` have this mean."""
        return float(mean_loss)

    @abstractmethod
    def _with_plots(self, problem: Problem) -> Self:
        """This task, set to sum what the report draws as well as the metrics."""

    @abstractmethod
    def _findings(self, part: Part, importance: Importance, sums: Sums) -> SupervisedFindings:
        """From the sums of a task `_with_plots`."""

    @abstractmethod
    def _explained_share(self, groups: Array, target: Array) -> float:
        """How much of the baseline's error goes away if each row's group is known."""

    def sum_block(self, block: Block) -> Sums:
        """See `Task.sum_block`."""
        sums, _ = self._sum_with_segments([], block)
        return sums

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
        findings = None
        if for_report:
            sums, findings = self._with_plots(problem)._inspect(problem, matrix, part)
        else:
            sums = self.sum_matrix(matrix, f"{part} rows")

        scores = self.scores(sums)
        metrics.baseline = scores.baseline
        metrics.headline_metric = scores.headline_metric
        metrics.positive_class = scores.positive_class
        metrics.weighted = scores.weighted
        if test.size:
            metrics.test = scores.metrics
            metrics.intervals = scores.intervals
        else:
            metrics.train = scores.metrics

        notes += group_notes(problem.data, test) + overlap_notes(problem, test)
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

    def _inspect(self, problem: Problem, matrix: Matrix, part: Part) -> tuple[Sums, SupervisedFindings]:
        """Score the rows of `matrix`, and gather what the report shows of them.

        Importance comes first, so that the one pass that scores the rows can also divide them into segments.
        """
        importance = Importance({}, 0)
        segmenters = []
        dependences = []
        if probe := self._probe(matrix, problem.seed):
            every_row_seconds = problem.rows.dataset.size * self.model.nanoseconds_per_row() / 1e9
            seconds = float(np.clip(every_row_seconds / 2, *PROBING_SECONDS))
            loss = Loss(self._row_losses, self._error)
            importance = permutation_importance(
                probe, self.schema, loss, IMPORTANCE_SHARE * seconds, problem.seed
            )
            leading = self._leading_features(importance)
            dependences = partial_dependence(probe, leading, (1 - IMPORTANCE_SHARE) * seconds)
            segmenters = [Segmenter.of(feature, slot, probe.sample) for feature, slot in leading]

        sum_block = partial(self._sum_with_segments, segmenters)
        sums, segment_sums = self._reduce(matrix, sum_block, _merge_with_segments, f"{part} rows")
        segments = {
            segmenter.feature: segmenter.segments(totals, self._error)
            for segmenter, totals in zip(segmenters, segment_sums, strict=True)
        }
        findings = self._findings(part, importance, sums)
        return sums, findings._replace(leading=LeadingColumns(segments, dependences))

    def _probe(self, matrix: Matrix, seed: int) -> Probe | None:
        """None for images, whose pixels are not worth altering one by one, and for rows that weigh nothing."""
        if self.schema.image_shape:
            return None
        size = int(np.clip(MAX_PROBED_VALUES // self.schema.stored_width, MIN_PROBED_ROWS, MAX_PROBED_ROWS))
        sample = sample_rows(replace(matrix, listener=ignore), size, seed)
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights_or_ones(sample) > 0))
        if not len(rows):
            return None
        return Probe(self.model, sample.take(rows), len(self.schema.classes or self.schema.targets))

    def _leading_features(self, importance: Importance) -> list[tuple[Feature, slice]]:
        """The features that matter most, with their stored columns. Hashes and text have no values to show."""
        inputs = list(self.schema.slots())[: len(self.schema.inputs)]
        shown = [
            (feature, slot)
            for feature, slot in inputs
            if feature.kind in ("continuous", "categorical", "date") and not feature.hashed
            if importance.rises.get(feature.name, 0) > 0
        ]
        shown.sort(key=lambda pair: -importance.rises[pair[0].name])
        return shown[:LEADING_COLUMNS]

    def _sum_with_segments(self, segmenters: list[Segmenter], block: Block) -> tuple[Sums, list[Doubles]]:
        """The sums over `block`, and those of each of the `segmenters`."""

        def sum_part(rows: Block) -> tuple[Sums, list[Doubles]]:
            outputs = self.model.predict(rows)
            sums = self._sum_predictions(rows, outputs)
            if not segmenters:
                return sums, []
            weights = rows.row_weights()
            losses = self._row_losses(rows, outputs)
            return sums, [segmenter.sums(rows, losses, weights) for segmenter in segmenters]

        return reduce(_merge_with_segments, map(sum_part, block.split(self.rows_at_once)))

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


def _merge_with_segments(
    left: tuple[Sums, list[Doubles]], right: tuple[Sums, list[Doubles]]
) -> tuple[Sums, list[Doubles]]:
    return left[0].merge(right[0]), list(map(np.add, left[1], right[1]))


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
