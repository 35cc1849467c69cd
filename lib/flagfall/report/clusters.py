"""The parts of a clustering's report."""

from typing import Any, NamedTuple

import numpy as np

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.report.charts import INKS, Axis, Chart, line_chart
from flagfall.report.colours import GREY
from flagfall.report.config import ReportSettings
from flagfall.report.maps import draw_maps
from flagfall.report.result_tables import cluster_table, telling_columns
from flagfall.report.tables import Result


class Profile(NamedTuple):
    """A cluster, with a name, a value and a signed length from -1 to 1 for each telling column."""

    rows: str
    share: str
    bars: list[tuple[str, str, float]]


def cluster_sections(
    result: Result, dataset: Dataset, settings: ReportSettings, engine: Engine, listener: Listener
) -> dict[str, Any]:
    maps = draw_maps(result, dataset, settings, engine, listener)
    return {"maps": maps, "profiles": profiles(result), "plots": _charts(result["model"])}


def profiles(result: Result) -> list[Profile]:
    model, table = result["model"], cluster_table(result)
    centers = np.array(model["scaled_centers"])[:, telling_columns(result)]
    gaps = centers - np.average(centers, axis=0, weights=model["sizes"])
    lengths = gaps / np.maximum(np.abs(gaps).max(0), 1e-12)
    return [
        Profile(row[1], row[2], list(zip(table.headers[3:], row[3:], length.tolist(), strict=True)))
        for row, length in zip(table.rows, lengths, strict=False)
    ]


def _charts(model: dict[str, Any]) -> list[Chart]:
    charts = []
    if "history" in model:
        inertias = [*model["history"], model["inertia"]]
        caption = "The sum of squared distances, in scaled units, from the starting centres on."
        charts.append(
            line_chart(
                "Convergence",
                "Lloyd steps on all rows",
                "Inertia",
                range(len(inertias)),
                {"": inertias},
                caption,
            )
        )
    if candidates := model.get("candidates"):
        ks = [each["k"] for each in candidates]
        for title, score in (("Elbow", "inertia"), ("Silhouette", "silhouette")):
            chart = line_chart(title, "k", score.title(), ks, {"": [each[score] for each in candidates]})
            chart.draw(
                [model["k"]] * 2, [chart.y.low, chart.y.high], GREY, "guide", f"chosen: k = {model['k']}"
            )
            charts.insert(-1, chart)
    if tree := model.get("dendrogram"):
        charts.append(_dendrogram(tree, model["k"]))
    return charts


def _dendrogram(tree: dict[str, Any], k: int) -> Chart:
    across = Axis("The last merges, each of two groups of rows", 0, np.max(tree["across"]) + 5, [])
    chart = Chart("Dendrogram", across, Axis.over("Distance", [0, np.max(tree["heights"])]))
    for xs, heights in zip(tree["across"], tree["heights"], strict=True):
        chart.draw(xs, heights, INKS[0])
    chart.draw([across.low, across.high], [tree["cut"]] * 2, INKS[1], "guide", f"cut into {k} clusters")
    return chart
