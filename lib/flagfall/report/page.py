"""A run's report: one HTML file that needs no other."""

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.report.charts import Bars
from flagfall.report.clusters import cluster_sections
from flagfall.report.config import ReportSettings
from flagfall.report.html import render
from flagfall.report.supervised import supervised_sections
from flagfall.report.tables import Result


def run_page(
    result: Result,
    dataset: Dataset,
    settings: ReportSettings,
    findings: None,
    engine: Engine,
    listener: Listener,
) -> str:
    bars = [
        (stage + " (reused)" * (stage in result["reused"]), seconds, f"{seconds:,.2f} s")
        for stage, seconds in result["seconds"].items()
    ]
    common = {"result": result, "timings": Bars("Time by stage", bars)}
    if findings:
        return render("supervised.html", **common, **supervised_sections(result, findings))
    return render("clusters.html", **common, **cluster_sections(result, dataset, settings, engine, listener))
