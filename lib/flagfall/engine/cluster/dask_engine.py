"""Passes on a Dask cluster."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, suppress
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, Future, KilledWorker, span

from flagfall.engine.cluster.preflight import check_workers
from flagfall.engine.monitoring.dashboard import add_page
from flagfall.engine.monitoring.job_status import new_state, posting
from flagfall.engine.passes import Engine, Item, Result, WorkerLeft, WorkerSlot
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice

PATIENCE_SECONDS = 60  # how long a job waits while no worker can take a task
ROUND_TRIP_SECONDS = 0.005  # a shorter pass is done at once, if the worker is this process anyway
CHECK_SECONDS = 2
ABANDON_SECONDS = 5
MAX_GANG_ATTEMPTS = 5
LARGE_BYTES = 1 << 18


class Cluster(Engine):
    def __init__(self, client: Client, is_ours: bool = False) -> None:
        self.client, self.is_ours = client, is_ours
        self._is_in_process = is_ours and getattr(client.scheduler, "address", "").startswith("inproc")
        self._await_workers()

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        if self._is_in_process:
            return dict.fromkeys(self._present, function())
        return self.client.run(function, on_error="ignore")

    def worker_slots(self) -> list[WorkerSlot]:
        self._await_workers()
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return [
            WorkerSlot(
                address,
                "127.0.0.1" if address.startswith("inproc") else each["host"],
                each["nthreads"],
                each["memory_limit"] or 0,
            )
            for address, each in sorted(workers.items())
        ]

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        """Ranks are child processes of workers. After a loss, `entry` resumes from its own checkpoint."""
        from flagfall.engine.gang.launcher import Gang, RankLost

        if self._is_in_process and len(taken := worker_slots()) == 1 and not taken[0].memory:
            return super().gang(
                stage, entry, payload, worker_slots, listener
            )  # a process would only cost its start
        for _ in range(MAX_GANG_ATTEMPTS):
            try:
                return Gang(self.client, worker_slots(), listener).run(stage, entry, payload)
            except RankLost as error:
                cause = first_line(error)
                listener(Notice(f"{cause}. Training goes on from its last checkpoint."))
        raise UserError(
            f"Training was cut off {MAX_GANG_ATTEMPTS} times. The last time: {cause}. If memory ran out, give the "
            "workers more. The same command resumes from the last checkpoint."
        )

    def check(self, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]) -> None:
        check_workers(self.client, extra, packages, checks)

    def watched(
        self, identifier: str, name: str, out: str, page: str, listener: Listener
    ) -> AbstractContextManager[Listener]:
        """Show a job in `status` and on the dashboard, whose `page` names the function that draws it."""
        with suppress(Exception):  # a scheduler without Flagfall has no page, and the job still runs
            self.client.run_on_scheduler(add_page, page)
        return posting(self.client, new_state(identifier, name, out), listener)

    def span(self, *names: str) -> AbstractContextManager[Any]:
        return span("flagfall", *names)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        if self._is_in_process and seconds < ROUND_TRIP_SECONDS:
            return map(function, items)
        return super().map(name, self._shared(function), items, seconds)

    def _shared(self, function: Callable[[Item], Result]) -> Any:
        """A large function, such as one that holds a model, is sent once and not with every task."""
        wrapped = _Function(function)
        sent = cloudpickle.dumps(wrapped)
        if len(sent) <= LARGE_BYTES:
            return wrapped
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(cloudpickle.loads, sent, key=f"send-{uuid4().hex}")

    def _await_workers(self, needed: str = "") -> None:
        """Count the threads that can take work now. Wait a while if there are none, or none on `needed`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self.client.status != "running":
                raise CancelledError
            workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
            self._present = list(workers)
            if needed and needed not in workers:
                return
            running = {
                name: each["nthreads"] for name, each in workers.items() if each["status"] == "running"
            }
            if needed in running or (running and not needed):
                self.threads = sum(running.values())
                self._counted = time.monotonic()
                return
            if time.monotonic() > deadline:
                paused = f"Worker {needed}" if needed else "Every worker"
                cause, remedy = (
                    (f"{paused} has been paused for lack of memory", "Raise --memory-limit")
                    if workers
                    else ("The cluster has had no workers", "Start some")
                )
                raise UserError(f"{cause} for {PATIENCE_SECONDS} s. {remedy} and run the same command again.")
            time.sleep(0.1)

    def _submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Future[Any]:
        key = f"{name}-{uuid4().hex}"
        return self.client.submit(_Task(batch), function, key=key, workers=[worker] if worker else None)

    def _collect(self, task: Future[Any], worker: str = "") -> list[Any]:
        if time.monotonic() > self._counted + CHECK_SECONDS / 2:
            self._await_workers()
        while True:
            try:
                results = task.result(timeout=CHECK_SECONDS)
            except TimeoutError:
                if task.status == "error":
                    raise
                self._await_workers(worker)
                if worker and worker not in self._present:
                    task.cancel()  # Dask would let it wait for ever
                    raise WorkerLeft from None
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


class _Function:
    def __init__(self, call: Callable[[Any], Any]) -> None:
        self.call = call


class _Task:
    """One batch of a pass. As a plain object, it is not searched by Dask for keys and futures."""

    def __init__(self, batch: Sequence[Any]) -> None:
        self.batch = batch

    def __call__(self, function: _Function) -> list[Any] | Exception:
        try:
            return [function.call(item) for item in self.batch]
        except (UserError, OSError) as error:
            return error  # raised, it would also be logged by the worker, with a traceback
