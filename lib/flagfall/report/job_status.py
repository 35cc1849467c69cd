"""The jobs on a cluster, as the dashboard's page and as the table of `status`."""

from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec

from flagfall.formatting import number
from flagfall.report.charts import Chart, line_chart
from flagfall.report.html import render
from flagfall.report.tables import TextTable

JOBS_ON_PAGE = 12
MAX_SECONDS_SHOWN = 120  # a longer time is given in minutes


class PostedJob(msgspec.Struct):
    """The state that a job's driver posted to the scheduler. Until its first pass, the defaults stand."""

    id: str
    out: str  # the run folder
    state: str  # "queued", "running", or how it ended
    started: float  # in seconds since 1970
    error: str = ""
    stage: str = ""
    detail: str = ""
    unit: str = ""  # of `done`, `total` and `rate`
    done: int = 0  # in the present pass
    total: int = 0
    rate: float = 0  # a second
    seconds_left: float | None = None
    measure: str = ""  # what the fit reports, like "inertia"
    curve: list[tuple[float, float]] = []  # a step, and the measure after it

    @classmethod
    def of(cls, state: dict[str, Any]) -> Self:
        """The job with this `state`, which is an entry of what `flagfall.status` returns."""
        return msgspec.convert(state, cls)


class _ProgressText(NamedTuple):
    """How far a job has come. Only a running job has more than a stage."""

    stage: str
    done: str = ""
    speed: str = ""
    left: str = ""


def status_page(states: list[dict[str, Any]]) -> str:
    """The HTML of the dashboard's page, for the posted `states` of the jobs, newest first."""
    jobs = [PostedJob.of(state) for state in states[:JOBS_ON_PAGE]]
    return render("job_status.html", jobs=[(job, _progress(job), _curve_chart(job)) for job in jobs])


def status_table(jobs: list[PostedJob]) -> TextTable:
    """A table with a row for each of `jobs`."""
    rows = []
    for job in jobs:
        started = f"{datetime.fromtimestamp(job.started):%Y-%m-%d %H:%M}"
        rows.append([job.id, started, job.state, job.out, *_progress(job)])
    headers = ["ID", "Started", "State", "Run folder", "Stage", "Done", "Speed", "Left in this pass"]
    return TextTable("", headers, rows, text_columns=5)


def _progress(job: PostedJob) -> _ProgressText:
    if job.state == "finished":
        return _ProgressText(stage="")
    if job.state != "running" or not job.stage:
        return _ProgressText(job.stage)
    share_done = min(job.done / max(job.total, 1), 1)
    speed = f"{number(round(job.rate))} {job.unit}/s"
    return _ProgressText(job.stage, f"{share_done:.0%}", speed, _duration(job.seconds_left))


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < MAX_SECONDS_SHOWN:
        return f"{seconds:,.0f} s"
    return f"{seconds / 60:,.0f} min"


def _curve_chart(job: PostedJob) -> Chart | None:
    if not job.curve:
        return None
    steps, values = zip(*job.curve, strict=True)
    name = job.measure.title()
    return line_chart(name, "Step", name, steps, {"": values})
