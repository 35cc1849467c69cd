"""A job's posted state, at each time in its life."""

from flagfall.engine.monitoring.job_status import new_state
from flagfall.report.job_status import PostedJob, status_page, status_table
from tests.report.results import MARKUP, visible_text


def test_queued_running_and_failed_jobs_are_shown():
    queued = new_state("taxi-1", "taxi", "runs/taxi")
    progress = {
        "stage": "fit",
        "unit": "rows",
        "done": 25,
        "total": 100,
        "rate": 1500.2,
        "seconds_left": 180.0,
    }
    running = (
        queued | progress | {"state": "running", "measure": "inertia", "curve": [(0.0, 9.0), (1.0, 4.0)]}
    )
    failed = running | {"state": "failed", "error": MARKUP}
    states = [queued, running, failed]

    table = status_table([PostedJob.of(state) for state in states])
    assert [row[4:] for row in table.rows] == [
        ["", "", "", ""],
        ["fit", "25%", "1,500 rows/s", "3 min"],
        ["fit", "", "", ""],
    ]
    page = status_page(states)
    assert MARKUP not in page
    assert all(words in visible_text(page) for words in ("queued", "1,500 rows/s", "Inertia", MARKUP))
