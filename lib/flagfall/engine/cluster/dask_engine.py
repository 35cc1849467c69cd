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
from flagfall.engine.gang.launcher import run_gang
from flagfall.engine.monitoring.dashboard import add_page
from flagfall.engine.monitoring.job_status import new_state, posting
from flagfall.engine.passes import Engine, Item, Result, WorkerLeft
from flagfall.engine.worker_slots import LOOPBACK, WorkerSlot
from flagfall.errors import UserError
from flagfall.events import Listener

ROUND_TRIP_SECONDS = 0.005  # about the least time in which a task goes through the scheduler and back
PATIENCE_SECONDS = 60  # how long a job waits while no worker can take a task
WORKER_POLL_SECONDS = 0.1  # how often it looks for one meanwhile
RECOUNT_SECONDS = 1  # how often a pass looks for workers that have come or gone
SLOW_TASK_SECONDS = 2  # after waiting this long for a task, a pass checks that a worker can still run it
ABANDON_SECONDS = 5  # how long a failed pass waits for its other tasks
LARGE_FUNCTION_BYTES = 1 << 18


class Cluster(Engine):
    """The engine on the Dask cluster of `client`. `is_ours` says that Flagfall started that cluster.

    By default the only worker is the calling process itself. Two short cuts then apply: see `map` and `gang`.
    """

    def __init__(self, client: Client, is_ours: bool = False) -> None:
        self.client = client
        self.is_ours = is_ours
        self._is_in_process = is_ours and _is_in_process(getattr(client.scheduler, "address", ""))
        self._workers: dict[str, Any] = {}  # what the scheduler last said of each, by address
        self._counted_at = 0.0
        self._await_workers()

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        """See `Engine.on_each_worker`. A worker on which the function fails is left out."""
        if self._is_in_process:
            return dict.fromkeys(self._workers, function())
        return self.client.run(function, on_error="ignore")

    def worker_slots(self) -> list[WorkerSlot]:
        """See `Engine.worker_slots`. They are in the order of the workers' addresses."""
        self._await_workers()
        slots = []
        for address, worker in sorted(self._workers.items()):
            host = LOOPBACK if _is_in_process(address) else worker["host"]
            slots.append(WorkerSlot(address, host, worker["nthreads"], worker["memory_limit"] or 0))
        return slots

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        """See `Engine.gang`. Ranks are child processes of workers, and all start again when one is lost.

        If the worker is this process, a single rank runs in this thread, which saves starting a process. A rank
        with a memory limit does not, because the limit is enforced by ending its process.
        """
        if self._is_in_process:
            slots = worker_slots()
            if len(slots) == 1 and not slots[0].memory:
                return super().gang(stage, entry, payload, worker_slots, listener)
        return run_gang(self.client, stage, entry, payload, worker_slots, listener)

    def check(self, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]) -> None:
        """See `Engine.check`."""
        check_workers(self.client, extra, packages, checks)

    def monitor(
        self, identifier: str, name: str, out: str, page: str, listener: Listener
    ) -> AbstractContextManager[Listener]:
        """Show a job in `flagfall status` and on the dashboard while the returned context lasts.

        Args:
            identifier: The job's ID, which `status` and `cancel` take.
            name: The job's name.
            out: The job's run folder.
            page: The function that draws the dashboard's page from the jobs' states, as "module:name".
            listener: Gets every event of the job.

        Returns:
            A context that gives the listener for the job to use. That raises once the job has been cancelled.
        """
        with suppress(Exception):  # a scheduler without Flagfall has no page, and the job still runs
            self.client.run_on_scheduler(add_page, page)
        return posting(self.client, new_state(identifier, name, out), listener)

    def span(self, *names: str) -> AbstractContextManager[Any]:
        """See `Engine.span`."""
        return span("flagfall", *names)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        """See `Engine.map`.

        If the worker is this process, a pass that takes less time than a trip through the scheduler runs in
        the calling thread.
        """
        if self._is_in_process and seconds < ROUND_TRIP_SECONDS:
            return map(function, items)
        return super().map(name, self.broadcast(function), items, seconds)

    def broadcast(self, function: Callable[[Item], Result]) -> Any:
        """See `Engine.broadcast`. A large function, such as a model's, is sent once and not with every task."""
        wrapped = _OpaqueFunction(function)
        pickled = cloudpickle.dumps(wrapped)
        if len(pickled) <= LARGE_FUNCTION_BYTES:
            return wrapped
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(cloudpickle.loads, pickled, key=f"send-{uuid4().hex}")

    def submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Future[Any]:
        """See `Engine.submit`."""
        key = f"{name}-{uuid4().hex}"
        allowed_workers = [worker] if worker else None
        return self.client.submit(_BatchTask(batch), function, key=key, workers=allowed_workers)

    def collect(self, task: Future[Any], worker: str = "") -> list[Any]:
        """See `Engine.collect`."""
        if time.monotonic() > self._counted_at + RECOUNT_SECONDS:
            self._await_workers()
        try:
            results = self._await_task(task, worker)
        except KilledWorker as error:
            raise UserError(
                "Workers died again and again on the same task, most likely for lack of memory. "
                "Raise --memory-limit or lower --threads, and run the same command again."
            ) from error
        if isinstance(results, Exception):
            raise results
        return results

    def abandon(self, tasks: Iterable[Future[Any]]) -> None:
        """See `Engine.abandon`. Cancelling does not stop a task that has begun, so they get time to finish."""
        deadline = time.monotonic() + ABANDON_SECONDS
        for task in tasks:
            seconds_left = max(deadline - time.monotonic(), 0.001)
            with suppress(Exception):
                task.exception(timeout=seconds_left)

    def _await_task(self, task: Future[Any], worker: str) -> list[Any] | Exception:
        """Wait for a task for as long as there is a worker that can run it."""
        while True:
            try:
                return task.result(timeout=SLOW_TASK_SECONDS)
            except TimeoutError:
                if task.status == "error":  # the task raised it, and not the wait
                    raise
            self._await_workers(worker)
            if worker and worker not in self._workers:
                task.cancel()  # Dask would let it wait for ever
                raise WorkerLeft

    def _await_workers(self, needed_worker: str = "") -> None:
        """Wait until a worker, or the needed one, can take tasks, and count the threads that can.

        It returns at once if the needed worker has left.
        """
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self.client.status != "running":
                raise CancelledError
            workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
            self._workers = dict(workers)
            if needed_worker and needed_worker not in workers:
                return
            running = [address for address, worker in workers.items() if worker["status"] == "running"]
            is_ready = needed_worker in running if needed_worker else bool(running)
            if is_ready:
                self.threads = sum(workers[address]["nthreads"] for address in running)
                self._counted_at = time.monotonic()
                return
            if time.monotonic() > deadline:
                raise _no_worker_error(needed_worker, has_workers=bool(workers))
            time.sleep(WORKER_POLL_SECONDS)


def _is_in_process(address: str) -> bool:
    return address.startswith("inproc")


def _no_worker_error(needed_worker: str, has_workers: bool) -> UserError:
    if has_workers:
        paused = f"Worker {needed_worker}" if needed_worker else "Every worker"
        cause = f"{paused} has been paused for lack of memory"
        remedy = "Raise --memory-limit"
    else:
        cause = "The cluster has had no workers"
        remedy = "Start some"
    return UserError(f"{cause} for {PATIENCE_SECONDS} s. {remedy} and run the same command again.")


class _OpaqueFunction:
    """A pass's function. Dask searches a task's arguments for keys and futures, but not a plain object."""

    def __init__(self, call: Callable[[Any], Any]) -> None:
        self.call = call


class _BatchTask:
    """One batch of a pass, likewise hidden from Dask's search."""

    def __init__(self, batch: Sequence[Any]) -> None:
        self.batch = batch

    def __call__(self, function: _OpaqueFunction) -> list[Any] | Exception:
        try:
            return [function.call(item) for item in self.batch]
        except (UserError, OSError) as error:
            return error  # if it were raised, the worker would also log it, with a traceback
