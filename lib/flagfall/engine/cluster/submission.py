"""Send a pass's tasks to the scheduler.

They are sent as pickled bytes, so that the scheduler needs no Flagfall and Dask does not search them for keys.
"""

import operator
import pickle
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from distributed import Future

from flagfall.engine.cluster.task_plan import TaskNode
from flagfall.engine.cluster.worker_tasks import stop_pass
from flagfall.engine.membership import Membership

# A function, such as a model's, is sent once and not with every task if a copy for each thread is more than this.
MAX_COPIED_BYTES = 1 << 19
STOP_SECONDS = 5  # how long a failed pass waits for its running tasks

# What a worker is to call for a task. A batch's is given the pass's function, and a merge's the children's results.
CallMaker = Callable[[TaskNode], Callable[..., Any]]


class Submission:
    """One pass of `function` on the cluster whose workers `membership` follows.

    Attributes:
        id: Tells the pass's tasks from all others.
        sent_function: The function on the workers, if it is large.
        progressed_at: When a task was last seen to finish, or else when the pass began.
        longest_gap: The longest time from then until the next one finished, or None if none has.
    """

    def __init__(self, membership: Membership, function: Callable[[Any], Any]) -> None:
        self.client = membership.client
        self.membership = membership
        self.id = uuid4().hex
        self.sent_function: Future[Any] | None = None
        self.progressed_at = time.monotonic()
        self.longest_gap: float | None = None
        self._pickled_function = cloudpickle.dumps(function)
        self._task_numbers = count()
        if len(self._pickled_function) * membership.threads > MAX_COPIED_BYTES:
            self.send_function()

    @property
    def function_key(self) -> str:
        """The key of `sent_function`, or empty text."""
        return str(self.sent_function.key) if self.sent_function else ""

    def send_function(self) -> None:
        """Put the function on a worker that answers, from which the others fetch it."""
        key = f"send-{uuid4().hex}"
        task = Task(key, pickle.loads, self._pickled_function)
        [self.sent_function] = self._send([task], {key: self._allowed_workers()}, set())

    def submit(
        self, name: str, nodes: Sequence[TaskNode], call_for: CallMaker, workers: Sequence[str] = ()
    ) -> None:
        """Start an attempt at some tasks, in one graph, and set their `future`.

        Args:
            name: Names the batches on the dashboard.
            nodes: The tasks. A child that is not among them has a future already, and one that is comes first.
            call_for: Gives the work of each.
            workers: Those that may run the tasks that are not pinned. By default, all that answer.
        """
        allowed_workers = list(workers) or self._allowed_workers()
        keys: dict[TaskNode, Any] = {}
        tasks = []
        restrictions = {}
        loose_keys = set()
        for node in nodes:
            inputs: list[Any]
            if node.children:
                group = f"merge-{self.id}"
                inputs = [TaskRef(keys.get(child) or _key_of(child)) for child in node.children]
            else:
                group = f"{name}-{self.id}"
                inputs = [self._function_input()]
                node.function_key = self.function_key
            key = keys[node] = (group, next(self._task_numbers))
            call = Task(None, pickle.loads, cloudpickle.dumps(call_for(node)))
            tasks.append(Task(key, operator.call, call, *inputs))
            restrictions[key] = [node.worker] if node.worker else allowed_workers
            if node.preferred_worker:
                restrictions[key] = [node.preferred_worker]
                loose_keys.add(key)
        for node, future in zip(nodes, self._send(tasks, restrictions, loose_keys), strict=True):
            node.future = future

    def note_progress(self) -> None:
        """Record that a task has finished."""
        now = time.monotonic()
        self.longest_gap = max(now - self.progressed_at, self.longest_gap or 0)
        self.progressed_at = now

    def stop(self) -> None:
        """Stop the running tasks, so that none still writes when the caller cleans up. Cancelling would not."""
        with suppress(Exception):  # the cluster may be gone, or a worker frozen
            if self.client.status == "running":
                self.client.run(
                    stop_pass,
                    self.id,
                    STOP_SECONDS,
                    workers=self.membership.answering,
                    on_error="ignore",
                    callback_timeout=STOP_SECONDS + 1,
                )

    def _allowed_workers(self) -> list[str]:
        """None are named unless some must be avoided, so that workers which join later can take tasks."""
        return list(self.membership.usable) if self.membership.silent else []

    def _function_input(self) -> Any:
        if self.sent_function:
            return TaskRef(self.sent_function.key)
        return Task(None, pickle.loads, self._pickled_function)

    def _send(
        self, tasks: list[Task], restrictions: dict[Any, list[str]], loose_keys: set[Any]
    ) -> list[Future[Any]]:
        """The annotations are functions of a task's key, and of built-in types so that any scheduler loads them."""
        keys = [task.key for task in tasks]
        # Dask would hash all the content of a plain dictionary, to name it.
        graph = HighLevelGraph.from_collections(self.id, dict(zip(keys, tasks, strict=True)))
        annotations: dict[str, Any] = {}
        if any(restrictions.values()):
            annotations["workers"] = defaultdict(list, restrictions).__getitem__
            annotations["allow_other_workers"] = loose_keys.__contains__
        with dask.annotate(**annotations), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return list(self.client.get(graph, keys, sync=False))


def _key_of(node: TaskNode) -> Any:
    assert node.future
    return node.future.key
