"""A pass: apply a function to each item, and merge the results or hand them back in order."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cache, partial
from itertools import islice
from math import ceil
from operator import add
from pkgutil import resolve_name
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from flagfall.engine.gang.rank import Message, Rank
from flagfall.engine.merge_tree import MergeTree, cut
from flagfall.engine.worker_slots import LOOPBACK, WorkerSlot
from flagfall.events import Listener

Item = TypeVar("Item")
Result = TypeVar("Result")

TASK_SECONDS = 0.1  # the length to aim for, since a Dask task has about 2 ms of overhead
MIN_TASK_SECONDS = 0.001  # below this, sharing out the work costs more than it saves
TASKS_AHEAD_PER_THREAD = 4  # bounds the finished results that wait for an earlier one


def ignore_items(indices: range) -> None:
    """Drop the news that the items with these `indices` are done."""


class Engine(ABC):
    """Somewhere to run passes. Results never depend on which engine ran them.

    Callers use `reduce`, `gather`, `map` and `gang`. A subclass supplies `submit`, `collect` and `abandon`, on
    which `map` is built.

    Attributes:
        threads: How many tasks can run at once.
        is_ours: Whether Flagfall started the workers, so that they are on this machine and installation.
        gpus: The names of the GPUs that the tasks use. It is empty for an engine on the CPU.
    """

    threads: int
    is_ours = True
    gpus: tuple[str, ...] = ()

    @property
    def host(self) -> "Engine":
        """The engine for a job's work on CPUs."""
        return self

    def for_gpus(self) -> "Engine":
        """The engine whose workers would run the tasks that need a GPU."""
        return self

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        """Call a quick `function` in each process that runs tasks. Returns its results by `WorkerSlot.worker`."""
        return {"": function()}

    def worker_slots(self) -> list[WorkerSlot]:
        """One slot for each worker that is present now."""
        return [WorkerSlot("", LOOPBACK, self.threads)]

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        """Run the ranks of a distributed training all at once. Without a cluster, one rank runs in this thread.

        Args:
            stage: Names the tasks on the dashboard.
            entry: The function that each rank runs, as "module:name". It takes a `Rank` and the payload.
            payload: What every rank is given.
            worker_slots: Returns a slot for each rank. It is called again if the gang has to restart.
            listener: Gets the events that the ranks report.

        Returns:
            What `entry` returned on rank 0.
        """

        def send(message: Message) -> None:
            kind, value = message
            if kind == "event":
                listener(value)

        rank = Rank(threads=self.threads, gpu=worker_slots()[0].gpu, send=send)
        return resolve_name(entry)(rank, payload)

    def check(self, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]) -> None:  # noqa: B027
        """Make sure that the workers can do a job. Only a cluster has anything to check.

        Args:
            extra: The extra of Flagfall that installs `packages`, for the message.
            packages: The modules that every worker must be able to import.
            checks: Each runs on every worker, and returns what is wrong there, or an empty string.

        Raises:
            UserError: If a worker fails a check.
        """

    def span(self, *names: str) -> AbstractContextManager[Any]:
        """A context whose tasks the dashboard groups under `names`, the outermost first."""
        return nullcontext()

    def reduce(
        self,
        name: str,
        function: Callable[[Item], Result],
        merge: Callable[[Result, Result], Result],
        items: Sequence[Item],
        seconds: float,
        *,
        advanced: Callable[[range], None] = ignore_items,
        result_bytes: int = 0,
        pinned: bool = False,
    ) -> Result:
        """Run a pass, and merge its results in the fixed order of a `MergeTree`. A cluster's workers merge them.

        Args:
            name: Names the tasks on the dashboard.
            function: Is applied to each item, on any worker and possibly twice. It must be picklable.
            merge: Joins the results of two neighbouring runs of items, the earlier first. It must be
                picklable, and leave its arguments unchanged.
            items: The inputs, of which there is at least one.
            seconds: A rough guess at the whole pass's time on one thread, which decides the size of a task.
            advanced: Is called with the indices of items that are done, in any order.
            result_bytes: The size of a result, if it may be megabytes. Fewer are then merged at a time.
            pinned: Whether an item should go to the worker that had it in earlier passes.

        Returns:
            The merged result.
        """
        with closing(reporting(self.map(name, function, items, seconds), advanced)) as results:
            return MergeTree(len(items), merge).total(results)

    def gather(
        self,
        name: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        seconds: float,
        *,
        advanced: Callable[[range], None] = ignore_items,
        pinned: bool = False,
    ) -> list[Result]:
        """Run a pass whose results are small, and list them in order. `reduce` explains the arguments.

        They are `name`, `function`, `items`, `seconds`, `advanced` and `pinned`. There may be no items.
        """
        if len(items) == 0:
            return []
        as_list = partial(_as_list, function)
        return self.reduce(name, as_list, add, items, seconds, advanced=advanced, pinned=pinned)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        """Run a pass whose every result the caller takes in turn, which limits how many workers it can keep busy.

        Only a few tasks run ahead of the caller, so the results need not fit in memory together.

        Args:
            name: Names the tasks on the dashboard.
            function: Is applied to each item, on any worker and possibly twice. It must be picklable.
            items: The inputs. Neighbours are batched into one task.
            seconds: A rough guess at the whole pass's time on one thread, which decides the size of a batch.

        Yields:
            The result for each item, in the order of `items`.
        """
        batches = iter(self._batches(items, seconds))
        pending: deque[Any] = deque()

        def submit_more() -> None:
            room = TASKS_AHEAD_PER_THREAD * self.threads - len(pending)  # workers may have come or gone
            for batch in islice(batches, max(room, 0)):
                pending.append(self.submit(name, function, batch))

        try:
            submit_more()
            while pending:
                results = self.collect(pending[0])  # it stays pending until then, to be abandoned on an error
                pending.popleft()
                submit_more()
                yield from results
        finally:
            self.abandon(pending)

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        """Cut the items into batches of about `TASK_SECONDS`, the same number for each thread if possible."""
        if len(items) == 0:
            return []
        tasks_per_thread = ceil(seconds / (TASK_SECONDS * self.threads))
        worthwhile_tasks = int(seconds / MIN_TASK_SECONDS)
        count = max(1, min(tasks_per_thread * self.threads, worthwhile_tasks, len(items)))
        return [items[part.start : part.stop] for part in cut(range(len(items)), count)]

    def broadcast(self, function: Callable[[Item], Result]) -> Any:
        """Make a pass's `function` available to the workers. Returns it in the form that `submit` takes."""
        return function

    @abstractmethod
    def submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        """Start one task.

        Args:
            name: Names the task on the dashboard.
            function: What `broadcast` returned.
            batch: The items to apply the function to.
            worker: The only worker that may run the task. By default any may.

        Returns:
            A handle for `collect` or `abandon`.
        """

    @abstractmethod
    def collect(self, task: Any, worker: str = "") -> list[Any]:
        """Wait for `task`, and return a result for each item of its batch.

        Raises:
            WorkerLeft: If the task was submitted to one `worker`, and that worker is gone.
        """

    @abstractmethod
    def abandon(self, tasks: Iterable[Any]) -> None:
        """Stop the `tasks` of a failed pass, so that none still writes when the caller cleans up."""


