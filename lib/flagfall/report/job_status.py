"""The jobs on a cluster, as the dashboard's page and as the table of `status`."""

import time
from datetime import datetime
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import urlencode

from flagfall.engine.monitoring.job_status import JobStatus
from flagfall.errors import counted
from flagfall.formatting import number
from flagfall.report.charts import Chart, line_chart
from flagfall.report.html import render
from flagfall.report.tables import TextTable

ENDED_JOBS_SHOWN = 12  # the newest. All unfinished jobs are shown.
MAX_SECONDS_SHOWN = 120  # a longer time is given in minutes
MAX_MINUTES_SHOWN = 180  # and then in hours
MEASURE_NAMES = {"loss": "training loss"}  # to tell it from a score on the test rows


class _Figure(NamedTuple):
    """A large figure on a job's card."""

    value: str
    label: str


class _Card(NamedTuple):
    """A job as the page shows it."""

    job: JobStatus
    when: str
    figures: list[_Figure]
    share_done: str  # empty unless it is in a pass
    report_link: str
    curve: Chart | None


def status_page(jobs: list[JobStatus], report_page: str = "") -> str:
    """The HTML of the dashboard's page for `jobs`, newest first. `report_page` serves reports, if anything does."""
    shown = _recent(jobs)
    cards = [_card(job, report_page) for job in shown]
    return render("job_status.html", cards=cards, older=_older(jobs, shown))


def status_table(jobs: list[JobStatus], show_all: bool = False) -> TextTable:
    """A table of `jobs`, which are newest first. Older ones that have ended are left out, unless `show_all`."""
    shown = jobs if show_all else _recent(jobs)
    rows = []
    for job in shown:
        started = f"{datetime.fromtimestamp(job.started):%Y-%m-%d %H:%M}"
        input_name = PurePosixPath(job.input).name
        rows.append([job.id, job.owner, started, job.state, _progress_or_result(job), input_name, job.out])
    headers = ["ID", "Owner", "Started", "State", "Progress or result", "Input", "Run folder"]
    older = _older(jobs, shown)
    footnote = f"--all also lists {older}." if older else ""
    return TextTable("", headers, rows, text_columns=len(headers), footnote=footnote)


def _recent(jobs: list[JobStatus]) -> list[JobStatus]:
    """The unfinished jobs, and then those that ended last."""
    unfinished = [job for job in jobs if not job.has_ended]
    ended = [job for job in jobs if job.has_ended]
    last_to_end = sorted(ended, key=lambda job: job.updated, reverse=True)[:ENDED_JOBS_SHOWN]
    return unfinished + last_to_end


def _older(jobs: list[JobStatus], shown: list[JobStatus]) -> str:
    count = len(jobs) - len(shown)
    return counted(count, "older job") if count else ""


def _progress_or_result(job: JobStatus) -> str:
    if job.state == "finished":
        main_scores = _scores(job)[:1]
        return "".join(f"{score.label} {score.value}" for score in main_scores)
    if not job.stage:
        return ""
    if job.state != "running":
        return f"in {job.stage}"
    parts = [f"{job.stage} {_share_done(job)}"]
    if job.seconds_left is not None:
        parts += [f"{_rate(job)} {job.unit}/s", f"{_duration(job.seconds_left)} left in this pass"]
    return ", ".join(parts)


def _card(job: JobStatus, report_page: str) -> _Card:
    is_in_pass = job.state == "running" and job.stage
    figures = _progress_figures(job) if is_in_pass else _scores(job)
    if job.curve and job.measure not in job.result:
        _, last_value = job.curve[-1]
        figures.append(_Figure(number(last_value), f"last {MEASURE_NAMES.get(job.measure, job.measure)}"))
    has_link = report_page and job.report_sha256
    return _Card(
        job=job,
        when=_when(job),
        figures=figures,
        share_done=_share_done(job) if is_in_pass else "",
        report_link=f"{report_page}?{urlencode({'job': job.id})}" if has_link else "",
        curve=_curve_chart(job),
    )


def _when(job: JobStatus) -> str:
    started = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(job.started))
    if not job.has_ended:
        return started
    ending = f"{job.state} after {_duration(job.updated - job.started)}"
    if job.state != "finished" and job.stage:
        return f"{started}, {ending} in {job.stage}"
    return f"{started}, {ending}"


def _progress_figures(job: JobStatus) -> list[_Figure]:
    figures = [_Figure(job.stage, job.detail or "stage")]
    if job.seconds_left is not None:
        figures.append(_Figure(_rate(job), f"{job.unit}/s"))
        figures.append(_Figure(_duration(job.seconds_left), "left in this pass"))
    return figures


def _scores(job: JobStatus) -> list[_Figure]:
    return [_Figure(number(value), name.replace("_", " ")) for name, value in job.result.items()]


def _share_done(job: JobStatus) -> str:
    return f"{min(job.done / max(job.total, 1), 1):.0%}"


def _rate(job: JobStatus) -> str:
    return number(job.rate, digits=2)


def _duration(seconds: float) -> str:
    minutes = seconds / 60
    if seconds < MAX_SECONDS_SHOWN:
        return f"{seconds:,.0f} s"
    if minutes < MAX_MINUTES_SHOWN:
        return f"{minutes:,.0f} min"
    return f"{minutes / 60:,.1f} h"


def _curve_chart(job: JobStatus) -> Chart | None:
    if len(job.curve) < 2:
        return None
    steps, values = zip(*job.curve, strict=True)
    name = job.measure.title()
    return line_chart(name, job.curve_unit.title(), name, steps, {"": values})
