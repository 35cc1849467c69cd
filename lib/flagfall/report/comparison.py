"""What is shown when runs are compared."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.report.html import notebook_html, render
from flagfall.report.maps import Maps
from flagfall.report.tables import MAX_ROWS, TextTable
from flagfall.report.views.view import RunView

# The indices along each axis of two runs' crossed counts.
DROPPED_INDEX = 0
NOISE_INDEX = 1
FIRST_CLUSTER_INDEX = 2


@dataclass
class RunComparison:
    """Runs side by side. A notebook shows its tables."""

    tables: list[TextTable]  # the runs' figures, and then a cross-table for each pair of clusterings
    maps: list[tuple[str, Maps]] = field(default_factory=list)  # each with its run's name
    notes: list[str] = field(default_factory=list)

    def page(self) -> str:
        """The HTML of a page with the maps and the tables."""
        return render("comparison.html", compared=self)

    def _repr_html_(self) -> str:
        return notebook_html("Runs compared", self.tables, self.notes)


def facts_table(names: list[str], views: list[RunView[Any]]) -> TextTable:
    """A table with a column for each of `views`, headed by its entry in `names`."""
    columns = [view.facts() for view in views]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]

    caveats = []
    for view, other in combinations(views, 2):
        caveat = view.caveat(other) if view.result.task == other.result.task else ""
        if caveat and caveat not in caveats:
            caveats.append(caveat)
    return TextTable("Runs", ["", *names], rows, footnote=" ".join(caveats))


def cross_table(name: str, other_name: str, counts: Array) -> TextTable:
    """Show how two clusterings divide the same rows.

    Args:
        name: The run whose clusters go down.
        other_name: The run whose clusters go across.
        counts: Source rows by their label in each run: dropped, noise, and then the clusters.

    Returns:
        The table, with the adjusted Rand index in its footnote.
    """
    down = _shown_indices(counts.sum(1))
    across = _shown_indices(counts.sum(0))
    rows = [[_label(row), *(f"{counts[row, column]:,}" for column in across)] for row in down]

    agreement = _adjusted_rand_index(counts[NOISE_INDEX:, NOISE_INDEX:])
    footnote = f"Adjusted Rand index {agreement:.3f} on rows that both kept; 1 is the same."
    if max(counts.shape) > FIRST_CLUSTER_INDEX + MAX_ROWS:
        footnote += f" The first {MAX_ROWS} clusters are shown."
    title = f"Clusters of {name} (down) and {other_name} (across)"
    return TextTable(title, ["", *map(_label, across)], rows, footnote=footnote)


def _shown_indices(totals: Array) -> list[int]:
    """The first clusters, and then noise and dropped rows if there are any."""
    clusters = range(FIRST_CLUSTER_INDEX, len(totals))[:MAX_ROWS]
    others = [index for index in (NOISE_INDEX, DROPPED_INDEX) if totals[index]]
    return [*clusters, *others]


def _label(index: int) -> str:
    if index == DROPPED_INDEX:
        return "dropped"
    if index == NOISE_INDEX:
        return "noise"
    return str(index - FIRST_CLUSTER_INDEX)


def _adjusted_rand_index(counts: Array) -> float:
    together_in_first = _pairs(counts.sum(1))
    together_in_second = _pairs(counts.sum(0))
    expected = together_in_first * together_in_second / max(_pairs(counts.sum()), 1)
    best_gain = (together_in_first + together_in_second) / 2 - expected
    return (_pairs(counts) - expected) / best_gain if best_gain else 1.0


def _pairs(sizes: Array) -> float:
    """How many pairs of rows share a group, for groups of these sizes."""
    return float(np.sum(sizes * (sizes - 1.0)) / 2)
