"""Passes on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from flagfall.engine.passes import Engine, Item, Result
from flagfall.errors import UserError

PATIENCE_SECONDS = 60  # how long a job waits while no worker can take a task
CHECK_SECONDS = 2
ABANDON_SECONDS = 5


class Cluster(Engine):
    def __init__(self, client: Client) -> None:
        self.client = client
        self._await_workers()

    def _await_workers(self) -> None:
        """Count the threads that can take work now, waiting a while if there are none."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
            running = [worker["nthreads"] for worker in workers if worker["status"] == "running"]
            if running:
                self.workers, self.threads = len(running), sum(running)
                return
            if time.monotonic() > deadline:
                cause, remedy = (
                    ("Every worker has been paused for lack of memory", "Raise --memory-limit")
                    if workers
                    else ("The cluster has had no workers", "Start some")
                )
                raise UserError(f"{cause} for {PATIENCE_SECONDS} s. {remedy} and run the same command again.")
            time.sleep(0.1)

    def _submit(self, name: str, function: Callable[[Item], Result], batch: Sequence[Item]) -> Future[Any]:
        return self.client.submit(_Task(function, batch), key=f"{name}-{uuid4().hex}")

    def _collect(self, task: Future[Any]) -> list[Any]:
        while True:
            try:
                results = task.result(timeout=CHECK_SECONDS)
            except TimeoutError:
                if task.status == "error":
                    raise
                self._await_workers()
            except KilledWorker as error:
                raise UserError(
                    "Workers died again and again on the same task, most likely for lack of memory. "
                    "Raise --memory-limit or lower --threads, and run the same command again."
                ) from error
            else:
                if isinstance(results, Exception):
                    raise results
                return results

    def _abandon(self, tasks: Iterable[Future[Any]]) -> None:
        # Cancelling does not stop a thread that has begun, so these short tasks are let finish.
        deadline = time.monotonic() + ABANDON_SECONDS
        for task in tasks:
            with suppress(Exception):
                task.exception(timeout=max(deadline - time.monotonic(), 0.001))


class _Task:
    """One batch of a pass. As a plain object, it is not searched by Dask for keys and futures."""

    def __init__(self, function: Callable[[Any], Any], batch: Sequence[Any]) -> None:
        self.function, self.batch = function, batch

    def __call__(self) -> list[Any] | Exception:
        try:
            return [self.function(item) for item in self.batch]
        except (UserError, OSError) as error:
            return error  # raised, it would also be logged by the worker, with a traceback
