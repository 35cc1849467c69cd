"""Run a job's driver on a worker, so that it outlives the client that submitted it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from distributed import Client, fire_and_forget, worker_client

from flagfall.engine.monitoring import job_status
from flagfall.errors import why_it_failed

START_SECONDS = 3


def detach(client: Client, state: job_status.State, drive: Callable[[], object]) -> None:
    """If the worker dies, Dask starts `drive` on another, where it resumes from the run folder."""
    job_status.post(client, state)
    fire_and_forget(client.submit(_Driver(state, drive), key=f"driver-{state['id']}", priority=1))
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline and job_status.read_jobs(client, state["id"])[0]["state"] == "queued":
        time.sleep(0.05)


@dataclass(repr=False)
class _Driver:
    state: job_status.State
    drive: Callable[[], object]

    def __call__(self) -> None:
        with worker_client() as client, client.as_current():
            ending = {"state": "finished"}
            try:
                self.drive()
            except Exception as error:
                ending = {"state": "failed", "error": why_it_failed(error)}
            # A job that ends before or after its stages has not said so itself.
            with suppress(Exception):
                [posted] = job_status.read_jobs(client, self.state["id"])
                if posted["state"] != "cancelled":
                    job_status.post(client, posted | ending)
