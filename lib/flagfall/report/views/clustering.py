"""What is shown of a clustering."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from flagfall.errors import counted
from flagfall.formatting import number
from flagfall.report.charts import Axis, Bar, Chart, line_chart
from flagfall.report.colours import LINE_COLOURS
from flagfall.report.inputs import quantity
from flagfall.report.map_data import MapData
from flagfall.report.maps import draw_maps
from flagfall.report.tables import MAX_COLUMNS, MAX_ROWS, TextTable
from flagfall.report.views.view import Headline, RunView
from flagfall.tasks.result import Result
from flagfall.tasks.summaries import Candidate, ClusterSummary, Dendrogram

LEAF_MARGIN = 5  # SciPy puts a dendrogram's leaves at 5, 15, 25, ...


class ClusterProfile(NamedTuple):
    """One cluster's size, and its centre in the columns on which the clusters differ most."""

    rows: str
    share: str
    bars: list[Bar]  # each from the mean of all rows to the centre

    @property
    def beside_map(self) -> str:
        """The centre in words, without the position that the map already shows."""
        bars = (bar for bar in self.bars if "itude" not in bar.name.lower())  # longitude and latitude
        return " · ".join(f"{bar.name} {bar.text}" for bar in bars)


class ClusteringView(RunView[MapData | None]):
    """The clusters' sizes and centres, and their maps if the rows have a position."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.summary = result.summary(ClusterSummary)

    def page(self, data: MapData | None) -> str:
        """See `RunView.page`."""
        summary = self.summary
        return self._render(
            "clustering.html",
            [Headline(number(summary.count), "clusters"), Headline(number(summary.inertia, 6), "inertia")],
            maps=draw_maps(data, summary) if data else None,
            profiles=self._profiles,
            footnote=self._footnote(),
            fit_charts=self._fit_charts(),
        )

    def caveat(self, other: Self) -> str:
        """See `RunView.caveat`."""
        if self.summary.columns != other.summary.columns:
            return "Inertias over different columns do not compare."
        return ""

    def _task_tables(self) -> list[TextTable]:
        if self.summary.candidates:
            return [_candidate_table(self.summary.candidates), self._cluster_table()]
        return [self._cluster_table()]

    def _compared_figures(self) -> dict[str, str]:
        return {
            "Clusters": number(self.summary.count),
            "Inertia": number(self.summary.inertia, 6),
            "Largest cluster": self._share(max(self.summary.sizes)),
        }

    def _shown_figures(self) -> set[str]:
        return {"inertia", "iterations", "noise"}

    def _share(self, rows: int) -> str:
        return f"{rows / self.result.rows.kept:.1%}"

    @cached_property
    def _shown_columns(self) -> list[int]:
        """The indices of the columns on which the centres differ most, in the columns' own order."""
        columns = zip(*self.summary.scaled_centers, strict=True)
        spreads = [_weighted_sum_of_squares(values, self.summary.sizes) for values in columns]
        widest_first = sorted(range(len(spreads)), key=lambda column: -spreads[column])
        return sorted(widest_first[:MAX_COLUMNS])

    @cached_property
    def _profiles(self) -> list[ClusterProfile]:
        summary = self.summary
        names = [summary.columns[column] for column in self._shown_columns]
        units = {feature.name: feature.unit for feature in self.result.features}

        scaled = np.array(summary.scaled_centers)[:, self._shown_columns]
        gaps = scaled - np.average(scaled, axis=0, weights=summary.sizes)
        lengths = gaps / np.maximum(np.abs(gaps).max(0), 1e-12)

        profiles = []
        for cluster, size in enumerate(summary.sizes[:MAX_ROWS]):
            center = [summary.centers[cluster][column] for column in self._shown_columns]
            bars = [
                # An indicator or a date's part is not a feature, and has no unit.
                Bar(name, length, quantity(value, name, units.get(name, "")))
                for name, length, value in zip(names, lengths[cluster].tolist(), center, strict=True)
            ]
            profiles.append(ClusterProfile(f"{size:,}", self._share(size), bars))
        return profiles

    def _cluster_table(self) -> TextTable:
        names = [self.summary.columns[column] for column in self._shown_columns]
        rows = [
            [str(cluster), profile.rows, profile.share, *(bar.text for bar in profile.bars)]
            for cluster, profile in enumerate(self._profiles)
        ]
        return TextTable("Clusters", ["Cluster", "Rows", "Share", *names], rows, footnote=self._footnote())

    def _footnote(self) -> str:
        summary = self.summary
        text = f"Inertia {number(summary.inertia, 6)}"
        if summary.iterations is not None:
            text += f" after {counted(summary.iterations, 'step')} on all rows"
        text += "."
        if summary.noise:
            noise = f"{counted(summary.noise, 'row')} ({self._share(summary.noise)})"
            text += f" {noise} lie in no cluster, and have the label -1."
        if summary.count > MAX_ROWS or len(summary.columns) > MAX_COLUMNS:
            text += f" result.json has all {summary.count:,} clusters and {len(summary.columns):,} columns."
        return text

    def _fit_charts(self) -> list[Chart]:
        summary = self.summary
        charts = []
        if summary.candidates:
            charts += _candidate_charts(summary.candidates, chosen=summary.count)
        if summary.history is not None:
            charts.append(_convergence_chart([*summary.history, summary.inertia]))
        if summary.dendrogram:
            charts.append(_dendrogram_chart(summary.dendrogram, summary.count))
        return charts


def _weighted_sum_of_squares(values: tuple[float, ...], weights: list[int]) -> float:
    pairs = list(zip(weights, values, strict=True))
    mean = sum(weight * value for weight, value in pairs) / sum(weights)
    return sum(weight * (value - mean) ** 2 for weight, value in pairs)


def _candidate_table(candidates: list[Candidate]) -> TextTable:
    rows = [
        [str(candidate.k), number(candidate.inertia, 6), f"{candidate.silhouette:.3f}"]
        for candidate in candidates
    ]
    return TextTable("Choosing k", ["k", "Inertia", "Silhouette"], rows)


def _candidate_charts(candidates: list[Candidate], chosen: int) -> list[Chart]:
    ks = [candidate.k for candidate in candidates]
    inertias = [candidate.inertia for candidate in candidates]
    silhouettes = [candidate.silhouette for candidate in candidates]
    charts = [
        line_chart("Elbow", "k", "Inertia", ks, {"": inertias}),
        line_chart("Silhouette", "k", "Silhouette", ks, {"": silhouettes}),
    ]
    for chart in charts:
        chart.mark_x(chosen, f"chosen: k = {chosen}")
    return charts


def _convergence_chart(inertias: list[float]) -> Chart:
    steps = range(len(inertias))
    caption = "The sum of squared distances, in scaled units, from the starting centres on."
    return line_chart("Convergence", "Lloyd steps on all rows", "Inertia", steps, {"": inertias}, caption)


def _dendrogram_chart(tree: Dendrogram, clusters: int) -> Chart:
    x_axis = Axis("The last merges, each of two groups of rows", 0, np.max(tree.across) + LEAF_MARGIN, [])
    y_axis = Axis.over("Distance", [0, np.max(tree.heights)])
    chart = Chart("Dendrogram", x_axis, y_axis)
    for xs, heights in zip(tree.across, tree.heights, strict=True):
        chart.draw(xs, heights, LINE_COLOURS[0])
    name = f"cut into {clusters} clusters"
    chart.draw([x_axis.low, x_axis.high], [tree.cut, tree.cut], LINE_COLOURS[1], "guide", name)
    return chart
