"""What `describe` shows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from flagfall.errors import counted
from flagfall.kernels.arrays import Array
from flagfall.report.tables import TextTable, input_name, kind_text, number

TOP_CATEGORIES = 3


class Example(NamedTuple):
    pixels: Array
    label: str


@dataclass(repr=False)
class Description:
    input: dict[str, Any]
    rows: int
    columns: list[dict[str, Any]]
    notes: list[str]
    examples: list[Example]

    def as_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "columns": self.columns, "input": self.input, "notes": self.notes}

    def __getitem__(self, key: str) -> Any:
        return self.as_json()[key]

    @property
    def headline(self) -> str:
        return f"{input_name(self.as_json())}: {counted(self.rows, 'row')}, {counted(len(self.columns), 'column')}"

    def tables(self) -> list[TextTable]:
        measured = [column for column in self.columns if "median" in column and column["kind"] != "ignored"]
        numbers = [
            [column["name"], *_counts(column), *(figure(column, key) for key in FIGURES)]
            for column in measured
            if column["kind"] != "date"
        ]
        dates = [
            [column["name"], *_counts(column), *(figure(column, key) for key in FIGURES[2:])]
            for column in measured
            if column["kind"] == "date"
        ]
        others = [
            [column["name"], kind_text(column), _top(column), *_counts(column)]
            for column in self.columns
            if column not in measured
        ]
        near = "~ marks an approximate median, within about 0.1% of the rows."
        return [
            table._replace(
                footnote=near * any(cell.startswith("~") for row in table.rows for cell in row[3:])
            )
            for table in (
                TextTable(
                    "Continuous",
                    ["Column", "Count", "Missing", "Mean", "Std. dev.", "Min", "Median", "Max"],
                    numbers,
                ),
                TextTable("Dates", ["Column", "Count", "Missing", "Min", "Median", "Max"], dates),
                TextTable("Other columns", ["Column", "Kind", "Commonest", "Count", "Missing"], others, 3),
            )
            if table.rows
        ]

    def __repr__(self) -> str:
        return f"<Description of {self.headline}>"

    def _repr_html_(self) -> str:
        from flagfall.report.html import render

        return render("notebook.html", headline=self.headline, contents=self.tables(), notes=self.notes)


FIGURES = ("mean", "std", "min", "median", "max")


def figure(column: dict[str, Any], key: str) -> str:
    value = column.get(key)
    return "~" * (key == "median" and column.get("approximate", False)) + (
        value if isinstance(value, str) else number(value, 5, trim=True)
    )


def _counts(column: dict[str, Any]) -> list[str]:
    return [number(column["count"]), number(column["missing"])]


def _top(column: dict[str, Any]) -> str:
    top = zip(column.get("categories", [])[:TOP_CATEGORIES], column.get("counts", []), strict=False)
    return ", ".join(f"{level[:24]} ({count / column['count']:.0%})" for level, count in top)
