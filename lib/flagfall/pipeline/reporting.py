"""The report stage: gather what the page needs from the stored rows, and render it."""

import msgspec

from flagfall.dataset.stored import Dataset
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.report.config import ReportSettings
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
    """Return the HTML of a run's report."""
    from flagfall.report.page import run_page  # it loads Jinja

    return run_page(
        msgspec.json.decode(msgspec.json.encode(result)), dataset, settings, None, engine, listener
    )
