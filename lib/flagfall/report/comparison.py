"""What is shown when runs are compared."""

from dataclasses import dataclass, field

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.report.maps import Maps
from flagfall.report.result_tables import MAX_ROWS
from flagfall.report.tables import Result, TextTable, input_name, number


@dataclass
class Comparison:
    tables: list[TextTable]
    maps: list[tuple[str, Maps]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _repr_html_(self) -> str:
        from flagfall.report.html import render

        return render("notebook.html", headline="Runs compared", contents=self.tables, notes=self.notes)


def metric_table(names: list[str], results: list[Result]) -> TextTable:
    facts = [_facts(result) for result in results]
    rows = [
        [key, *(each.get(key, "") for each in facts)]
        for key in dict.fromkeys(key for each in facts for key in each)
    ]
    columns = {tuple(result["model"]["columns"]) for result in results if "inertia" in result["model"]}
    return TextTable(
        "Runs", ["", *names], rows, 1, "Inertias over different columns do not compare." * (len(columns) > 1)
    )


def _facts(result: Result) -> dict[str, str]:
    model = result["model"]
    facts = {
        "Job": result["job"],
        "Input": input_name(result),
        "Model": model["kind"],
        "Rows kept": number(result["rows"]["kept"]),
        "Features": number(sum(feature["kind"] != "ignored" for feature in result["features"])),
        "Seconds": f"{sum(result['seconds'].values()):,.2f}",
    }
    if "sizes" in model:
        facts |= {
            "Clusters": number(len(model["sizes"])),
            "Inertia": number(model["inertia"], 6),
            "Largest cluster": f"{max(model['sizes']) / result['rows']['kept']:.1%}",
        }
    scores = (
        (f"{name} ({part})", value)
        for part, each in result["metrics"].items()
        for name, value in each.items()
    )
    return facts | {name: number(value) for name, value in scores}


def cross_table(name: str, other: str, counts: Array) -> TextTable:
    def shown(totals: Array) -> list[int]:
        return [*range(2, min(len(totals), MAX_ROWS + 2)), *(place for place in (1, 0) if totals[place])]

    def label(place: int) -> str:
        return ("dropped", "noise")[place] if place < 2 else str(place - 2)

    lines, columns = shown(counts.sum(1)), shown(counts.sum(0))
    rows = [[label(line), *(f"{counts[line, column]:,}" for column in columns)] for line in lines]
    footnote = (
        f"Adjusted Rand index {adjusted_rand(counts[1:, 1:]):.3f} on rows that both kept; 1 is the same."
    )
    footnote += f" The first {MAX_ROWS} clusters are shown." * (max(counts.shape) > MAX_ROWS + 2)
    return TextTable(
        f"Clusters of {name} (down) and {other} (across)", ["", *map(label, columns)], rows, 1, footnote
    )


def adjusted_rand(counts: Array) -> float:
    def pairs(sizes: Array) -> float:
        return float(np.sum(sizes * (sizes - 1.0)) / 2)

    left, right = pairs(counts.sum(1)), pairs(counts.sum(0))
    by_chance = left * right / max(pairs(counts.sum()), 1)
    most = (left + right) / 2 - by_chance
    return (pairs(counts) - by_chance) / most if most else 1.0
