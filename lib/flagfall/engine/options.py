"""Which cluster a job runs on."""

from dataclasses import dataclass
from typing import Literal, get_args

from flagfall.errors import UserError

Device = Literal["auto", "cpu", "gpu"]


@dataclass(frozen=True)
class ClusterOptions:
    """An existing cluster, or the shape of a local one. By default: one worker, in this process.

    Attributes:
        scheduler: The address of an existing cluster's scheduler.
        scheduler_file: A JSON file that holds that address.
        workers: How many worker processes to start on this machine.
        threads: How many threads each local worker has.
        memory_limit: The most memory that each local worker may use, such as "4GB".
        device: Whether models run on the CPU, on GPUs, or on whichever should be faster.
        wait: The most seconds to wait while the cluster has no workers. By default there is no limit.
    """

    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    threads: int | None = None
    memory_limit: str | None = None
    device: Device = "auto"
    wait: float | None = None

    def __post_init__(self) -> None:
        for name, count in (("workers", self.workers), ("threads", self.threads)):
            if count is not None and count < 1:
                raise UserError(f"--{name} must be at least 1, but is {count}.")
        if self.wait is not None and not self.wait >= 0:
            raise UserError(f"--wait must be a number of seconds, but is {self.wait}.")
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
        """Whether an option is set that only a newly started local cluster can honour."""
        return bool(self.workers or self.threads or self.memory_limit)
