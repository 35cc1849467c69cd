"""Passes whose tasks each drive a GPU."""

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
from flagfall.engine.passes import Engine, Item, Result, Threads, WorkerLeft, WorkerSlot
from flagfall.errors import UserError
from flagfall.events import Listener

PATIENCE_SECONDS = 60  # for another worker with a GPU, after the last has left
MAX_ATTEMPTS = 3


class NoGpu(Exception):
    """No worker can use a GPU. The text says why."""


@dataclass
class _Task:
    name: str
    function: Any
    batch: Sequence[Any]
    seat: WorkerSlot
    handle: Any


class OnGpus(Engine):
    """The cards of another engine's workers, for one job. A task runs only on the worker that has its card.

    The first items of every pass go to the cards in order, so an item meets what it left there before.
    """

    def __init__(self, workers: Engine, cards: dict[WorkerSlot, str], probe: Probe) -> None:
        self._workers = workers
        self._host = workers
        self._probe = probe
        self._job = uuid4().hex
        self._turn = count()
        self.is_ours = workers.is_ours
        self._use(cards)

    @classmethod
    def find(cls, engine: Engine, probe: Probe) -> Self:
        """Every card on which `probe` succeeds."""
        workers = engine.for_gpus()
        found = cls(workers, {}, probe)
        found._host = engine
        try:
            found._find_cards()
        except NoGpu:
            found.release()
            raise
        return found

    @classmethod
    def of_this_task(cls) -> Self:
        """For a task on a card, which runs passes of its own there."""
        name = "this task's card"
        seat = WorkerSlot("", "127.0.0.1", threads=1, gpu=current_gpu.get())
        return cls(Threads(1), {seat: name}, lambda: [name])

    @property
    def host(self) -> Engine:
        return self._host

    def release(self) -> None:
        """Give back what the job keeps on the cards."""
        with suppress(Exception):  # on a worker that cannot be reached, it lapses by itself
            self._workers.on_each_worker(partial(gpu_memory.release, self._job))

    def worker_slots(self) -> list[WorkerSlot]:
        """One for each card."""
        present = {seat.worker for seat in self._workers.worker_slots()}
        if any(seat.worker not in present for seat in self._seats):
            self._replace_lost_cards()
        return self._seats

    def gang(
        self,
        stage: str,
        entry: str,
        payload: Any,
        worker_slots: Callable[[], list[WorkerSlot]],
        listener: Listener,
    ) -> Any:
        return self._workers.gang(stage, entry, payload, worker_slots, listener)

    def span(self, *names: str) -> AbstractContextManager[Any]:
        return self._workers.span(*names)

    def map(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], seconds: float
    ) -> Iterator[Result]:
        self._turn = count()
        return super().map(
            name, self._workers._shared(partial(_on_card, self._job, function)), items, seconds
        )

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        if len(items) <= len(self._seats):
            return [[item] for item in items]
        return super()._batches(items, seconds)

    def _submit(self, name: str, function: Any, batch: Sequence[Item], worker: str = "") -> _Task:
        seat = self._seats[next(self._turn) % len(self._seats)]
        handle = self._workers._submit(name, function, [(seat.gpu, item) for item in batch], seat.worker)
        return _Task(name, function, batch, seat, handle)

    def _collect(self, task: _Task, worker: str = "") -> list[Any]:
        for _ in range(MAX_ATTEMPTS):
            try:
                return self._workers._collect(task.handle, task.seat.worker)
            except WorkerLeft:
                if task.seat in self._seats:
                    self._replace_lost_cards()
                task = self._submit(task.name, task.function, task.batch)
        raise UserError(
            "Workers with GPUs died again and again on the same task, most likely for lack of memory. "
            "Raise --memory-limit or lower --threads, and run the same command again."
        )

    def _abandon(self, tasks: Iterable[_Task]) -> None:
        self._workers._abandon([task.handle for task in tasks])

    def _use(self, cards: dict[WorkerSlot, str]) -> None:
        self._seats = list(cards)
        self.gpus = tuple(cards.values())
        self.threads = max(1, sum(seat.threads for seat in cards))

    def _find_cards(self) -> None:
        """Only workers that would get a card are probed, because that takes time and memory on the card."""
        visible = self._workers.on_each_worker(_visible_cards)
        candidates = [seat for seat in self._workers.worker_slots() if visible.get(seat.worker, ("", 0))[1]]
        reason = NO_GPU
        while candidates:
            worker_slots = share_out(candidates, visible)
            answers = self._probe_workers(worker_slots)
            failures = {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
            if not failures:
                self._use({seat: answers[seat.worker][seat.gpu or 0] for seat in worker_slots})
                return
            reason = next(iter(failures.values()))
            candidates = [seat for seat in candidates if seat.worker not in failures]
        raise NoGpu(reason)

    def _probe_workers(self, worker_slots: list[WorkerSlot]) -> dict[str, list[str] | str]:
        first_cards = {seat.worker: seat for seat in reversed(worker_slots)}
        probe = self._workers._shared(partial(_on_card, self._job, _call))
        tasks = {
            worker: self._workers._submit("probe", probe, [(seat.gpu, self._probe)], worker)
            for worker, seat in first_cards.items()
        }
        answers: dict[str, list[str] | str] = {}
        for worker, task in tasks.items():
            try:
                [answers[worker]] = self._workers._collect(task, worker)
            except WorkerLeft:
                answers[worker] = f"worker {worker} died when it tried its GPU"
        return answers

    def _replace_lost_cards(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with suppress(NoGpu):
                return self._find_cards()
            if time.monotonic() > deadline:
                raise UserError(
                    "Every worker with a GPU has left. Start some, and run the same command again."
                )
            time.sleep(0.5)


def share_out(workers: list[WorkerSlot], visible: dict[str, tuple[str, int]]) -> list[WorkerSlot]:
    """A seat for each card. Workers that see the same cards take turns at them, so one may get several."""
    groups: dict[tuple[str, str, int], list[WorkerSlot]] = defaultdict(list)
    for seat in workers:
        groups[seat.host, *visible[seat.worker]].append(seat)
    worker_slots = [
        group[gpu % len(group)]._replace(gpu=gpu)
        for (_, _, cards), group in groups.items()
        for gpu in range(cards)
    ]
    cards_of = Counter(seat.worker for seat in worker_slots)
    return [
        seat._replace(
            threads=max(1, seat.threads // cards_of[seat.worker]), memory=seat.memory // cards_of[seat.worker]
        )
        for seat in worker_slots
    ]


def _visible_cards() -> tuple[str, int]:
    return os.environ.get("CUDA_VISIBLE_DEVICES", ""), installed_gpus()


def _on_card(job: str, function: Callable[[Item], Result], work: tuple[int, Item]) -> Result:
    gpu, item = work
    with gpu_memory.using_card(job, gpu):
        return function(item)


def _call(probe: Probe) -> list[str] | str:
    return probe()
