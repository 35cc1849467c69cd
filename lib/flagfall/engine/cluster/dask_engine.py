"""Passes on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from math import inf
from typing import Any
from uuid import uuid4

from distributed import Client, span

from flagfall.engine.cluster.preflight import check_workers
from flagfall.engine.cluster.submission import Submission
from flagfall.engine.cluster.task_plan import TaskNode, plan_reduction
from flagfall.engine.cluster.task_tree import TaskTree
from flagfall.engine.cluster.worker_tasks import map_batch, merge_batches, reduce_batch
from flagfall.engine.gang.launcher import run_gang
from flagfall.engine.membership import Membership
from flagfall.engine.merge_tree import MergeTree
from flagfall.engine.passes import Engine, Item, Result, ignore_items
from flagfall.engine.worker_slots import LOOPBACK, WorkerSlot
from flagfall.events import Listener, ignore

ROUND_TRIP_SECONDS = 0.005  # about the least time in which a task goes through the scheduler and back
LOCAL_WAIT_SECONDS = 60  # for the workers of a cluster that Flagfall started, which wait in no queue


class Cluster(Engine):
    """The engine on a Dask cluster. Making it waits for a worker.

    By default the only worker is the calling process itself. Short cuts then apply: see `reduce`, `map` and `gang`.

    Args:
        client: A client of the cluster.
        is_ours: Whether Flagfall started the cluster.
        listener: Is told what is awaited, and of workers that stop answering.
        wait_seconds: How long to wait while the cluster has no workers. By default there is no limit.
    """

    def __init__(
        self,
        client: Client,
        is_ours: bool = False,
        listener: Listener = ignore,
        wait_seconds: float | None = None,
    ) -> None:
        self.client = client
        self.is_ours = is_ours
        self._is_in_process = is_ours and _is_in_process(getattr(client.scheduler, "address", ""))
        if wait_seconds is None:
            wait_seconds = LOCAL_WAIT_SECONDS if is_ours else inf
        self.membership = Membership(client, listener, wait_seconds)
        # An adaptive cluster starts a worker only for a task, and keeps the last one while it holds a result.
        self._reservation = None if is_ours else client.submit(int, key=f"reserve-{uuid4().hex}")
        try:
            self.membership.await_workers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Let an adaptive cluster end its last worker."""
        if self._reservation:
            self._reservation.release()

    @property
    def threads(self) -> int:  # type: ignore[override]
        """The threads of the workers that can take tasks now."""
        return self.membership.threads

    def on_each_worker(self, function: Callable[[], Result]) -> dict[str, Result]:
        """See `Engine.on_each_worker`. A worker on which the function fails, or that is frozen, is left out."""
        if self._is_in_process:
            return dict.fromkeys(self.membership.workers, function())
        return self.membership.run_on_all(function)

    def worker_slots(self) -> list[WorkerSlot]:
        """See `Engine.worker_slots`. They are in the order of the workers' addresses."""
        self.membership.await_workers()
        slots = []
        for address in self.membership.answering:
            worker = self.membership.workers[address]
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
        return run_gang(self.membership, stage, entry, payload, worker_slots, listener)

    def check(self, extra: str, packages: Sequence[str], checks: Sequence[Callable[[], str]]) -> None:
        """See `Engine.check`."""
        check_workers(self.membership, extra, packages, checks)

    def span(self, *names: str) -> AbstractContextManager[Any]:
        """See `Engine.span`."""
        return span("flagfall", *names)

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
        """See `Engine.reduce`. If the worker is this process, the calling thread merges, which saves tasks."""
        if self._is_in_process:
            return super().reduce(name, function, merge, items, seconds, advanced=advanced)
        self.membership.keep_current()
        submission = self.broadcast(function)
        tree = MergeTree(len(items), merge)

        def call_for(node: TaskNode) -> Callable[..., Any]:
            if node.children:
                return partial(merge_batches, submission.id, tree, node.indices)
            batch = items[node.indices.start : node.indices.stop]
            return partial(reduce_batch, submission.id, tree, node.indices, batch)

        root = plan_reduction(len(items), seconds, result_bytes, self.membership.usable, pinned)
        tasks = TaskTree(submission, name, root, call_for)
        try:
            [total] = tasks.result(advanced).by_subtree.values()
        except BaseException:
            self.abandon([tasks])
            raise
        return total

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        """See `Engine.map`.

        If the worker is this process, a pass that takes less time than a trip through the scheduler runs in
        the calling thread.
        """
        if self._is_in_process and seconds < ROUND_TRIP_SECONDS:
            return map(function, items)
        return super().map(name, self.broadcast(function), items, seconds)  # type: ignore[arg-type]

    def broadcast(self, function: Callable[[Item], Result]) -> Submission:
        """See `Engine.broadcast`."""
        return Submission(self.membership, function)

    def submit(self, name: str, function: Submission, batch: Sequence[Item], worker: str = "") -> TaskTree:
        """See `Engine.submit`."""
        call = partial(map_batch, function.id, batch)
        task = TaskNode(range(len(batch)), worker=worker)
        return TaskTree(function, name, task, lambda _: call, needed_worker=worker)

    def collect(self, task: TaskTree, worker: str = "") -> list[Any]:
        """See `Engine.collect`."""
        self.membership.keep_current(worker)
        return task.result()

    def abandon(self, tasks: Iterable[TaskTree]) -> None:
        """See `Engine.abandon`."""
        submissions = set()
        for task in tasks:
            task.release()
            submissions.add(task.submission)
        for submission in submissions:
            submission.stop()


def _is_in_process(address: str) -> bool:
    return address.startswith("inproc")
