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

from flagfall.engine.gang.rank import Message
from flagfall.errors import UserError

WATCH_SECONDS = 0.2
FORSAKEN_SECONDS = 90  # without a word from the driver


@dataclass
class Mailbox:
    process: subprocess.Popen[bytes]
    messages: deque[Message] = field(default_factory=deque)
    stop: Event = field(default_factory=Event)
    heard: float = field(default_factory=time.monotonic)

    def tell(self, value: Any) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # a dead rank is noticed by its watcher
            pickle.dump(value, self.process.stdin)
            self.process.stdin.flush()

    def collect(self) -> None:
        assert self.process.stdout
        with suppress(EOFError, pickle.UnpicklingError, ValueError):
            while True:
                self.messages.append(pickle.load(self.process.stdout))


_MAILBOXES: dict[tuple[str, str, int], Mailbox] = {}


def exchange(gang: str, shared: dict[int, Any], stop: bool, dask_worker: Any) -> dict[int, list[Message]]:
    """Called by the driver: deliver values to this worker's ranks, and take what they have sent."""
    taken = {}
    for (worker, name, index), mailbox in list(_MAILBOXES.items()):
        if (worker, name) == (dask_worker.address, gang):
            mailbox.heard = time.monotonic()
            if index in shared:
                mailbox.tell(shared[index])
            if stop:
                mailbox.stop.set()
                mailbox.process.kill()
            taken[index] = [mailbox.messages.popleft() for _ in range(len(mailbox.messages))]
    return taken


@dataclass(frozen=True, repr=False)
class Supervisor:
    gang: str
    key: str
    entry: str
    settings: dict[str, Any]
    payload: bytes

    def __call__(self) -> str | UserError:
        """Returns why the rank ended."""
        worker = get_worker()
        secede()  # so that a worker can host more ranks than it has threads, and two gangs cannot block each other
        threads = str(self.settings["threads"])
        environment = os.environ | dict.fromkeys(
            ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads
        )
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)  # the nanny's makes each large tensor fresh memory
        environment.setdefault("GOMP_SPINCOUNT", "10000")  # the default starves other jobs on the same cores
        command = [sys.executable, "-P", "-m", "flagfall.engine.gang.rank"]
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
            place = (worker.address, self.gang, self.settings["index"])
            mailbox = _MAILBOXES[place] = Mailbox(process)
            try:
                Thread(target=mailbox.collect, daemon=True).start()
                mailbox.tell((sys.path, self.entry, self.settings, self.payload))
                return self._watch(worker, mailbox, log)
            finally:
                del _MAILBOXES[place]
                process.kill()
                process.wait()

    def _watch(self, worker: Any, mailbox: Mailbox, log: IO[bytes]) -> str | UserError:
        process, limit = mailbox.process, self.settings["memory"]
        while not mailbox.stop.wait(WATCH_SECONDS):
            task = worker.state.tasks.get(self.key)
            if not task or task.state == "cancelled" or worker.status.name.startswith("clos"):
                return "was cancelled"
            if time.monotonic() > mailbox.heard + FORSAKEN_SECONDS:
                return "lost its driver"
            if process.poll() is not None:
                log.seek(0)
                return f"ended with status {process.returncode} {log.read()[-300:].decode(errors='replace')}".strip()
            with suppress(psutil.Error):
                if limit and (used := psutil.Process(process.pid).memory_info().rss) > limit:
                    return UserError(
                        f"A training rank took {used / 1e6:,.0f} MB, but its worker's memory limit leaves it "
                        f"{limit / 1e6:,.0f} MB. Raise --memory-limit, or use fewer ranks or a smaller batch."
                    )
        return "was stopped"
