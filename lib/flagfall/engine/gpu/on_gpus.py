"""Passes whose tasks each use a GPU."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self
from uuid import uuid4

from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import NO_GPU, Probe, current_gpu, installed_gpus
from flagfall.engine.passes import Engine, Item, Result, Threads
from flagfall.engine.worker_slots import LOOPBACK, WorkerLeft, WorkerSlot
from flagfall.errors import UserError
from flagfall.events import Listener

PATIENCE_SECONDS = 60  # how long to wait for another worker with a GPU, after the last has left
POLL_SECONDS = 0.5
MAX_ATTEMPTS = 3  # of a task whose worker dies

# Which GPUs a worker sees: its CUDA_VISIBLE_DEVICES, and how many the driver counts.
VisibleGpus = tuple[str, int]


class NoGpu(Exception):
    """No worker can use a GPU. The text says why."""


@dataclass
class _PinnedTask:
    """A task on one GPU, with all that is needed to submit it again on another."""

    name: str
    function: Any
    batch: Sequence[Any]
    slot: WorkerSlot
    handle: Any  # the task in the underlying engine


class OnGpus(Engine):
    """The GPUs of another engine's workers, for one job. A task runs only on the worker that has its GPU.

    Every pass gives its batches to the GPUs in the same order, so an item finds what it left on its GPU in an
    earlier pass. Make one with `find` or `of_this_task`, and `release` it afterwards.
    """

    def __init__(self, host: Engine, probe: Probe) -> None:
        self._host = host
        self._workers = host.for_gpus()
        self._probe = probe
        self._job = uuid4().hex
        self._task_numbers = count()
        self.is_ours = self._workers.is_ours
        self._use({})

    @classmethod
    def find(cls, engine: Engine, probe: Probe) -> Self:
        """The engine on every GPU of those workers of `engine` on which `probe` succeeds.

        Raises:
            NoGpu: If there is none.
        """
        on_gpus = cls(engine, probe)
        try:
            on_gpus._find_gpus()
        except NoGpu:
            on_gpus.release()
            raise
        return on_gpus

    @classmethod
    def of_this_task(cls) -> Self:
        """The engine on the running task's GPU, for a task that runs passes of its own there."""
        name = "this task's GPU"
        slot = WorkerSlot("", LOOPBACK, threads=1, gpu=current_gpu.get())
        on_gpus = cls(Threads(1), lambda: [name])
        on_gpus._use({slot: name})
        return on_gpus

    @property
    def host(self) -> Engine:
        """The engine that this one was made from."""
        return self._host

    def release(self) -> None:
        """Free what the job keeps on the GPUs."""
        with suppress(Exception):  # on a worker that cannot be reached, it expires by itself
            self._workers.on_each_worker(partial(gpu_memory.release, self._job))

    def worker_slots(self) -> list[WorkerSlot]:
        """One slot for each GPU. If a worker has left, the GPUs are found anew."""
        present_workers = {slot.worker for slot in self._workers.worker_slots()}
        if any(slot.worker not in present_workers for slot in self._slots):
            self._replace_lost_gpus()
        return self._slots

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        """See `Engine.gang`."""
        return self._workers.gang(stage, entry, payload, worker_slots, listener)

    def span(self, *names: str) -> AbstractContextManager[Any]:
        """See `Engine.span`."""
        return self._workers.span(*names)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        """See `Engine.map`. While the function runs, `current_gpu` is set and `gpu_memory.keep` works."""
        self._task_numbers = count()
        return super().map(name, self.broadcast(function), items, seconds)

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        if len(items) <= len(self._slots):
            return [[item] for item in items]
        return super()._batches(items, seconds)

    def broadcast(self, function: Callable[[Item], Result]) -> Any:
        """See `Engine.broadcast`. The function that is sent takes a GPU's index together with each item."""
        return self._workers.broadcast(partial(_run_on_gpu, self._job, function))

    def submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> _PinnedTask:
        """See `Engine.submit`. The task goes to the next GPU in turn."""
        slot = self._slots[next(self._task_numbers) % len(self._slots)]
        items_with_gpu = [(slot.gpu, item) for item in batch]
        handle = self._workers.submit(name, function, items_with_gpu, slot.worker)
        return _PinnedTask(name, function, batch, slot, handle)

    def collect(self, task: _PinnedTask, worker: str = "") -> list[Any]:
        """See `Engine.collect`. A task whose worker has left is run again on another GPU."""
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._workers.collect(task.handle, task.slot.worker)
            except WorkerLeft:
                if task.slot in self._slots:  # otherwise an earlier task has already met this loss
                    self._replace_lost_gpus()
                task = self.submit(task.name, task.function, task.batch)
        raise UserError(
            "Workers with GPUs died again and again on the same task, most likely for lack of memory. "
            "Raise --memory-limit or lower --threads, and run the same command again."
        )

    def abandon(self, tasks: Iterable[_PinnedTask]) -> None:
        """See `Engine.abandon`."""
        self._workers.abandon([task.handle for task in tasks])

    def _use(self, gpu_names: dict[WorkerSlot, str]) -> None:
        self._slots = list(gpu_names)
        self.gpus = tuple(gpu_names.values())
        self.threads = max(1, sum(slot.threads for slot in self._slots))

    def _find_gpus(self) -> None:
        """Share the GPUs among the workers, and share them again without any worker that fails the probe.

        Only workers that would get a GPU are probed, because a probe takes time and GPU memory.
        """
        visible = self._workers.on_each_worker(_visible_gpus)
        workers_with_gpus = {worker for worker, (_, gpu_count) in visible.items() if gpu_count}
        candidates = [slot for slot in self._workers.worker_slots() if slot.worker in workers_with_gpus]
        reason = NO_GPU
        while candidates:
            slots = assign_gpus(candidates, visible)
            answers = self._probe_workers(slots)
            failures = {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
            if not failures:
                self._use({slot: answers[slot.worker][slot.gpu or 0] for slot in slots})
                return
            reason = next(iter(failures.values()))
            candidates = [slot for slot in candidates if slot.worker not in failures]
        raise NoGpu(reason)

    def _probe_workers(self, slots: list[WorkerSlot]) -> dict[str, list[str] | str]:
        """Run the probe on each worker's first GPU. Returns the answers by worker."""
        first_gpus = {slot.worker: slot.gpu for slot in reversed(slots)}
        run_probe = self.broadcast(_run_probe)
        tasks = {}
        for worker, gpu in first_gpus.items():
            tasks[worker] = self._workers.submit("probe", run_probe, [(gpu, self._probe)], worker)
        answers: dict[str, list[str] | str] = {}
        for worker, task in tasks.items():
            try:
                [answer] = self._workers.collect(task, worker)
            except WorkerLeft:
                answer = f"worker {worker} died when it tried its GPU"
            answers[worker] = answer
        return answers

    def _replace_lost_gpus(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(NoGpu):
                self._find_gpus()
                return
            if time.monotonic() > deadline:
                raise UserError(
                    "Every worker with a GPU has left. Start some, and run the same command again."
                )
            time.sleep(POLL_SECONDS)


def assign_gpus(workers: list[WorkerSlot], visible: dict[str, VisibleGpus]) -> list[WorkerSlot]:
    """Give each GPU to one worker. Workers that see the same GPUs get them in turn, so one may get several.

    Args:
        workers: One slot for each worker.
        visible: The GPUs that each worker sees, by its address.

    Returns:
        One slot for each GPU, with an equal share of its worker's threads and memory.
    """
    groups: dict[tuple[str, VisibleGpus], list[WorkerSlot]] = defaultdict(list)
    for slot in workers:
        groups[slot.host, visible[slot.worker]].append(slot)

    gpu_slots = []
    for (_, (_, gpu_count)), group in groups.items():
        for gpu in range(gpu_count):
            owner = group[gpu % len(group)]
            gpu_slots.append(owner._replace(gpu=gpu))

    gpus_by_worker = Counter(slot.worker for slot in gpu_slots)
    return [slot.divided(gpus_by_worker[slot.worker]) for slot in gpu_slots]


def _visible_gpus() -> VisibleGpus:
    return os.environ.get("CUDA_VISIBLE_DEVICES", ""), installed_gpus()


def _run_on_gpu(job: str, function: Callable[[Item], Result], gpu_and_item: tuple[int, Item]) -> Result:
    gpu, item = gpu_and_item
    with gpu_memory.using_gpu(job, gpu):
        return function(item)


def _run_probe(probe: Probe) -> list[str] | str:
    return probe()
