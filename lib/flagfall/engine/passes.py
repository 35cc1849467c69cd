"""A pass: map a function over items and hand back the results in the items' order."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from math import ceil
from pkgutil import resolve_name
from typing import Any, NamedTuple, Self, TypeVar

from flagfall.engine.gang.rank import Message, Rank
from flagfall.events import Listener

Item = TypeVar("Item")
Result = TypeVar("Result")

TASK_SECONDS = 0.1  # a Dask task costs about 2 ms
SHORTEST_TASK_SECONDS = 0.001  # below this, sharing out the work costs more than it saves
TASKS_AHEAD_PER_THREAD = 4  # bounds the finished results that wait for an earlier one


class WorkerSlot(NamedTuple):
    """Where a rank or a GPU's task can run."""

    worker: str
    host: str
    threads: int
    memory: int = 0  # the worker's limit, if it has one
    gpu: int | None = None


class WorkerLeft(Exception):
    """A task could run only on one worker, which is gone."""


class Engine(ABC):
    """Somewhere to run passes. Results never depend on which engine ran them."""

    threads: int
    is_ours = True  # its workers run on this machine, from this installation
    gpus: tuple[str, ...] = ()  # the cards that its tasks drive

    @property
    def host(self) -> "Engine":
        """The engine for a job's work on CPUs."""
        return self

    def for_gpus(self) -> "Engine":
        """The engine whose workers would drive the GPUs."""
        return self

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        """Call a quick function in each process that runs tasks. The keys are the worker_slots' `worker`."""
        return {"": function()}

    def worker_slots(self) -> list[WorkerSlot]:
        """One for each worker."""
        return [WorkerSlot("", "127.0.0.1", self.threads)]

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        """Run `entry(rank, payload)` on each of `worker_slots()` at once, and return rank 0's result.

        Without a cluster there is one rank, in this thread.
        """

        def send(message: Message) -> None:
            if message[0] == "event":
                listener(message[1])

        return resolve_name(entry)(Rank(threads=self.threads, gpu=worker_slots()[0].gpu, send=send), payload)

    def check(self, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]) -> None:  # noqa: B027
        """Refuse workers that lack a package, or on which one of `checks` returns a fault."""

    def span(self, *names: str) -> AbstractContextManager[Any]:
        """Groups the tasks of a stage on the dashboard."""
        return nullcontext()

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        """Apply `function` to each item. `seconds` is a rough guess at the whole work on one thread."""
        batches = iter(self._batches(items, seconds))
        pending: deque[Any] = deque()

        def top_up() -> None:
            room = TASKS_AHEAD_PER_THREAD * self.threads - len(pending)  # workers may have come or gone
            pending.extend(self._submit(name, function, batch) for batch in islice(batches, max(room, 0)))

        try:
            top_up()
            while pending:
                results = self._collect(pending[0])
                pending.popleft()
                top_up()
                yield from results
        finally:
            self._abandon(pending)

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        rounds = ceil(seconds / (TASK_SECONDS * self.threads))
        count = min(len(items), max(1, min(rounds * self.threads, int(seconds / SHORTEST_TASK_SECONDS))))
        return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]

    def _shared(self, function: Callable[[Item], Result]) -> Any:
        """A pass's function, as `_submit` takes it."""
        return function

    @abstractmethod
    def _submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        """Start a task, on any worker or only on the one named."""

    @abstractmethod
    def _collect(self, task: Any, worker: str = "") -> list[Any]:
        """Wait for a task's results. Raises `WorkerLeft` if the `worker` that it was sent to is gone."""

    @abstractmethod
    def _abandon(self, tasks: Iterable[Any]) -> None:
        """Stop a failed pass, so that nothing of it still writes when the caller cleans up."""


class Threads(Engine):
    """Plain threads in this process, for arrays and small inputs that a cluster would only slow."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or usable_cores()
        self._pool = ThreadPoolExecutor(self.threads, "flagfall")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        if self.threads == 1 or len(items) == 1 or seconds < 2 * SHORTEST_TASK_SECONDS:
            return map(function, items)
        return super().map(name, function, items, seconds)

    def _submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        return self._pool.submit(lambda: [function(item) for item in batch])

    def _collect(self, task: Future[list[Any]], worker: str = "") -> list[Any]:
        return task.result()

    def _abandon(self, tasks: Iterable[Future[Any]]) -> None:
        for task in [task for task in tasks if not task.cancel()]:
            task.exception()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """Tasks already fill the cores, so a matrix product inside one must not start threads of its own."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
