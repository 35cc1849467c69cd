"""A driver's side of monitoring: turn its job's events into a status and a log, and keep them posted."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf, isfinite
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from flagfall import events
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_status import MAX_CURVE_POINTS, JobStatus, LogLine, StageStatus
from flagfall.engine.monitoring.progress_log import ProgressLog
from flagfall.errors import UserError, why_it_failed

if TYPE_CHECKING:
    from distributed import Client

POST_SECONDS = 0.4
SAVE_SECONDS = 5
LAST_POST_SECONDS = 2  # how long an ending job waits for a post that is under way
TOKEN_IN_ADDRESS = re.compile(r"[?&]token=\w+")


class _JobCancelled(UserError):
    """`flagfall cancel` stopped the job."""


class JobMonitor:
    """Follows the events of `job`, and passes them on to `listener`. `log` holds what it has logged before.

    Attributes:
        job: The job's status, without the progress of its present stage. Its runner adds the result.
    """

    def __init__(
        self, job: JobStatus, listener: events.Listener = events.ignore, log: list[LogLine] | None = None
    ) -> None:
        self.job = job.changed(state="running", error="")
        self._listener = listener
        self._log = list(log or [])
        self._progress = ProgressLog(self.write)
        self._cancelled = Event()
        self._lines_posted = 0

    def listen(self, event: events.Event) -> None:
        """The listener for the job to use. It raises a `UserError` once the job has been cancelled."""
        self._stop_if_cancelled()
        begins_stage = self._progress.begins_stage(event)
        self._progress(event)
        if begins_stage:
            self.write(f"{self._progress.stages[-1].name:<9}started")
        if isinstance(event, events.Measured) and isfinite(event.value):
            self._extend_curve(event)
        self._listener(event)

    def write(self, text: str) -> None:
        """Add a line to the job's log. The dashboard's token is left out, because the log is kept in files."""
        self._log.append(LogLine.now(TOKEN_IN_ADDRESS.sub("", text)))

    @contextmanager
    def posting(self, client: "Client", history: History | None) -> Iterator[None]:
        """Keep the job posted on the scheduler of `client` and saved in any `history`, up to how it ended."""
        cluster = ClusterJobs(client)
        self._look_for_cancel(cluster)
        ended = Event()
        thread = Thread(target=self._post_until, args=(ended, cluster, history), daemon=True)
        thread.start()
        try:
            self._stop_if_cancelled()
            yield
            self.job = self.job.ended_now("finished")
        except (_JobCancelled, KeyboardInterrupt):
            self.job = self.job.ended_now("cancelled")
            raise
        except BaseException as error:
            if client.status == "running":
                self.job = self.job.ended_now("failed", why_it_failed(error))
            else:
                self.job = self.job.lost("Its cluster has gone.")
            raise
        finally:
            ended.set()
            thread.join(LAST_POST_SECONDS)
            self._progress.log_stage()
            last = self._snapshot()
            if history:
                history.save(last, list(self._log))
            if client.status == "running":
                self._post(cluster, last)

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise _JobCancelled(f"Job {self.job.id} was cancelled. The same job and --out resume it.")

    def _extend_curve(self, measured: events.Measured) -> None:
        # A fit that restarts, or resumes from a checkpoint, repeats steps.
        curve = [(step, value) for step, value in self.job.curve if step < measured.step]
        if len(curve) >= MAX_CURVE_POINTS:
            curve = curve[::2]
        curve.append((float(measured.step), float(measured.value)))
        self.job = self.job.changed(measure=measured.name, curve=curve)

    def _post_until(self, ended: Event, cluster: ClusterJobs, history: History | None) -> None:
        last_saved = -inf
        while not ended.is_set():
            job = self._snapshot()
            if job.has_ended:  # its log may lack the last lines
                return
            if history and time.monotonic() > last_saved + SAVE_SECONDS:
                history.save(job, list(self._log))
                last_saved = time.monotonic()
            self._post(cluster, job)
            self._look_for_cancel(cluster)
            ended.wait(POST_SECONDS)

    def _snapshot(self) -> JobStatus:
        stages = list(self._progress.stages)
        progress = _progress_fields(stages) if stages else {}
        return self.job.changed(updated=time.time(), **progress)

    def _post(self, cluster: ClusterJobs, job: JobStatus) -> None:
        log = list(self._log)
        with suppress(Exception):  # the job does not depend on being seen
            # The log goes first, so that whoever sees the job end has all its lines.
            if len(log) > self._lines_posted:
                cluster.post_log(job.id, log)
                self._lines_posted = len(log)
            cluster.post(job)

    def _look_for_cancel(self, cluster: ClusterJobs) -> None:
        with suppress(Exception):
            if cluster.is_cancelled(self.job.id):
                self._cancelled.set()


def _progress_fields(stages: list[events.Stage]) -> dict[str, Any]:
    statuses = list(map(_stage_status, stages))
    present = statuses[-1]
    return {
        "stage": present.name,
        "detail": present.detail,
        "unit": present.unit,
        "done": present.done,
        "total": present.total,
        "rate": present.rate,
        "seconds_left": stages[-1].seconds_left,
        "stages": statuses,
    }


def _stage_status(stage: events.Stage) -> StageStatus:
    done = int(stage.done)  # a count may be one of NumPy's integers
    return StageStatus(
        stage.name, stage.detail, stage.unit, done, int(stage.total), stage.rate, stage.seconds
    )
