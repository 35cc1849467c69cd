"""Run a job's driver on a worker, so that it outlives the client that submitted it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from distributed import Client, fire_and_forget, worker_client

from flagfall.engine.monitoring import job_status
from flagfall.errors import why_it_failed

START_SECONDS = 3  # how long to wait for a job to leave the queue
POLL_SECONDS = 0.05


def detach(client: Client, state: job_status.JobStatus, drive: Callable[[], object]) -> None:
    """Start a job on a worker, and wait briefly for it to begin.

    Args:
        client: A client of the cluster. It may close once this returns.
        state: The job's first state, from `job_status.new_state`.
        drive: Runs the whole job. If its worker dies, Dask calls it again on another, where it resumes from
            the run folder.
    """
    identifier = state["id"]
    job_status.post(client, state)
    task = client.submit(_DriverTask(identifier, drive), key=f"driver-{identifier}", priority=1)
    fire_and_forget(task)
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and _posted_state(client, identifier)["state"] == "queued":
        time.sleep(POLL_SECONDS)


def _posted_state(client: Client, identifier: str) -> job_status.JobStatus:
    [state] = job_status.read_jobs(client, identifier)
    return state


@dataclass(repr=False)
class _DriverTask:
    """The Dask task that runs a job and posts how it ended."""

    identifier: str
    drive: Callable[[], object]

    def __call__(self) -> None:
        with worker_client() as client, client.as_current():
            ending = {"state": "finished"}
            try:
                self.drive()
            except Exception as error:
                ending = {"state": "failed", "error": why_it_failed(error)}
            # A job posts its own state only during its stages, and may have ended before or after them.
            with suppress(Exception):
                state = _posted_state(client, self.identifier)
                if state["state"] != "cancelled":
                    job_status.post(client, state | ending)
