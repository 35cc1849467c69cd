"""Start a gang's ranks all at once, and start them all again when one is lost."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Future, wait

from flagfall.engine.gang.rank import Message
from flagfall.engine.gang.supervisor import Supervisor, exchange
from flagfall.engine.membership import Membership
from flagfall.engine.sealed_tasks import sealed
from flagfall.engine.worker_slots import WorkerLeft, WorkerSlot
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice

MAX_ATTEMPTS = 5
POLL_SECONDS = 0.05
CAUSE_SECONDS = 1.5  # one rank's death makes the others fail, so an error waits this long for its cause
STOP_SECONDS = 5  # how long the supervisors of a finished gang get to end


def run_gang(
    membership: Membership,
    stage: str,
    entry: str,
    payload: Any,
    worker_slots: Callable[[], list[WorkerSlot]],
    listener: Listener,
) -> Any:
    """See `Engine.gang`. After a loss the gang starts again, and `entry` resumes from its own checkpoint.

    Raises:
        UserError: If the gang is lost `MAX_ATTEMPTS` times.
    """
    for _ in range(MAX_ATTEMPTS):
        try:
            return _Gang(membership, worker_slots(), listener).run(stage, entry, payload)
        except (_RankLost, WorkerLeft) as error:
            cause = first_line(error)
            listener(Notice(f"{cause}. Training goes on from its last checkpoint."))
    raise UserError(
        f"Training was cut off {MAX_ATTEMPTS} times. The last time: {cause}. If memory ran out, give the "
        "workers more. The same command resumes from the last checkpoint."
    )


class _RankLost(Exception):
    """A rank or its worker is gone, through no fault of the work."""


class _Gang:
    """One attempt. The driver polls the workers, which also tells them that it is still there."""

    def __init__(self, membership: Membership, slots: Sequence[WorkerSlot], listener: Listener) -> None:
        self._membership = membership
        self._client = membership.client
        self._slots = slots
        self._listener = listener
        self._name = uuid4().hex
        self._workers = sorted({slot.worker for slot in slots})
        self._supervisors: list[Future[Any]] = []  # by rank
        self._results: dict[int, Any] = {}  # by rank
        self._errors: list[tuple[float, Exception]] = []  # each with the time at which it was raised
        self._undelivered: dict[int, Any] = {}  # what rank 0 has shared, by the ranks still to get it

    def run(self, stage: str, entry: str, payload: Any) -> Any:
        """Returns rank 0's result. No rank outlives this call."""
        try:
            self._start(stage, entry, cloudpickle.dumps(payload))
            self._await_ranks()
            return self._results[0]
        finally:
            self._stop()

    @property
    def _is_finished(self) -> bool:
        return len(self._results) == len(self._slots)

    def _start(self, stage: str, entry: str, payload: bytes) -> None:
        ranks_by_worker = Counter(slot.worker for slot in self._slots)
        for index, slot in enumerate(self._slots):
            share = slot.divided(ranks_by_worker[slot.worker])
            rank_settings = {
                "index": index,
                "count": len(self._slots),
                "threads": share.threads,
                "host": share.host,
                "gpu": share.gpu,
                "memory": share.memory,
            }
            key = f"{stage}-rank-{uuid4().hex}"
            supervisor = Supervisor(self._name, key, entry, rank_settings, payload)
            task = self._client.submit(sealed(supervisor), key=key, workers=[slot.worker])
            self._supervisors.append(task)

    def _await_ranks(self) -> None:
        """Wait for every rank's result, or raise the error that most likely caused the others."""
        deadline = inf
        while not self._is_finished and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._check_for_losses()
            self._exchange_messages()
            for _, error in self._errors:
                if isinstance(error, UserError):
                    raise error
            if self._errors:
                deadline = min(deadline, time.monotonic() + CAUSE_SECONDS)
        if self._errors:
            _, earliest_error = min(self._errors, key=lambda timed_error: timed_error[0])
            raise earliest_error

    def _check_for_losses(self) -> None:
        for index, supervisor in enumerate(self._supervisors):
            if not supervisor.done():
                continue
            if supervisor.status != "finished":
                raise _RankLost(f"Rank {index} was lost with its worker")
            ending = supervisor.result()
            if isinstance(ending, UserError):
                raise ending
            raise _RankLost(f"Rank {index} {ending}")
        # A task that is pinned to a dead worker waits for ever, so only the list of workers shows the loss.
        departed = set(self._workers) - set(self._client.nthreads())
        if departed:
            raise _RankLost(f"Worker {min(departed)} left")

    def _exchange_messages(self) -> None:
        outgoing = dict(self._undelivered)
        replies = self._membership.run_on(
            self._workers, exchange, self._name, outgoing, stop=False, on_error="return"
        )
        for worker, messages_by_rank in replies.items():
            if isinstance(messages_by_rank, BaseException):
                raise _RankLost(f"Worker {worker} does not answer")
            for index, messages in messages_by_rank.items():
                if index in outgoing:
                    del self._undelivered[index]
                for message in messages:
                    self._handle(index, message)

    def _handle(self, index: int, message: Message) -> None:
        kind, value = message
        if kind == "event":
            self._listener(value)
        elif kind == "share":
            self._undelivered = dict.fromkeys(range(1, len(self._slots)), value)
        elif kind == "result":
            self._results[index] = value
        else:
            self._errors.append(value)

    def _stop(self) -> None:
        with suppress(Exception):
            present = set(self._workers) & set(self._client.nthreads()) - self._membership.silent
            if present:
                self._membership.run_on(list(present), exchange, self._name, {}, stop=True, on_error="ignore")
            if self._is_finished:
                wait(self._supervisors, STOP_SECONDS)
        with suppress(Exception):
            self._client.cancel(self._supervisors)
