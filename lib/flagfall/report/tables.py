"""A result as tables of text, which the terminal, the report and a notebook all show."""

from math import floor, isfinite, log10
from pathlib import PurePosixPath
from typing import Any, NamedTuple

Result = dict[str, Any]
MOST_ROWS, MOST_COLUMNS = 24, 7


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers
    footnote: str = ""


def number(value: float | None, digits: int = 4) -> str:
    """With at least `digits` significant ones, and an exponent only when it is very large or small."""
    if value is None or not isfinite(value):
        return ""
    if value == 0 or 1e-4 <= abs(value) < 1e15:
        return f"{value:,.{0 if value == int(value) else max(digits - 1 - floor(log10(abs(value))), 0)}f}"
    return f"{value:.{digits - 1}e}"


def quantity(value: float, name: str, unit: str) -> str:
    if unit == "dollars":
        return f"{'-' if round(value, 2) < 0 else ''}${abs(value):,.2f}"
    if unit:
        return f"{value:,.2f} {'mi' if unit == 'miles' else 'min' if unit == 'minutes' else unit}"
    return f"{value:.4f}" if name.lower().endswith(("longitude", "latitude")) else number(value)


def input_name(result: Result) -> str:
    name = PurePosixPath(result["input"]["name"]).name
    return f"{name} (synthetic data)" if result["input"]["synthetic"] else name


def headline(result: Result) -> str:
    rows = result["rows"]
    kept = f"kept {rows['kept']:,} of {rows['read']:,} rows from {input_name(result)}"
    return f"{result['job']}: {kept}; {result['model']['kind']} on {result['device']}"


def result_tables(result: Result) -> list[Table]:
    """What is shown when a run ends."""
    dropped = [dropped_table(result)] if result["rows"]["kept"] < result["rows"]["read"] else []
    choices = [candidate_table(result["model"]["candidates"])] if "candidates" in result["model"] else []
    return [*dropped, *choices, cluster_table(result)]


def candidate_table(candidates: list[dict[str, float]]) -> Table:
    rows = [[str(each["k"]), number(each["inertia"], 6), f"{each['silhouette']:.3f}"] for each in candidates]
    return Table("Choosing k", ["k", "Inertia", "Silhouette"], rows)


def dropped_table(result: Result) -> Table:
    read = result["rows"]["read"]
    rows = [
        [reason, f"{count:,}", f"{count / read:.2%}"] for reason, count in result["rows"]["dropped"].items()
    ]
    return Table("Rows dropped", ["First rule failed", "Rows", "Share"], rows)


def telling_columns(result: Result) -> list[int]:
    """The model's columns, or those on which its clusters differ most."""
    model = result["model"]
    spreads = []
    for column in zip(*model["scaled_centers"], strict=True):
        mean = sum(size * value for size, value in zip(model["sizes"], column, strict=True)) / sum(
            model["sizes"]
        )
        spreads.append(
            sum(size * (value - mean) ** 2 for size, value in zip(model["sizes"], column, strict=True))
        )
    return sorted(sorted(range(len(spreads)), key=lambda column: -spreads[column])[:MOST_COLUMNS])


def cluster_table(result: Result) -> Table:
    model, kept, shown = result["model"], result["rows"]["kept"], telling_columns(result)
    units = {feature["name"]: feature.get("unit", "") for feature in result["features"]}
    names = model["columns"]
    rows = [
        [
            str(cluster),
            f"{size:,}",
            f"{size / kept:.1%}",
            *(quantity(center[column], names[column], units.get(names[column], "")) for column in shown),
        ]
        for cluster, (size, center) in enumerate(
            zip(model["sizes"][:MOST_ROWS], model["centers"], strict=False)
        )
    ]
    footnote = f"Inertia {number(model['inertia'], 6)}"
    footnote += (
        f" after {counted(model['iterations'], 'step')} on all rows." if "iterations" in model else "."
    )
    if noise := model.get("noise"):
        footnote += f" {counted(noise, 'row')} ({noise / kept:.1%}) lie in no cluster, and have the label -1."
    if len(rows) < len(model["sizes"]) or len(shown) < len(names):
        footnote += f" result.json has all {len(model['sizes']):,} clusters and {len(names):,} columns."
    return Table(
        "Clusters", ["Cluster", "Rows", "Share", *(names[column] for column in shown)], rows, 1, footnote
    )


def feature_table(features: list[dict[str, Any]]) -> Table:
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
    return Table("Columns", ["Column", "Kind", "Mean", "Std. deviation", "Missing"], rows, 2, footnote)


def kind_text(feature: dict[str, Any]) -> str:
    if feature["kind"] == "ignored":
        return f"ignored: {feature['reason']}"
    if feature.get("shape"):
        return f"image, {' × '.join(map(str, feature['shape']))}"
    return f"categorical, {len(feature['categories']):,}" if feature.get("categories") else feature["kind"]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
