"""The jobs that a scheduler knows of. They lie in its metadata as plain values, so it does not need Flagfall."""

from typing import TYPE_CHECKING, Any

import msgspec

from flagfall.engine.monitoring.job_status import JobStatus, LogLine, newest_first

if TYPE_CHECKING:
    from distributed import Client, Scheduler

# Keys in the scheduler's metadata. Below each is an entry for each job's ID.
JOBS_KEY = "flagfall-jobs"
LOGS_KEY = "flagfall-logs"
CANCELLED_KEY = "flagfall-cancelled"


class ClusterJobs:
    """Reads and writes the jobs of a `scheduler`, which is given as a client or, in its own process, as itself."""

    def __init__(self, scheduler: "Client | Scheduler") -> None:
        self._scheduler: Any = scheduler

    def statuses(self) -> list[JobStatus]:
        """Every job's status, newest first. A running job whose driver has fallen silent is lost."""
        posted = list(self._scheduler.get_metadata([JOBS_KEY], {}).values())
        return newest_first(map(_read_status, posted))

    def status(self, identifier: str) -> JobStatus | None:
        """The status of the job `identifier`, or None if the scheduler has no such job."""
        posted = self._scheduler.get_metadata([JOBS_KEY, identifier], None)
        return _read_status(posted) if posted else None

    def log(self, identifier: str) -> list[LogLine]:
        """The lines that the job `identifier` has logged."""
        return msgspec.convert(self._scheduler.get_metadata([LOGS_KEY, identifier], []), list[LogLine])

    def post(self, job: JobStatus) -> None:
        """Store the status of `job`."""
        self._scheduler.set_metadata([JOBS_KEY, job.id], job.as_dict())

    def post_log(self, identifier: str, log: list[LogLine]) -> None:
        """Store the whole `log` of the job `identifier`."""
        self._scheduler.set_metadata([LOGS_KEY, identifier], msgspec.to_builtins(log))

    def cancel(self, job: JobStatus) -> None:
        """Ask `job` to stop, which it does at one of its next events. A queued job is cancelled at once."""
        self._scheduler.set_metadata([CANCELLED_KEY, job.id], True)
        if job.state == "queued":
            self.post(job.ended_now("cancelled"))

    def is_cancelled(self, identifier: str) -> bool:
        """Whether the job `identifier` has been asked to stop."""
        return self._scheduler.get_metadata([CANCELLED_KEY, identifier], False)


def _read_status(posted: dict[str, Any]) -> JobStatus:
    job = JobStatus.from_dict(posted)
    if job.state == "running" and job.is_silent:
        return job.lost("Its driver has gone.")
    return job