class Threads(Engine):
    """Plain threads in this process, for arrays and small inputs that a cluster would only slow.

    There are `threads` of them, or one for each usable core. Leaving the context ends them.
    """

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
        """See `Engine.map`. Work that only one thread would get is done in the calling thread."""
        if self.threads == 1 or len(items) == 1 or seconds < 2 * MIN_TASK_SECONDS:
            return map(function, items)
        return super().map(name, function, items, seconds)

    def submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> Any:
        """See `Engine.submit`."""
        return self._pool.submit(lambda: [function(item) for item in batch])

    def collect(self, task: Future[list[Any]], worker: str = "") -> list[Any]:
        """See `Engine.collect`."""
        return task.result()

    def abandon(self, tasks: Iterable[Future[Any]]) -> None:
        """See `Engine.abandon`. Tasks that have begun cannot be cancelled, and are waited for."""
        begun = [task for task in tasks if not task.cancel()]
        for task in begun:
            task.exception()


def _as_list(function: Callable[[Item], Result], item: Item) -> list[Result]:
    return [function(item)]


def reporting(results: Iterator[Result], advanced: Callable[[range], None]) -> Generator[Result, None, None]:
    """Yield the `results` of `Engine.map`, and tell `advanced` of each. Closing this ends the pass."""
    try:
        for index, result in enumerate(results):
            advanced(range(index, index + 1))
            yield result
    finally:
        if isinstance(results, Generator):
            results.close()  # waits for its tasks, so that none still writes when the caller cleans up


def usable_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """A context in which matrix products start no threads of their own, since tasks already fill the cores."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()
