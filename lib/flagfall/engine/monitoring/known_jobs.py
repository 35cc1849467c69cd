"""The jobs that `status` and `logs` show: those of a cluster, and those in the history."""

import time
from collections.abc import Iterator

from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_status import JobStatus, LogLine, last_line, newest_first
from flagfall.errors import UserError, suggest

FOLLOW_SECONDS = 0.2  # between two looks at a job that is followed


class KnownJobs:
    """The jobs of `cluster`, which is None if none answers, and of `history`.

    The cluster's word comes first. Each ended job that is read from it is copied into the history.
    """

    def __init__(self, cluster: ClusterJobs | None, history: History) -> None:
        self._cluster = cluster
        self._history = history

    def statuses(self) -> list[JobStatus]:
        """Every job's status, newest first."""
        on_cluster = self._cluster.statuses() if self._cluster else []
        self._keep_ended(on_cluster)
        by_identifier = {job.id: job for job in [*self._history.statuses(), *on_cluster]}
        return newest_first(by_identifier.values())

    def status(self, identifier: str) -> JobStatus:
        """The status of the job `identifier`. Raises a `UserError` if there is no such job."""
        if self._cluster and (job := self._cluster.status(identifier)):
            self._keep_ended([job])
            return job
        if job := self._history.status(identifier):
            return job
        known = [job.id for job in self.statuses()]
        advice = suggest(identifier, known) if known else "It has none."
        raise UserError(f"The cluster knows no job {identifier}. {advice}")

    def follow(self, identifier: str) -> Iterator[JobStatus]:
        """Yield the status of the job `identifier` again and again. The last is the one with which it ended."""
        while not (job := self.status(identifier)).has_ended:
            yield job
            time.sleep(FOLLOW_SECONDS)
        yield job

    def log(self, job: JobStatus) -> list[LogLine]:
        """The log of `job`, with a last line that says how it ended, if it has."""
        lines = self._cluster.log(job.id) if self._cluster else []
        lines = lines or self._history.log(job.id)
        return [*lines, last_line(job)] if job.has_ended else lines

    def _keep_ended(self, jobs: list[JobStatus]) -> None:
        # Not the others, because an older status could overwrite what their drivers save.
        if self._cluster:
            self._history.copy_from(self._cluster, [job for job in jobs if job.has_ended])
