"""How a reduction is cut into Dask tasks, for the cluster that will run it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil

from distributed import Future

from flagfall.engine.merge_tree import cut

# The driver and the scheduler spend this on each task, one task at a time.
OVERHEAD_SECONDS = 0.003
TASK_SECONDS = 0.75  # the length to aim for on a small cluster: the overhead is then under half a per cent
SCHEDULER_LOAD = 0.3  # on a large one, tasks grow until the scheduler is busy for this share of the time
GUESS_MARGIN = 10  # a pass may take this many times its guess, and too few tasks cost more than too many
MAX_TASKS = 2048  # of a pass, unless that is fewer than `MAX_TASKS_PER_THREAD`
MAX_TASKS_PER_THREAD = 16
MAX_SHARED_OUT_PER_THREAD = 8  # more tasks wait in Dask's queue, for whichever worker is free
MAX_FAN_IN = 16  # how many tasks' results one task merges
MERGED_BYTES = 32 << 20  # the fan-in shrinks, down to 2, to keep a merge's inputs near this


@dataclass(eq=False)
class TaskNode:
    """One task: a batch of items, or the merge of its children's results.

    Attributes:
        indices: Of the items that it covers.
        children: The tasks whose results it merges. A batch has none.
        worker: The only worker that may run it. By default any may.
        preferred_worker: The worker that it is sent to, and from which an idle one may steal it.
        future: Its latest attempt, until the result is no longer needed.
        function_key: The key of the pass's function that this attempt depends on, if it was sent apart.
    """

    indices: range
    children: list["TaskNode"] = field(default_factory=list)
    worker: str = ""
    preferred_worker: str = ""
    future: Future[object] | None = None
    function_key: str = ""

    @property
    def is_finished(self) -> bool:
        """Whether the latest attempt has succeeded, and its result is on a worker."""
        return self.future is not None and self.future.status == "finished"

    def frontier(self) -> Iterator["TaskNode"]:
        """Yield, in the items' order, the highest finished tasks and the batches that lie below none of them."""
        if self.is_finished or not self.children or self.children[0].future is None:
            yield self
            return
        for child in self.children:
            yield from child.frontier()

    def release_children(self) -> None:
        """Let the workers drop the results of all tasks below this one."""
        for child in self.children:
            if child.future is not None:
                child.future = None
                child.release_children()


def plan_reduction(
    size: int, seconds: float, result_bytes: int, workers: dict[str, int], pinned: bool
) -> TaskNode:
    """Plan the tasks of `Engine.reduce`, which explains `seconds`, `result_bytes` and `pinned`.

    Args:
        size: How many items there are.
        seconds: The whole pass's time on one thread.
        result_bytes: The size of one result.
        workers: The threads of each worker, by address.
        pinned: Whether each worker gets a fixed stretch of the items.

    Returns:
        The task that merges all others.
    """
    threads = sum(workers.values())
    count = min(_batch_count(seconds, threads), size)
    fan_in = max(2, min(MERGED_BYTES // max(result_bytes, 1), MAX_FAN_IN))
    if pinned:
        nodes = _pinned_batches(size, count, workers)
    else:
        if fan_in == 2:  # each task then holds one result, and not one for each of several subtrees
            count = min(1 << (count - 1).bit_length(), size)
        nodes = [TaskNode(indices) for indices in cut(range(size), count)]
        if threads <= count <= MAX_SHARED_OUT_PER_THREAD * threads:
            _share_out(nodes, workers)
    while len(nodes) > 1:
        groups = cut(range(len(nodes)), ceil(len(nodes) / fan_in))
        nodes = [_merging(nodes[group.start : group.stop]) for group in groups]
    return nodes[0]


def _batch_count(seconds: float, threads: int) -> int:
    """The same number for each thread, unless the pass is so short that starting tasks would take longer."""
    # With n tasks a pass takes seconds / n + n * overhead, which is least at this n.
    quickest = (GUESS_MARGIN * seconds / OVERHEAD_SECONDS) ** 0.5
    if quickest < threads:
        return max(round(quickest), 1)
    task_seconds = max(TASK_SECONDS, threads * OVERHEAD_SECONDS / SCHEDULER_LOAD)
    tasks_per_thread = ceil(seconds / threads / task_seconds)
    return threads * min(tasks_per_thread, max(MAX_TASKS // threads, MAX_TASKS_PER_THREAD))


def _pinned_batches(size: int, count: int, workers: dict[str, int]) -> list[TaskNode]:
    """A worker's stretch follows its threads alone, so it is the same in every pass over these items."""
    all_threads = sum(workers.values())
    batches = []
    threads_before = 0
    for worker, threads in workers.items():
        start = size * threads_before // all_threads
        threads_before += threads
        stretch = range(start, size * threads_before // all_threads)
        if stretch:
            parts = min(ceil(count * threads / all_threads), len(stretch))
            batches += [TaskNode(indices, worker=worker) for indices in cut(stretch, parts)]
    return batches


def _share_out(batches: list[TaskNode], workers: dict[str, int]) -> None:
    """Give each thread as many batches. Dask's queue gives some one more, which a pass of few tasks waits for.

    Neighbours go to one worker, so that most merges fetch nothing.
    """
    worker_of_thread = [worker for worker, threads in workers.items() for _ in range(threads)]
    for index, batch in enumerate(batches):
        batch.preferred_worker = worker_of_thread[index * len(worker_of_thread) // len(batches)]


def _merging(nodes: list[TaskNode]) -> TaskNode:
    if len(nodes) == 1:
        return nodes[0]
    return TaskNode(range(nodes[0].indices.start, nodes[-1].indices.stop), nodes)
