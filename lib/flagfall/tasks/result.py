"""The results of a run and of `evaluate`, as types. `docs/runs.md` describes their JSON."""

from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import msgspec
from msgspec import Struct

from flagfall.errors import UserError, first_line
from flagfall.schema.features import Feature
from flagfall.store.run_folder import RESULT, read_result
from flagfall.tasks.scores import Intervals, Metrics, Scores

TaskName = Literal["clustering", "classification", "regression", "transform"]
Summary = TypeVar("Summary", bound=Struct)


class InputInfo(Struct):
    """What was read: its name for a reader, and whether any of it is generated data."""

    name: str
    synthetic: bool


class RowCounts(Struct, omit_defaults=True):
    """Where the input's rows went."""

    read: int
    kept: int
    dropped: dict[str, int]  # by the first rule that a row failed
    train: int | None = None  # only a supervised run splits its rows
    test: int | None = None


class RunMetrics(Struct, omit_defaults=True):
    """A supervised run's metrics. Those of other runs are empty."""

    train: Metrics
    test: Metrics  # empty if there are no test rows
    baseline: Metrics = {}  # on the same rows as `headline`
    intervals: Intervals = {}  # of the test metrics
    # These three are those of `Scores`. Format 1 has none of them.
    headline_metric: str = ""
    positive_class: str | None = None
    weighted: bool = False

    @property
    def headline(self) -> Metrics:
        """The test rows' metrics, or the training rows' if there are no test rows."""
        return self.test or self.train


class TrialResult(Struct, omit_defaults=True):
    """One point of a search. It has either a score or an error."""

    settings: dict[str, Any]
    seconds: float
    score: float | None = None  # the mean over the folds
    spread: float | msgspec.UnsetType | None = msgspec.UNSET  # their standard deviation; None for one fold
    error: str = ""


class SearchResult(Struct):
    """The leaderboard of `tune`."""

    metric: str
    folds: int
    trials: list[TrialResult]  # the best first, and those that failed last
    ordered: bool = False  # each fold was predicted from the rows before it
    device: str = ""


class Result(Struct, kw_only=True, omit_defaults=True):
    """A run's `result.json`."""

    format: int
    version: str
    fingerprint: str
    job: str
    description: str
    input: InputInfo
    device: str
    device_note: str = ""  # why "auto" left a GPU idle
    rows: RowCounts
    features: list[Feature]
    task: TaskName = "clustering"
    targets: list[Feature] = []
    model: dict[str, Any]  # `kind`, and whatever figures that kind reports. Read them with `summary`.
    metrics: RunMetrics
    notes: list[str]
    tune: SearchResult | None = None
    seconds: dict[str, float]  # by stage
    reused: list[str]  # the stages that an earlier run had already done

    @classmethod
    def read(cls, run_folder: Path) -> Self:
        """Read the result of the finished run in `run_folder`, or raise a `UserError`."""
        return cls.parse(read_result(run_folder), run_folder)

    @classmethod
    def parse(cls, content: dict[str, Any], run_folder: Path) -> Self:
        """The result in `content`, which was read from `run_folder`. Raises a `UserError` if it is damaged."""
        try:
            return msgspec.convert(content, cls)
        except msgspec.ValidationError as error:
            raise UserError(
                f"{run_folder / RESULT} is damaged: {first_line(error)}. Run the job again."
            ) from error

    @property
    def kind(self) -> str:
        """The kind of model, like "kmeans"."""
        return self.model["kind"]

    def summary(self, summary_type: type[Summary]) -> Summary:
        """The model's figures as `summary_type`, which is the class in `summaries` for this run's task."""
        try:
            return msgspec.convert(self.model, summary_type)
        except msgspec.ValidationError as error:
            raise UserError(
                f"The figures of the model kind {self.kind} cannot be shown: {first_line(error)}. "
                "Its `fit` must use that key as Flagfall's own kinds do, or use another key."
            ) from error


class Evaluation(Struct):
    """How a saved model did on new rows, beside its task's baseline on the same rows."""

    input: InputInfo
    rows: RowCounts
    metrics: Metrics
    baseline: Metrics
    notes: list[str]
    # The rest are those of `Scores`.
    intervals: Intervals = {}
    headline_metric: str = ""
    positive_class: str | None = None
    threshold: float | None = None
    weighted: bool = False

    @classmethod
    def of(cls, input: InputInfo, rows: RowCounts, scores: Scores, notes: list[str]) -> Self:
        """The evaluation of these `rows` of `input`, with their `scores` and `notes`."""
        return cls(input=input, rows=rows, notes=notes, **scores._asdict())

    @property
    def scores(self) -> Scores:
        """The metrics, with all that is known about them."""
        return Scores(*(getattr(self, name) for name in Scores._fields))
