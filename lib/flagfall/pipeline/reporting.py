"""The report stage: gather what the page needs from the stored rows, and render it."""

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.pipeline.map_passes import count_for_maps
from flagfall.report.config import ReportSettings
from flagfall.report.views.clustering import ClusteringView
from flagfall.report.views.selection import view_for
from flagfall.tasks.findings import Findings
from flagfall.tasks.result import Result


def run_report(
    result: Result,
    findings: Findings | None,
    dataset: Dataset,
    settings: ReportSettings,
    engine: Engine,
    listener: Listener,
) -> str:
    """Make a run's report.

    Args:
        result: The run's result.
        findings: What its task gathered for the report. A clustering has none, and is mapped instead.
        dataset: Its stored rows.
        settings: The job's `[report]` table.
        engine: Where the maps' passes run.
        listener: Called with each progress event.

    Returns:
        The HTML of a page that needs no other file.
    """
    view = view_for(result)
    if isinstance(view, ClusteringView):
        return view.page(count_for_maps(dataset, view.summary.count, settings, engine, listener))
    return view.page(findings)
