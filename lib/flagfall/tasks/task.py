"""What a task provides: output columns, metrics, and the stage that follows a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.kernels.arrays import Array
from flagfall.models.contract import Model
from flagfall.schema.features import Schema
from flagfall.store.chunked import BlockArray
from flagfall.tasks.findings import Findings
from flagfall.tasks.result import RunMetrics, TaskName
from flagfall.tasks.scores import Scores

MAX_OUTPUT_VALUES = 4_000_000  # predicted at once: with many classes they take far more room than the rows
SCORING_NANOSECONDS = 20


class ScoreSums(Protocol):
    """Sums over some rows, from which a task computes its metrics."""

    @property
    def rows(self) -> int:
        """How many rows were summed."""

    def merge(self, other: Self) -> Self:
        """The sums over these rows and those of `other`."""


Sums = TypeVar("Sums", bound=ScoreSums)
Total = TypeVar("Total")


def merge_sums(parts: Iterable[Sums | None]) -> Sums | None:
    """Merge `parts` in order. None stands for the sums over no rows, both in them and in the result."""
    total = None
    for part in parts:
        if part is not None:
            total = part if total is None else total.merge(part)
    return total


def _merge_two(left: Sums, right: Sums) -> Sums:
    return left.merge(right)


@dataclass(frozen=True)
class Outcome:
    """What a task adds to the result of a run."""

    summary: dict[str, Any] = field(default_factory=dict)  # joins the kind's own figures
    metrics: RunMetrics = field(default_factory=lambda: RunMetrics(train={}, test={}))
    train_rows: int | None = None
    test_rows: int | None = None
    warnings: list[str] = field(default_factory=list)  # notes that go before all others
    notes: list[str] = field(default_factory=list)
    findings: Findings | None = None  # only for the report


@dataclass(frozen=True)
class Task(ABC, Generic[Sums]):
    """A fitted model, with all that depends on what it is for. It is sent to the workers."""

    name: ClassVar[TaskName]
    stage: ClassVar[str]  # the name under which `finish` is timed
    marks_are_outputs: ClassVar[bool] = False  # so the run's own rows need no predicting

    model: Model
    schema: Schema

    # Output columns

    @abstractmethod
    def no_outputs(self) -> Array:
        """What the model's `predict` would give for no rows."""

    @abstractmethod
    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        """Name the `outputs`, which have an entry for every row. Rows that are not `present` become null."""

    def output_columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        """Turn a model's outputs into the columns that users get.

        Args:
            outputs: What `predict` gave for the present rows.
            present: For each row of the result, whether it has an output.

        Returns:
            The columns by name. They are null in the rows that are not present.
        """
        if len(outputs) == len(present):
            return self._columns(outputs, present)
        padded = np.zeros((len(present), *outputs.shape[1:]), outputs.dtype)
        padded[present] = outputs
        return self._columns(padded, present)

    @property
    def output_names(self) -> list[str]:
        """The names of `output_columns`."""
        return list(self.output_columns(self.no_outputs(), np.empty(0, bool)))

    @property
    def rows_at_once(self) -> int:
        """How many rows to predict together, so that their outputs fit in a bounded amount of memory."""
        outputs_per_row = int(np.prod(self.no_outputs().shape[1:]))
        return max(MAX_OUTPUT_VALUES // outputs_per_row, 1)

    # Metrics

    @abstractmethod
    def sum_block(self, block: Block) -> Sums:
        """Predict the rows of `block`, and sum what the metrics need."""

    @abstractmethod
    def scores(self, sums: Sums) -> Scores:
        """The metrics of the rows that `sums` covers."""

    def sum_matrix(self, matrix: Matrix, detail: str = "") -> Sums:
        """One pass of `sum_block` over `matrix`, which must have rows. Its progress line shows `detail`."""
        return self._reduce(matrix, self.sum_block, _merge_two, detail)

    def _reduce(
        self,
        matrix: Matrix,
        function: Callable[[Block], Total],
        merge: Callable[[Total, Total], Total],
        detail: str,
    ) -> Total:
        """One pass of a `function` that predicts and scores the rows."""
        nanoseconds_per_row = self._scoring_nanoseconds() + self.model.nanoseconds_per_row()
        with self.model.running():
            return matrix.reduce("evaluate", function, merge, nanoseconds_per_row, detail, self._sums_bytes())

    def _scoring_nanoseconds(self) -> float:
        """The cost of summing a row, beside the model's own time."""
        return SCORING_NANOSECONDS

    def _sums_bytes(self) -> int:
        """The size of the sums, if it may be megabytes."""
        return 0

    def baseline_warnings(self, scores: Scores) -> list[str]:
        """The warning that `scores` show a model no better than its baseline, or an empty list."""
        return []

    # A run's own rows

    @abstractmethod
    def finish(self, problem: Problem, test: Subset, for_report: bool) -> Outcome:
        """Do the stage that follows the fit, and store the `marks`.

        Args:
            problem: What the model was fitted to.
            test: The rows that were held out of it.
            for_report: Whether to gather the findings that only the report shows.

        Returns:
            The task's part of the result.
        """

    def marks(self, dataset: Dataset) -> BlockArray | None:
        """The array of `dataset` that holds a small number for each row, such as its cluster, if any does."""
        return None

    def mark_columns(self, marks: Array) -> dict[str, pa.Array]:
        """The columns that `export` adds after the outputs, for rows with these `marks`."""
        return {}
