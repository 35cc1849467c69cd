"""Passes on a Dask cluster."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

from distributed import Client, Future, KilledWorker

from flagfall.engine.devices import Probe, current_gpu
from flagfall.engine.passes import Engine, Item, Result
from flagfall.errors import UserError

PATIENCE_SECONDS = 60  # how long a job waits while no worker can take a task
CHECK_SECONDS = 2
ABANDON_SECONDS = 5


class Seat(NamedTuple):
    worker: str
    gpu: int = 0


class Cluster(Engine):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.seats: list[Seat] = []
        self._turn = count()
        self._await_workers()

    def on_gpus(self, probe: Probe) -> Engine | str:
        """One worker drives each GPU: a host's workers share out its cards."""
        found = self.client.run(probe)
        if all(isinstance(names, str) for names in found.values()):
            return str(next(iter(found.values()), "there are no workers"))
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        visible = self.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        engine, taken = copy(self), Counter[tuple[str, str]]()
        engine.seats, engine.gpus = [], ()
        for address in sorted(found.keys() & workers.keys() & visible.keys()):
            names, cards = found[address], (workers[address]["host"], visible[address])
            if isinstance(names, list) and taken[cards] < len(names):
                engine.seats.append(Seat(address, taken[cards]))
                engine.gpus += (names[taken[cards]],)
                taken[cards] += 1
        return engine

    def _batches(self, items: Sequence[Item], seconds: float) -> list[Sequence[Item]]:
        self._turn = count()  # so that each pass sends a block to the GPU that already holds it
        return super()._batches(items, seconds)

    def _await_workers(self) -> None:
        """Count the threads that can take work now, waiting a while if there are none."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
            running = [worker["nthreads"] for worker in workers if worker["status"] == "running"]
            if running:
                self.workers, self.threads = len(running), sum(running)
                return
            if time.monotonic() > deadline:
                cause, remedy = (
                    ("Every worker has been paused for lack of memory", "Raise --memory-limit")
                    if workers
                    else ("The cluster has had no workers", "Start some")
                )
                raise UserError(f"{cause} for {PATIENCE_SECONDS} s. {remedy} and run the same command again.")
            time.sleep(0.1)

    def _submit(self, name: str, function: Callable[[Item], Result], batch: Sequence[Item]) -> Future[Any]:
        key = f"{name}-{uuid4().hex}"
        if not self.seats:
            return self.client.submit(_Task(function, batch), key=key)
        seat = self.seats[next(self._turn) % len(self.seats)]
        task = _Task(function, batch, seat.gpu)
        return self.client.submit(task, key=key, workers=[seat.worker], allow_other_workers=True)

    def _collect(self, task: Future[Any]) -> list[Any]:
        while True:
            try:
                results = task.result(timeout=CHECK_SECONDS)
            except TimeoutError:
                if task.status == "error":
                    raise
                self._await_workers()
            except KilledWorker as error:
                raise UserError(
                    "Workers died again and again on the same task, most likely for lack of memory. "
                    "Raise --memory-limit or lower --threads, and run the same command again."
                ) from error
            else:
                if isinstance(results, Exception):
                    raise results
                return results

    def _abandon(self, tasks: Iterable[Future[Any]]) -> None:
        # Cancelling does not stop a thread that has begun, so these short tasks are let finish.
        deadline = time.monotonic() + ABANDON_SECONDS
        for task in tasks:
            with suppress(Exception):
                task.exception(timeout=max(deadline - time.monotonic(), 0.001))


class _Task:
    """One batch of a pass. As a plain object, it is not searched by Dask for keys and futures."""

    def __init__(self, function: Callable[[Any], Any], batch: Sequence[Any], gpu: int = 0) -> None:
        self.function, self.batch, self.gpu = function, batch, gpu

    def __call__(self) -> list[Any] | Exception:
        current_gpu.set(self.gpu)
        try:
            return [self.function(item) for item in self.batch]
        except (UserError, OSError) as error:
            return error  # raised, it would also be logged by the worker, with a traceback
