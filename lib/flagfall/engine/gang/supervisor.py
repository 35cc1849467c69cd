"""The Dask task that starts a rank, relays its messages, watches it and always ends it."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Thread
from typing import IO, Any

import psutil
from distributed import get_worker, secede

from flagfall.engine import worker_disk
from flagfall.engine.gang.rank import Message
from flagfall.errors import UserError

WATCH_SECONDS = 0.2
DRIVER_TIMEOUT_SECONDS = 90  # a rank is ended when the driver has not polled for this long
LOG_TAIL_BYTES = 300  # how much of a dead rank's log is quoted
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass
class _Mailbox:
    """The pipes to and from one rank's process."""

    process: subprocess.Popen[bytes]
    messages: deque[Message] = field(default_factory=deque)  # from the rank, until the driver takes them
    stop: Event = field(default_factory=Event)
    last_polled: float = field(default_factory=time.monotonic)

    def send(self, value: Any) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # a dead rank is noticed by its supervisor
            pickle.dump(value, self.process.stdin)
            self.process.stdin.flush()

    def receive_until_closed(self) -> None:
        assert self.process.stdout
        with suppress(EOFError, pickle.UnpicklingError, ValueError):
            while True:
                self.messages.append(pickle.load(self.process.stdout))

    def take_messages(self) -> list[Message]:
        # One at a time, because another thread may be adding more.
        return [self.messages.popleft() for _ in range(len(self.messages))]


# The running ranks, by worker address, gang and rank index. Several workers may share this process.
_MAILBOXES: dict[tuple[str, str, int], _Mailbox] = {}


def exchange(gang: str, shared: dict[int, Any], stop: bool, dask_worker: Any) -> dict[int, list[Message]]:
    """Deliver values to a worker's ranks, and take what they have sent. The driver runs this on the worker.

    Args:
        gang: The gang's unique name.
        shared: The value to deliver to each rank, by its index.
        stop: Whether to end the ranks.
        dask_worker: The worker, which Dask fills in.

    Returns:
        The new messages of each rank that is running on this worker, by its index.
    """
    messages_by_rank = {}
    for (worker, name, index), mailbox in list(_MAILBOXES.items()):
        if worker != dask_worker.address or name != gang:
            continue
        mailbox.last_polled = time.monotonic()
        if index in shared:
            mailbox.send(shared[index])
        if stop:
            mailbox.stop.set()
            mailbox.process.kill()
        messages_by_rank[index] = mailbox.take_messages()
    return messages_by_rank


@dataclass(frozen=True, repr=False)
class Supervisor:
    """The Dask task for one rank.

    Attributes:
        gang: The gang's unique name.
        key: This task's Dask key, by which it learns that it has been cancelled.
        entry: The function that the rank runs, as "module:name".
        settings: The fields of the `Rank` that the function is given.
        payload: The function's other argument, pickled.
    """

    gang: str
    key: str
    entry: str
    settings: dict[str, Any]
    payload: bytes

    def __call__(self) -> str | UserError:
        """Run the rank. Returns why it ended: words that follow "Rank 0", or an error for the user."""
        worker = get_worker()
        # Give up the worker's thread, so that it can host more ranks than it has threads, and two gangs cannot
        # block each other.
        secede()
        with tempfile.TemporaryFile() as log:
            process = _start_rank_process(self.settings["threads"], worker.local_directory, log)
            mailbox = _Mailbox(process)
            mailbox_key = (worker.address, self.gang, self.settings["index"])
            _MAILBOXES[mailbox_key] = mailbox
            try:
                Thread(target=mailbox.receive_until_closed, daemon=True).start()
                mailbox.send((sys.path, self.entry, self.settings, self.payload))
                return self._watch(worker, mailbox, log)
            finally:
                del _MAILBOXES[mailbox_key]
                process.kill()
                process.wait()

    def _watch(self, worker: Any, mailbox: _Mailbox, log: IO[bytes]) -> str | UserError:
        memory_limit = self.settings["memory"]
        while not mailbox.stop.wait(WATCH_SECONDS):
            if self._is_cancelled(worker):
                return "was cancelled"
            if time.monotonic() > mailbox.last_polled + DRIVER_TIMEOUT_SECONDS:
                return "lost its driver"
            if mailbox.process.poll() is not None:
                return f"ended with status {mailbox.process.returncode} {_tail_of(log)}".strip()
            if memory_limit:
                memory_used = _resident_bytes(mailbox.process.pid)
                if memory_used > memory_limit:
                    return _over_limit_error(memory_used, memory_limit)
        return "was stopped"

    def _is_cancelled(self, worker: Any) -> bool:
        task = worker.state.tasks.get(self.key)
        is_closing = worker.status.name.startswith("clos")  # closing, closing_gracefully or closed
        return not task or task.state == "cancelled" or is_closing


def _start_rank_process(threads: int, disk: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    environment[worker_disk.VARIABLE] = disk
    # Dask sets this for its workers. With it, every large tensor would be fresh memory from the system.
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    environment.setdefault("GOMP_SPINCOUNT", "10000")  # the default starves other jobs on the same cores
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "flagfall.engine.gang.rank"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=environment,
        start_new_session=True,
    )


def _tail_of(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read()[-LOG_TAIL_BYTES:].decode(errors="replace")


def _resident_bytes(pid: int) -> int:
    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:  # it has just ended
        return 0


def _over_limit_error(memory_used: int, memory_limit: int) -> UserError:
    return UserError(
        f"A training rank took {memory_used / 1e6:,.0f} MB, but its worker's memory limit leaves it "
        f"{memory_limit / 1e6:,.0f} MB. Raise --memory-limit, or use fewer ranks or a smaller batch."
    )
