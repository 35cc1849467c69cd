"""What a task's view provides, and the parts that all tasks show alike."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, Self, TypeVar

from flagfall.formatting import number
from flagfall.models.kinds import KINDS
from flagfall.report.charts import Bar, BarChart
from flagfall.report.html import render
from flagfall.report.inputs import feature_table, input_title
from flagfall.report.tables import MAX_ROWS, TextTable, dropped_table
from flagfall.tasks.result import Result

MAX_FIGURE_CHARACTERS = 80

PageData = TypeVar("PageData")  # what was seen of the rows for the report, and is not in the result


class Headline(NamedTuple):
    """A large figure at the top of a report."""

    value: str
    label: str


class RunView(ABC, Generic[PageData]):
    """A run's result, as its task shows it. Each task has a subclass, which `selection.VIEWS` lists."""

    def __init__(self, result: Result) -> None:
        self.result = result

    # What each task provides

    @abstractmethod
    def _task_tables(self) -> list[TextTable]:
        """The task's part of `tables`."""

    @abstractmethod
    def _compared_figures(self) -> dict[str, str]:
        """The task's part of `facts`."""

    @abstractmethod
    def page(self, data: PageData) -> str:
        """The HTML of the run's report, which also shows the `data` that was gathered for it."""

    def caveat(self, other: Self) -> str:
        """Why the `facts` of this run and of `other`, a run of the same task, do not compare. Or empty text."""
        return ""

    def score_lines(self) -> list[str]:
        """What follows `first_line`: how good the model is, if one figure can say so."""
        return []

    def _shown_figures(self) -> set[str]:
        """The keys in `result.model` of the single values that the task's own tables show."""
        return set()

    def _default_title(self) -> str:
        """The report's title if the job has no description."""
        return self.result.job

    # What all tasks share

    def first_line(self) -> str:
        """One line that says what was fitted to what."""
        result = self.result
        kept = f"kept {result.rows.kept:,} of {result.rows.read:,} rows from {input_title(result.input)}"
        return f"{result.job}: {kept}; {result.kind} on {result.device}"

    def tables(self) -> list[TextTable]:
        """What the terminal shows when the run ends, and what a notebook shows of it."""
        rows = self.result.rows
        tables = []
        if rows.kept < rows.read:
            tables.append(dropped_table(rows.read, rows.dropped))
        tables += self._task_tables()
        if other_figures := self._other_figures():
            tables.append(other_figures)
        return tables

    def facts(self) -> dict[str, str]:
        """The run's column in `compare`, by the name of each row."""
        result = self.result
        return {
            "Job": result.job,
            "Input": input_title(result.input),
            "Model": result.kind,
            "Rows kept": number(result.rows.kept),
            "Features": number(sum(feature.kind != "ignored" for feature in result.features)),
            "Seconds": f"{sum(result.seconds.values()):,.2f}",
            **self._compared_figures(),
        }

    def _render(self, template: str, headlines: list[Headline], **values: Any) -> str:
        """Fill in a `template` that extends run.html."""
        result = self.result
        return render(
            template,
            result=result,
            title=result.description or self._default_title(),
            input_title=input_title(result.input),
            headlines=headlines,
            other_figures=self._other_figures(),
            dropped=dropped_table(result.rows.read, result.rows.dropped),
            features=feature_table(result.features),
            timings=self._timings(),
            **values,
        )

    def _timings(self) -> BarChart:
        bars = []
        for stage, seconds in self.result.seconds.items():
            name = f"{stage} (reused)" if stage in self.result.reused else stage
            bars.append(Bar(name, seconds, f"{seconds:,.2f} s"))
        return BarChart("Time by stage", bars)

    def _other_figures(self) -> TextTable | None:
        """The single values that a kind from another package reports, which no view knows of."""
        if self.result.kind in KINDS:
            return None
        shown = {"kind", *self._shown_figures()}
        rows = [
            [name, _figure_text(value)]
            for name, value in self.result.model.items()
            if name not in shown and isinstance(value, str | int | float)
        ]
        if not rows:
            return None
        footnote = f"result.json has all {len(rows):,}." if len(rows) > MAX_ROWS else ""
        return TextTable("The model's figures", ["Figure", "Value"], rows[:MAX_ROWS], footnote=footnote)


def _figure_text(value: str | float) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str):
        return number(value, 5, trim=True)
    if len(value) > MAX_FIGURE_CHARACTERS:
        return f"{value[:MAX_FIGURE_CHARACTERS]}..."
    return value
