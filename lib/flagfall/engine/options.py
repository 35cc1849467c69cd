"""Which cluster a job runs on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, get_args

from flagfall.engine.passes import Engine, Threads
from flagfall.errors import UserError
from flagfall.events import Listener

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class ClusterOptions:
    """An existing cluster, or the shape of a local one. By default: one worker, in this process."""

    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    threads: int | None = None
    memory_limit: str | None = None
    device: Device = "auto"

    def __post_init__(self) -> None:
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and count < 1:
                raise UserError(f"--{name} must be at least 1, but is {count}.")
        if self.device not in get_args(Device):
            raise UserError(f"The device must be auto, cpu or gpu, but is {self.device!r}.")
        if self.scheduler and self.scheduler_file:
            raise UserError("Give --scheduler or --scheduler-file, not both.")
        if (self.scheduler or self.scheduler_file) and self.shapes_local_cluster:
            raise UserError(
                "--workers, --threads and --memory-limit shape a local cluster, so they cannot go with "
                "a scheduler. Leave them out, and size that cluster where it is started."
            )

    @property
    def shapes_local_cluster(self) -> bool:
        return bool(self.workers or self.threads or self.memory_limit)


@contextmanager
def light_engine(options: ClusterOptions, listener: Listener) -> Iterator[Engine]:
    """For one or two passes: a cluster if one is asked for or already current, and plain threads otherwise."""
    in_use = "distributed" in sys.modules or "DASK_SCHEDULER_ADDRESS" in os.environ
    if (
        options.scheduler
        or options.scheduler_file
        or options.workers
        or options.memory_limit
        or (in_use and _has_cluster(options))
    ):
        from flagfall.engine.cluster.connect import connect

        with connect(options, listener) as cluster:
            yield cluster
    else:
        with Threads(options.threads) as threads:
            yield threads


def _has_cluster(options: ClusterOptions) -> bool:
    from flagfall.engine.cluster.connect import configured_address, current_client

    return not options.threads and bool(current_client() or configured_address())
