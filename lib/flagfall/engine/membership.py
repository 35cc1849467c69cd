"""Which workers a cluster has, which of them have stopped answering, and waiting for the first."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextlib import suppress
from math import inf
from typing import Any, TypeVar

from distributed import Client

from flagfall.engine.worker_slots import WorkerLeft
from flagfall.errors import UserError
from flagfall.events import Listener, Notice

REFRESH_SECONDS = 1  # how often a job looks for workers that have come or gone
SILENT_SECONDS = 15  # without a heartbeat, after which a worker is passed over. They come every 0.5 to 5 s.
PAUSED_SECONDS = 60  # how long a job waits while every worker is paused
FIRST_NOTICE_SECONDS = 2  # a shorter wait is not worth a line
NOTICE_SECONDS = 60
POLL_SECONDS = 0.1
Result = TypeVar("Result")


class Membership:
    """The workers of the cluster of `client`, as the scheduler last listed them.

    Args:
        client: A client of the cluster.
        listener: Is told what is awaited, and of workers that stop answering.
        wait_seconds: How long to wait for a cluster that has no worker that answers.

    Attributes:
        workers: What the scheduler says of each, by address.
        silent: The addresses of those that have sent no heartbeat lately, such as frozen ones.
        usable: The threads of each worker that can take tasks, in the order of the addresses.
    """

    def __init__(self, client: Client, listener: Listener, wait_seconds: float = inf) -> None:
        self.listener = listener
        self.workers: dict[str, Any] = {}
        self.silent: set[str] = set()
        self.usable: dict[str, int] = {}
        self.client = client
        self._wait_seconds = wait_seconds
        self._refreshed_at = -inf
        self._heard_at: dict[str, float] = {}

    @property
    def answering(self) -> list[str]:
        """The addresses of the workers that are not silent, in order."""
        return sorted(self.workers.keys() - self.silent)

    @property
    def threads(self) -> int:
        """The threads of the `usable` workers, and at least 1."""
        return max(sum(self.usable.values()), 1)

    def keep_current(self, needed_worker: str = "") -> None:
        """Like `await_workers`, for any worker or the `needed_worker`, but only if the list is not recent."""
        if time.monotonic() > self._refreshed_at + REFRESH_SECONDS:
            self.await_workers(needed_worker)

    def await_workers(self, needed_worker: str = "") -> None:
        """List the workers, and wait until one can take tasks.

        Args:
            needed_worker: If given, the wait is for this one, and ends at once if it is gone or silent.

        Raises:
            UserError: If the wait is too long.
        """
        start = time.monotonic()
        paused_since = start
        next_notice = FIRST_NOTICE_SECONDS
        while not self._is_ready(needed_worker):
            now = time.monotonic()
            waited = now - start
            if self.answering:
                if now > paused_since + PAUSED_SECONDS:
                    raise _paused_error(needed_worker)
            else:
                paused_since = now
                if waited >= self._wait_seconds:
                    raise UserError(
                        f"The cluster has had no workers that answer for {self._wait_seconds:g} s. "
                        "Start some and run the same command again."
                    )
            if waited > next_notice:
                self.listener(Notice(self._waiting_text(waited)))
                next_notice += NOTICE_SECONDS
            time.sleep(min(POLL_SECONDS + waited / 10, REFRESH_SECONDS))

    def run_on_all(self, function: Callable[..., Result], *arguments: Any) -> dict[str, Result]:
        """Call `function` with the `arguments` on each worker that answers, outside its tasks.

        Returns:
            The results by address, without the workers on which it fails.
        """
        self._refresh()
        while self.answering:
            with suppress(WorkerLeft):
                return self.run_on(self.answering, function, *arguments, on_error="ignore")
        return {}

    def run_on(
        self, workers: list[str], function: Callable[..., Result], *arguments: Any, **options: Any
    ) -> dict[str, Result]:
        """`Client.run` of `function` on these `workers`, with its `arguments` and `options`.

        Raises:
            WorkerLeft: If one of them is gone or falls silent, where `Client.run` would hang.
        """
        request = self.client.run(function, *arguments, workers=workers, asynchronous=True, **options)
        call = in_background(self.client, request)
        try:
            while not futures.wait([call], REFRESH_SECONDS).done:
                self._refresh()
                if missing := set(workers) - set(self.answering):
                    raise WorkerLeft(f"Worker {min(missing)} does not answer")
            return call.result()
        finally:
            call.cancel()

    def _is_ready(self, needed_worker: str) -> bool:
        self._refresh()
        if needed_worker:
            return needed_worker in self.usable or needed_worker not in self.answering
        return bool(self.usable)

    def _refresh(self) -> None:
        if self.client.status != "running":
            raise futures.CancelledError
        earlier = self.workers
        self.workers = dict(self.client.scheduler_info(n_workers=-1).get("workers", {}))
        now = time.monotonic()
        self._refreshed_at = now

        # Only a change in `last_seen` counts, so that the scheduler's clock need not agree with this one.
        for address, worker in self.workers.items():
            if address not in earlier or worker["last_seen"] != earlier[address]["last_seen"]:
                self._heard_at[address] = now
        silent = {address for address in self.workers if now > self._heard_at[address] + SILENT_SECONDS}
        newly_silent = sorted(silent - self.silent)
        self.silent = silent
        self.usable = {
            address: self.workers[address]["nthreads"]
            for address in self.answering
            if self.workers[address]["status"] == "running"
        }
        if self.usable:
            for address in newly_silent:
                text = (
                    f"Worker {address} has not answered for {SILENT_SECONDS:g} s. The others take its work."
                )
                self.listener(Notice(text))

    def _waiting_text(self, waited: float) -> str:
        if self.answering:
            awaited = "a worker that is paused for lack of memory"
        elif self.workers:
            awaited = "a worker to answer"
        else:
            awaited = f"a worker to join the scheduler at {getattr(self.client.scheduler, 'address', '')}"
        minutes = int(waited // 60)
        so_far = f" ({minutes} min so far)" if minutes else ""
        return f"Waiting for {awaited}{so_far}."


def in_background(client: Client, request: Awaitable[Any]) -> futures.Future[Any]:
    """Await `request` in the event loop of `client`, so that the caller can give up if a frozen worker holds it up."""

    async def awaited() -> Any:
        return await request

    return asyncio.run_coroutine_threadsafe(awaited(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def _paused_error(needed_worker: str) -> UserError:
    paused = f"Worker {needed_worker}" if needed_worker else "Every worker"
    return UserError(
        f"{paused} has been paused for lack of memory for {PAUSED_SECONDS} s. "
        "Raise --memory-limit and run the same command again."
    )
