"""Wait for a tree of Dask tasks, and run again those that are stuck."""

import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from distributed import Future, KilledWorker

from flagfall.engine.cluster.submission import CallMaker, Submission
from flagfall.engine.cluster.task_plan import TaskNode
from flagfall.engine.cluster.worker_tasks import TaskFailed
from flagfall.engine.membership import in_background
from flagfall.engine.passes import ignore_items
from flagfall.engine.worker_slots import WorkerLeft
from flagfall.errors import UserError, counted
from flagfall.events import Notice

POLL_SECONDS = 0.25
# Running tasks are overdue when none has finished for this long, and for so many times the longest earlier gap.
OVERDUE_SECONDS = 20
OVERDUE_GAPS = 5


class TaskTree:
    """The task `root` and all below it, which are submitted at once so that the scheduler sees them all.

    A task that is stuck gets a second attempt on another worker, and so do the merges above it. The first
    attempts go on, and whichever root finishes first gives the result.

    Args:
        submission: The pass.
        name: Names the batches on the dashboard.
        root: The planned tasks.
        call_for: Gives the work of each task.
        needed_worker: For a task that cannot move, the worker that it is pinned to.
    """

    def __init__(
        self, submission: Submission, name: str, root: TaskNode, call_for: CallMaker, needed_worker: str = ""
    ) -> None:
        self.submission = submission
        self._client = submission.client
        self._membership = submission.membership
        self._name = name
        self._root = root
        self._call_for = call_for
        self._needed_worker = needed_worker
        self._advanced: Callable[[range], None] = ignore_items
        self._unreported = [node for node in _children_first(root) if not node.children]
        self._overdue_rounds = 0
        self._has_second_attempts = False
        submission.submit(name, list(_children_first(root)), call_for)

    def result(self, advanced: Callable[[range], None] = ignore_items) -> Any:
        """Wait for the root's result. `advanced` is called with the indices of each batch that has finished.

        Raises:
            WorkerLeft: If the needed worker is gone or silent.
            Exception: That of the earliest batch that fails, so that it is the same on any cluster.
        """
        self._advanced = advanced
        try:
            result = self._fetch_root()
        except TaskFailed as failure:
            raise self._earliest_error(failure) from None
        except KilledWorker as error:
            raise UserError(
                "Workers died again and again on the same task, most likely for lack of memory. "
                "Raise --memory-limit or lower --threads, and run the same command again."
            ) from error
        self._report(self._unreported)
        self.release()
        if self._has_second_attempts and self._root.children:
            self.submission.stop()
        return result

    def release(self) -> None:
        """Have the scheduler forget the tasks, and so start no more of them."""
        for node in _children_first(self._root):
            if node.future:
                node.future.release()
                node.future = None

    def _fetch_root(self) -> Any:
        """The fetch is watched like the tasks, because it too would hang on a frozen worker."""
        fetches: dict[Future[Any], futures.Future[Any]] = {}
        try:
            while True:
                attempt = self._root.future
                assert attempt
                if attempt not in fetches:
                    fetches[attempt] = in_background(self._client, attempt)
                done, _ = futures.wait(fetches.values(), POLL_SECONDS, futures.FIRST_COMPLETED)
                if done:
                    return done.pop().result()
                self._watch()
        finally:
            for attempt, fetch in fetches.items():
                fetch.cancel()
                if attempt is not self._root.future:
                    attempt.release()

    def _earliest_error(self, failure: TaskFailed) -> BaseException:
        """Wait for the tasks before the one that gave `failure`, in case one of those fails too."""
        while True:
            attempts = (node.future for node in _children_first(self._root) if node.future)
            first = next((attempt for attempt in attempts if attempt.status != "finished"), None)
            if first is None or first.cancelled():
                return failure.args[0]
            if first.status == "error":
                error = first.exception()
                return error.args[0] if isinstance(error, TaskFailed) else failure.args[0]
            time.sleep(POLL_SECONDS / 10)
            self._watch()

    def _watch(self) -> None:
        frontier = list(self._root.frontier())
        self._note_finished([node for node in frontier if node.is_finished])

        membership = self._membership
        membership.keep_current(self._needed_worker)
        if self._needed_worker:
            if self._needed_worker not in membership.answering:
                self.release()  # Dask would let it wait for ever
                raise WorkerLeft
            return
        has_lost_worker = any(node.worker and node.worker not in membership.workers for node in frontier)
        if membership.silent or has_lost_worker:
            self._replace_unreachable()
        if self._is_overdue():
            self._back_up_running()

    def _note_finished(self, finished: list[TaskNode]) -> None:
        done = {batch for node in finished for batch in _children_first(node)}
        for node in finished:
            node.release_children()
        newly_done = [batch for batch in self._unreported if batch in done]
        self._unreported = [batch for batch in self._unreported if batch not in done]
        self._report(newly_done)

    def _report(self, batches: list[TaskNode]) -> None:
        if batches:
            self.submission.note_progress()
        for batch in batches:
            self._advanced(batch.indices)

    def _replace_unreachable(self) -> None:
        """Run again the tasks that wait for a silent or departed worker, or whose results lie on a silent one."""
        membership = self._membership
        silent = membership.silent
        answering = set(membership.answering)
        submission = self.submission
        held = [node.future for node in self._root.frontier() if node.is_finished]
        if submission.sent_function:
            held.append(submission.sent_function)
        holders = self._client.who_has(held) if held else {}
        running_on = self._running_on()

        function_holders = set(holders.get(submission.function_key, ()))
        if function_holders & silent and answering - function_holders:
            submission.send_function()  # those that lack it may be asking a silent worker

        def is_unreachable(node: TaskNode) -> bool:
            assert node.future
            if node.is_finished:
                copies = set(holders.get(node.future.key, ()))
                return bool(copies) and copies <= silent
            if node.worker and node.worker not in answering:
                return True
            lacks_function = not node.children and node.function_key != submission.function_key
            return lacks_function or running_on.get(node.future.key) in silent

        self._run_again(is_unreachable, [])

    def _is_overdue(self) -> bool:
        """Until a task has finished, nothing shows how long they should take. Each round doubles the patience."""
        longest_gap = self.submission.longest_gap
        if longest_gap is None:
            return False
        patience = max(OVERDUE_SECONDS, OVERDUE_GAPS * longest_gap) * 2**self._overdue_rounds
        return time.monotonic() > self.submission.progressed_at + patience

    def _back_up_running(self) -> None:
        """A worker can answer while a task hangs, as on a dead connection. Only idle workers take second attempts."""
        self._overdue_rounds += 1
        running_on = self._running_on()
        idle = [worker for worker in self._membership.usable if worker not in running_on.values()]
        if not idle:
            return

        def is_running(node: TaskNode) -> bool:
            assert node.future
            waits_for_its_worker = bool(node.worker) and not node.is_finished
            return waits_for_its_worker or node.future.key in running_on

        if batches := self._run_again(is_running, idle):
            text = f"Running {counted(batches, f'overdue {self._name} task')} again on idle workers."
            self._membership.listener(Notice(text))

    def _running_on(self) -> dict[Any, str]:
        """The worker of each task, of any client, that the scheduler has handed out."""
        return {key: worker for worker, keys in self._client.processing().items() for key in keys}

    def _run_again(self, is_stuck: Callable[[TaskNode], bool], workers: list[str]) -> int:
        """Start new attempts at the stuck tasks on `workers`, or on any. Returns how many are batches."""
        nodes = _needing_attempts(self._root, is_stuck)
        if not nodes:
            return 0
        for node in nodes:
            node.worker = ""
            node.preferred_worker = ""
        self.submission.submit(self._name, nodes, self._call_for, workers)
        self._has_second_attempts = True
        return sum(not node.children for node in nodes)


def _children_first(node: TaskNode) -> Iterator[TaskNode]:
    for child in node.children:
        yield from _children_first(child)
    yield node


def _needing_attempts(node: TaskNode, is_stuck: Callable[[TaskNode], bool]) -> list[TaskNode]:
    """The stuck tasks at or below `node`, the merges above them, and the released tasks that they need."""
    needs_attempt = node.future is None or is_stuck(node)
    was_merged = node.is_finished or any(child.future is None for child in node.children)
    if was_merged and not needs_attempt:
        return []
    below = [each for child in node.children for each in _needing_attempts(child, is_stuck)]
    return [*below, node] if below or needs_attempt else []
