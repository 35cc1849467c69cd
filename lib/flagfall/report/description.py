"""What `describe` finds, and how it is shown."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from flagfall.errors import counted
from flagfall.formatting import number
from flagfall.report.html import notebook_html, render
from flagfall.report.inputs import input_title, kind_text
from flagfall.report.pictures import LabelledImage
from flagfall.report.tables import TextTable
from flagfall.schema.features import Feature
from flagfall.tasks.result import InputInfo

TOP_CATEGORIES = 3
MAX_CATEGORY_CHARACTERS = 24
APPROXIMATE_FOOTNOTE = "~ marks an approximate median, within about 0.1% of the rows."

ColumnValue = float | str  # a date is text


class ColumnHistogram(Struct, rename={"low": "from", "high": "to"}):
    """Counts in bins of equal width. The first and the last take in the values beyond them."""

    low: ColumnValue
    high: ColumnValue
    counts: list[float]


class ColumnStatistics(Struct, kw_only=True, omit_defaults=True):
    """Of a column of numbers, dates or images. Images have no histogram or median, and dates no `std`."""

    approximate: bool | None = None  # whether the median is
    histogram: ColumnHistogram | None = None
    mean: ColumnValue
    min: ColumnValue
    max: ColumnValue
    median: ColumnValue | None = None
    std: float | None = None

    def texts(self) -> dict[str, str]:
        """The figures that it has as text, by name, in the order in which they are shown."""
        values = {"mean": self.mean, "std": self.std, "min": self.min, "median": self.median, "max": self.max}
        texts = {name: _value_text(value) for name, value in values.items() if value is not None}
        if self.approximate:
            texts["median"] = f"~{texts['median']}"
        return texts


class UnreadableValues(Struct):
    """The values of a column that are not of its type."""

    rows: int
    examples: list[str]


@dataclass(frozen=True)
class ColumnDescription:
    """One column of the input."""

    feature: Feature  # its name and the kind that a job would take it for
    count: int  # rows with a value
    missing: int
    unreadable: UnreadableValues | None = None
    category_counts: list[int] = field(default_factory=list)  # for each of the feature's categories
    statistics: ColumnStatistics | None = None

    @property
    def shown_statistics(self) -> ColumnStatistics | None:
        """Its statistics, unless it is ignored: the mean of an identifier says nothing."""
        return None if self.feature.kind == "ignored" else self.statistics

    def as_json(self) -> dict[str, Any]:
        """All its figures in one flat dictionary, without those that it lacks."""
        figures = msgspec.to_builtins(self.feature)
        figures["count"] = self.count
        figures["missing"] = self.missing
        if self.unreadable:
            figures["unreadable"] = msgspec.to_builtins(self.unreadable)
        if self.feature.kind == "categorical":
            figures["counts"] = self.category_counts
        if self.statistics:
            figures.update(msgspec.to_builtins(self.statistics))
        return figures


@dataclass(repr=False)
class Description:
    """The result of `describe`. It can be indexed like the dictionary of `as_json`."""

    input_info: InputInfo
    rows: int
    described_columns: list[ColumnDescription]
    notes: list[str]
    examples: list[LabelledImage]  # a few of the images, if the input has any

    @cached_property
    def columns(self) -> list[dict[str, Any]]:
        """Each column's name, kind and figures, as plain data."""
        return [column.as_json() for column in self.described_columns]

    @property
    def input(self) -> dict[str, Any]:
        """The input's `name`, and whether it is `synthetic`."""
        return msgspec.to_builtins(self.input_info)

    def as_json(self) -> dict[str, Any]:
        """`rows`, `columns`, `input` and `notes` as plain data. `describe --json` prints this."""
        return {"rows": self.rows, "columns": self.columns, "input": self.input, "notes": self.notes}

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]

    @property
    def headline(self) -> str:
        """The input's name and size."""
        size = f"{counted(self.rows, 'row')}, {counted(len(self.described_columns), 'column')}"
        return f"{input_title(self.input_info)}: {size}"

    def tables(self) -> list[TextTable]:
        """A table for the continuous columns, one for the dates and one for the rest, if there are any."""
        numbers = []
        dates = []
        others = []
        for column in self.described_columns:
            statistics = column.shown_statistics
            if statistics is None or statistics.median is None:
                others.append(column)
            elif column.feature.kind == "date":
                dates.append((column, statistics))
            else:
                numbers.append((column, statistics))

        order_headers = {"min": "Min", "median": "Median", "max": "Max"}
        tables = [
            _statistics_table("Continuous", numbers, {"mean": "Mean", "std": "Std. dev.", **order_headers}),
            _statistics_table("Dates", dates, order_headers),
            _other_table(others),
        ]
        return [table for table in tables if table.rows]

    def page(self) -> str:
        """The HTML of a page with a histogram of each column."""
        title = input_title(self.input_info)
        return render("description.html", described=self, title=title, kind_text=kind_text, text=_value_text)

    def __repr__(self) -> str:
        return f"<Description of {self.headline}>"

    def _repr_html_(self) -> str:
        return notebook_html(self.headline, self.tables(), self.notes)


def _value_text(value: ColumnValue) -> str:
    return value if isinstance(value, str) else number(value, 5, trim=True)


def _statistics_table(
    title: str, columns: list[tuple[ColumnDescription, ColumnStatistics]], headers: dict[str, str]
) -> TextTable:
    """`headers` has the header of each figure to show, by the figure's name."""
    rows = []
    for column, statistics in columns:
        texts = statistics.texts()
        figures = [texts.get(name, "") for name in headers]  # dates that are hinted as numbers have no `std`
        rows.append([column.feature.name, number(column.count), number(column.missing), *figures])
    footnote = APPROXIMATE_FOOTNOTE if any(statistics.approximate for _, statistics in columns) else ""
    return TextTable(title, ["Column", "Count", "Missing", *headers.values()], rows, footnote=footnote)


def _other_table(columns: list[ColumnDescription]) -> TextTable:
    rows = [
        [
            column.feature.name,
            kind_text(column.feature),
            _commonest_categories(column),
            number(column.count),
            number(column.missing),
        ]
        for column in columns
    ]
    return TextTable(
        "Other columns", ["Column", "Kind", "Commonest", "Count", "Missing"], rows, text_columns=3
    )


def _commonest_categories(column: ColumnDescription) -> str:
    commonest = zip(column.feature.categories[:TOP_CATEGORIES], column.category_counts, strict=False)
    return ", ".join(
        f"{category[:MAX_CATEGORY_CHARACTERS]} ({count / column.count:.0%})" for category, count in commonest
    )
