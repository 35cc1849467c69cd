"""A gang: ranks that all run at once, and all start again when one is lost."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, Future, wait

from flagfall.engine.gang.supervisor import Supervisor, exchange
from flagfall.engine.passes import WorkerSlot
from flagfall.errors import UserError
from flagfall.events import Listener

POLL_SECONDS = 0.05
CAUSE_SECONDS = 1.5  # one rank's death makes the others fail, so an error waits this long for its cause
STOP_SECONDS = 5


class RankLost(Exception):
    """A rank or its worker is gone, through no fault of the work."""


class Gang:
    """One attempt. The driver polls the workers, which also tells them that it is still there."""

    def __init__(self, client: Client, worker_slots: Sequence[WorkerSlot], listener: Listener) -> None:
        self.client, self.worker_slots, self.listener = client, worker_slots, listener
        self.name = uuid4().hex
        self.workers = sorted({seat.worker for seat in worker_slots})
        self.tasks: list[Future[Any]] = []
        self.results: dict[int, Any] = {}
        self.errors: list[tuple[float, Exception]] = []
        self.undelivered: dict[int, Any] = {}

    def run(self, stage: str, entry: str, payload: Any) -> Any:
        """Rank 0's result."""
        try:
            self._start(stage, entry, cloudpickle.dumps(payload))
            deadline = float("inf")
            while len(self.results) < len(self.worker_slots) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                self._poll()
                if advice := [error for _, error in self.errors if isinstance(error, UserError)]:
                    raise advice[0]
                if self.errors:
                    deadline = min(deadline, time.monotonic() + CAUSE_SECONDS)
            if self.errors:
                raise min(self.errors, key=lambda each: each[0])[1]
            return self.results[0]
        finally:
            self._stop()

    def _start(self, stage: str, entry: str, payload: bytes) -> None:
        sharing = Counter(seat.worker for seat in self.worker_slots)
        for index, seat in enumerate(self.worker_slots):
            settings = {
                "index": index,
                "count": len(self.worker_slots),
                "threads": max(1, seat.threads // sharing[seat.worker]),
                "host": seat.host,
                "gpu": seat.gpu,
                "memory": seat.memory // sharing[seat.worker],
            }
            key = f"{stage}-rank-{uuid4().hex}"
            self.tasks.append(
                self.client.submit(
                    Supervisor(self.name, key, entry, settings, payload), key=key, workers=[seat.worker]
                )
            )

    def _poll(self) -> None:
        for index, task in enumerate(self.tasks):
            if task.done():
                ending = task.result() if task.status == "finished" else "was lost with its worker"
                raise ending if isinstance(ending, UserError) else RankLost(f"Rank {index} {ending}")
        # A task that is pinned to a dead worker waits for ever, so only the list of workers tells.
        if gone := set(self.workers) - set(self.client.nthreads()):
            raise RankLost(f"Worker {min(gone)} left")
        shared = dict(self.undelivered)
        replies = self.client.run(exchange, self.name, shared, False, workers=self.workers, on_error="return")
        for worker, reply in replies.items():
            if isinstance(reply, BaseException):
                raise RankLost(f"Worker {worker} does not answer")
            for index, messages in reply.items():
                if index in shared:
                    del self.undelivered[index]
                for kind, value in messages:
                    self._take(index, kind, value)

    def _take(self, index: int, kind: str, value: Any) -> None:
        if kind == "event":
            self.listener(value)
        elif kind == "share":
            self.undelivered = dict.fromkeys(range(1, len(self.worker_slots)), value)
        elif kind == "result":
            self.results[index] = value
        else:
            self.errors.append(value)

    def _stop(self) -> None:
        with suppress(Exception):
            present = set(self.workers) & set(self.client.nthreads())
            if present:
                self.client.run(exchange, self.name, {}, True, workers=list(present), on_error="ignore")
            if len(self.results) == len(self.worker_slots):
                wait(self.tasks, STOP_SECONDS)
        with suppress(Exception):
            self.client.cancel(self.tasks)
