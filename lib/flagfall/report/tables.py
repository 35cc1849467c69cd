"""Tables of text, which the terminal, the report and a notebook all show, and how values are written."""

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from flagfall.errors import some_of
from flagfall.formatting import number
from flagfall.tasks.baseline import split_notes as split_notes

Result = dict[str, Any]


class TextTable(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers
    footnote: str = ""


def quantity(value: float, name: str, unit: str) -> str:
    if unit == "dollars":
        return f"{'-' if round(value, 2) < 0 else ''}${abs(value):,.2f}"
    if unit:
        return f"{value:,.2f} {'mi' if unit == 'miles' else 'min' if unit == 'minutes' else unit}"
    return f"{value:.4f}" if name.lower().endswith(("longitude", "latitude")) else number(value)


def input_name(result: Result) -> str:
    name = PurePosixPath(result["input"]["name"]).name
    return f"{name} (synthetic data)" if result["input"]["synthetic"] else name


def feature_table(features: list[dict[str, Any]]) -> TextTable:
    rows = [
        [
            feature["name"],
            kind_text(feature),
            number(feature.get("mean"), 5),
            number(feature.get("std"), 5),
            number(feature.get("missing")),
        ]
        for feature in features[:200]
    ]
    footnote = f"result.json has all {len(features):,}." if len(rows) < len(features) else ""
    return TextTable("Columns", ["Column", "Kind", "Mean", "Std. deviation", "Missing"], rows, 2, footnote)


def kind_text(feature: dict[str, Any]) -> str:
    if feature["kind"] == "ignored":
        return f"ignored: {feature['reason']}"
    if feature.get("shape"):
        return f"image, {' × '.join(map(str, feature['shape']))}"
    return f"categorical, {len(feature['categories']):,}" if feature.get("categories") else feature["kind"]


def ignored_columns(features: list[dict[str, Any]]) -> list[str]:
    """A line for each reason why columns were ignored."""
    by_reason: dict[str, list[str]] = {}
    for feature in features:
        if feature["kind"] == "ignored":
            by_reason.setdefault(feature["reason"], []).append(feature["name"])
    return [f"Ignored ({reason}): {some_of(names)}" for reason, names in by_reason.items()]
