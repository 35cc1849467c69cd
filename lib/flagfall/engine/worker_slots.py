"""The share of a worker that one rank, or the tasks of one GPU, may use."""

from typing import NamedTuple, Self

LOOPBACK = "127.0.0.1"


class WorkerLeft(Exception):
    """Some work could run only on one worker, which is gone or does not answer."""


class WorkerSlot(NamedTuple):
    """Where a rank or a GPU's task can run.

    Attributes:
        worker: The Dask worker's address. It is empty where there is no cluster.
        host: The IP address of the worker's machine.
        threads: How many threads the slot may use.
        memory: How many bytes the slot may use, or 0 if the worker has no limit.
        gpu: The index of the slot's GPU among those that the worker sees, or None for the CPU.
    """

    worker: str
    host: str
    threads: int
    memory: int = 0
    gpu: int | None = None

    def divided(self, parts: int) -> Self:
        """This slot with its threads and memory cut to one of `parts` equal shares."""
        return self._replace(threads=max(1, self.threads // parts), memory=self.memory // parts)
