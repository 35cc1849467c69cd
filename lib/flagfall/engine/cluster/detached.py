"""Run a job's driver on a worker, so that it outlives the client that submitted it."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distributed import Client, fire_and_forget, get_client, get_worker, worker_client

from flagfall import __version__
from flagfall.engine.monitoring.cluster_jobs import JOBS_KEY, ClusterJobs
from flagfall.engine.monitoring.dashboard import request_page
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_monitor import JobMonitor
from flagfall.engine.monitoring.job_status import JobStatus, LogLine
from flagfall.engine.sealed_tasks import sealed

START_SECONDS = 3  # how long to wait for a job to leave the queue
POLL_SECONDS = 0.05


def detach(
    client: Client, job: JobStatus, drive: Callable[[JobMonitor], object], history: History
) -> JobStatus:
    """Queue a job for a worker, and wait briefly for it to begin.

    Args:
        client: A client of the cluster. It may close once this returns.
        job: The job's first status.
        drive: Runs the whole job, with the monitor that it is given. If its worker dies, Dask calls it again
            on another, where it resumes from the run folder.
        history: The submitter's history. The driver writes to it too, if its worker sees that folder.

    Returns:
        The job's status by then.
    """
    request_page(client)
    cluster = ClusterJobs(client)
    log = [LogLine.now(f"Submitted by {job.owner}, and queued for a worker.")]
    history.save(job, log)
    cluster.post_log(job.id, log)
    cluster.post(job)
    task = _failing_visibly(sealed(_DriverTask(job, drive, history.folder)), job)
    fire_and_forget(client.submit(task, key=f"driver-{job.id}", priority=1))
    deadline = time.monotonic() + START_SECONDS
    while job.state == "queued" and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        job = cluster.status(job.id) or job
    return job


def _failing_visibly(task: Callable[[], None], job: JobStatus) -> Callable[[], None]:
    """`task`, made to post `job` as failed if its worker cannot load it. Otherwise it would stay queued."""
    keys = [JOBS_KEY, job.id]
    failed = job.changed(state="failed").as_dict()
    remedy = f"Install Flagfall {__version__} there, with the packages that the job needs."

    # Like a sealed task, this needs no Flagfall on the scheduler, and none on the worker either.
    def run() -> None:
        try:
            task()
        except Exception as error:
            cause = f"Worker {get_worker().address} cannot start the job: {error}. {remedy}"
            get_client().set_metadata(keys, failed | {"error": cause, "updated": time.time()})

    return run


@dataclass(repr=False)
class _DriverTask:
    """The Dask task that runs a job, and keeps it posted."""

    job: JobStatus
    drive: Callable[[JobMonitor], object]
    history_folder: Path

    def __call__(self) -> None:
        with worker_client() as client, client.as_current():
            # After the loss of a worker, the cluster has what the job's earlier driver posted.
            cluster = ClusterJobs(client)
            job = cluster.status(self.job.id) or self.job
            if job.state in ("finished", "cancelled"):
                return
            monitor = JobMonitor(job, log=cluster.log(job.id))
            verb = "Started" if job.state == "queued" else "Started again"
            monitor.write(f"{verb} on worker {get_worker().address}.")
            history = History(self.history_folder) if os.access(self.history_folder, os.W_OK) else None
            with suppress(Exception), monitor.posting(client, history):  # which posts any error
                self.drive(monitor)
