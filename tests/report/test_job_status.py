"""A job's status as a table and a page, at each time in its life."""

import json
from pathlib import Path

import pytest

import flagfall
from flagfall.engine.monitoring.job_status import JobStatus
from flagfall.errors import UserError
from flagfall.report.job_result import read_report, with_result
from flagfall.report.job_status import status_page, status_table
from tests.report.results import MARKUP, visible_text


def new_job(**fields):
    return JobStatus.new("taxi", "/data/trips.parquet", "runs/taxi").changed(**fields)


def test_queued_running_finished_and_failed_jobs_are_shown():
    queued = new_job(owner="analytics")
    in_pass = queued.changed(stage="fit", unit="rows", done=25, total=100, rate=1500.2, seconds_left=180.0)
    running = in_pass.changed(state="running", measure="inertia", curve=[(0.0, 9.0), (1.0, 4.0)])
    finished = running.changed(state="finished", result={"test log_loss": 0.25}, report_sha256="0")
    failed = running.changed(state="failed", error=MARKUP, id=MARKUP, owner=MARKUP, input=MARKUP, out=MARKUP)
    jobs = [queued, running, finished, failed]

    rows = status_table(jobs).rows
    assert (rows[0][1], rows[0][5:]) == ("analytics", ["trips.parquet", "runs/taxi"])
    assert [row[4] for row in rows] == [
        "",
        "fit 25%, 1,500 rows/s, 3 min left in this pass",
        "test log loss 0.2500",
        "in fit",
    ]
    page = status_page(jobs, "reports")
    assert MARKUP not in page
    assert all(words in visible_text(page) for words in ("queued", "1,500", "Inertia", "0.2500", MARKUP))
    assert f'href="reports?job={finished.id}"' in page
    assert "Open the report" not in status_page(jobs)


def test_a_running_job_is_shown_however_many_newer_ones_have_ended():
    ended = [new_job(state="finished", updated=30 - age) for age in range(15)]
    running = new_job(state="running")
    jobs = [*ended, running]
    assert [row[0] for row in status_table(jobs).rows] == [job.id for job in [running, *ended[:12]]]
    assert len(status_table(jobs, show_all=True).rows) == 16
    text = visible_text(status_page(jobs))
    assert running.id in text and "3 older jobs" in text


def test_a_finished_job_has_its_scores_its_whole_curve_and_only_its_own_report(trips):
    run = flagfall.fit(trips, target="fare_amount", features=["trip_distance"], model="xgboost", out="run")
    stored = json.loads(Path("run/result.json").read_text())
    job = with_result(new_job(out=str(run.path), measure="loss", curve=[(1.0, 99.0)]), run.path)
    assert job.result == {f"test {name}": value for name, value in stored["metrics"]["test"].items()}
    history = stored["model"]["history"]
    assert job.curve[-1] == (history["round"][-1], history["train loss"][-1])
    assert read_report(job) == run.report.read_bytes()

    report = Path("run/report.html")
    report.unlink()
    with pytest.raises(UserError, match="cannot read"):
        read_report(job)
    report.symlink_to("result.json")
    with pytest.raises(UserError, match="no longer the report"):
        read_report(job)
