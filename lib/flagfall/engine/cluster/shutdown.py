"""Stop a cluster's jobs, workers and scheduler, in that order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from threading import Thread

from distributed import Client, Nanny, Worker

from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_status import JobStatus
from flagfall.errors import UserError, counted, some_of
from flagfall.events import Listener, Notice

POLL_SECONDS = 0.2
CANCEL_SECONDS = 30  # how long cancelled jobs get to stop
CLOSE_SECONDS = 10  # and workers to close
SETTLE_SECONDS = 3  # how long the last tasks of a job that has ended get to finish
CHOICES = "Add --drain to let the work end first, or --force to cancel it."


def shut_down(
    client: Client, history: History, drain: bool, force: bool, listener: Listener
) -> list[JobStatus]:
    """Stop the cluster of `client`, and close the client.

    Args:
        client: A client of the cluster.
        history: Where the cluster's jobs are saved first.
        drain: Whether to wait for its work to end.
        force: Whether to cancel its jobs, and drop any other work.
        listener: Is told what is awaited or cancelled.

    Returns:
        The last status of each job that had not ended when this began.

    Raises:
        UserError: If the cluster is at work, and neither `drain` nor `force` is set.
    """
    cluster = ClusterJobs(client)
    active = _active_jobs(cluster)
    if force:
        _cancel_all(cluster, active, listener)
    elif drain:
        if active:
            listener(Notice(f"Waiting for {_listed(active)}."))
        _wait_until(lambda: not _active_jobs(cluster) and not _count_tasks(client), inf)
    elif active:
        raise UserError(f"The cluster still has {_listed(active)}. {CHOICES}")
    elif not _wait_until(lambda: not _count_tasks(client), SETTLE_SECONDS):
        raise UserError(f"The cluster is running tasks for another command or program. {CHOICES}")

    jobs = cluster.statuses()
    history.copy_from(cluster, jobs)
    _close_workers(client)
    client.shutdown()
    were_active = {job.id for job in active}
    return [job for job in jobs if job.id in were_active]


def _cancel_all(cluster: ClusterJobs, jobs: list[JobStatus], listener: Listener) -> None:
    if jobs:
        listener(Notice(f"Cancelling {_listed(jobs)}."))
    for job in jobs:
        cluster.cancel(job)
    _wait_until(lambda: not _active_jobs(cluster), CANCEL_SECONDS)
    for job in _active_jobs(cluster):  # it is in a long step, and ends with its worker
        cluster.post(job.ended_now("cancelled"))


def _close_workers(client: Client) -> None:
    """A worker that has driven a job has a client, which logs tracebacks if the scheduler goes first."""

    # A nested function is pickled as code and not by name, so it runs even on a worker that lacks Flagfall.
    async def close(dask_worker: Worker | Nanny) -> None:
        await asyncio.shield(dask_worker.close(reason="cluster-down"))  # closing cancels this call

    def request() -> None:
        with suppress(Exception):  # the scheduler closes any worker that is left
            workers = client.scheduler_info(n_workers=-1)["workers"]
            # Where a nanny supervises the worker, closing the worker itself can log a traceback too.
            for has_nanny in (True, False):
                addresses = [address for address, info in workers.items() if bool(info["nanny"]) == has_nanny]
                client.run(close, workers=addresses, nanny=has_nanny, wait=False, on_error="ignore")

    Thread(target=request, daemon=True).start()  # because a frozen worker would never answer
    _wait_until(lambda: not client.nthreads(), CLOSE_SECONDS)


def _active_jobs(cluster: ClusterJobs) -> list[JobStatus]:
    return [job for job in cluster.statuses() if not job.has_ended]


def _count_tasks(client: Client) -> int:
    return sum(map(len, client.processing().values()))


def _listed(jobs: list[JobStatus]) -> str:
    names = [f"{job.id} ({job.owner})" for job in jobs]
    return f"{counted(len(jobs), 'unfinished job')}: {some_of(names)}"


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Whether `condition` came true within `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True
