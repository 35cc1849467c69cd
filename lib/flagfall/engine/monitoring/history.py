"""The statuses and logs of jobs as files, which outlive their cluster."""

from pathlib import Path
from urllib.parse import quote
from uuid import uuid4

import msgspec
from msgspec import Struct

from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.job_status import JobStatus, LogLine, newest_first
from flagfall.errors import UserError, first_line
from flagfall.events import Listener, Notice, ignore


class _Record(Struct):
    """One file of the history."""

    status: JobStatus
    log: list[LogLine]


class History:
    """A `folder` with a JSON file for each job. `listener` is told, once, if it cannot be written."""

    def __init__(self, folder: Path, listener: Listener = ignore) -> None:
        self.folder = folder
        self._listener = listener
        self._has_warned = False

    def statuses(self) -> list[JobStatus]:
        """Every job's status, newest first. One that has not ended, and has not been saved lately, is lost."""
        return newest_first(_status_in(_read(file)) for file in self.folder.glob("*.json"))

    def status(self, identifier: str) -> JobStatus | None:
        """The status of the job `identifier`, or None if the history has no such job."""
        record = self._record(identifier)
        return _status_in(record) if record else None

    def log(self, identifier: str) -> list[LogLine]:
        """The lines that the job `identifier` has logged."""
        record = self._record(identifier)
        return record.log if record else []

    def save(self, job: JobStatus, log: list[LogLine]) -> None:
        """Write the status and the `log` of `job`, all at once, because several processes may do so."""
        temporary = self.folder / f".{uuid4().hex}.partial"
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            try:
                temporary.write_bytes(msgspec.json.encode(_Record(job, log)))
                temporary.replace(self._file(job.id))
            finally:
                temporary.unlink(missing_ok=True)
        except OSError as error:
            self._warn(error)

    def copy_from(self, cluster: ClusterJobs, jobs: list[JobStatus]) -> None:
        """Save those of the `jobs` of `cluster` that have changed since they were last saved."""
        for job in jobs:
            saved = self._record(job.id)
            if not saved or saved.status.updated < job.updated:
                self.save(job, cluster.log(job.id))

    def _file(self, identifier: str) -> Path:
        return self.folder / f"{quote(identifier, safe='')}.json"  # a job's name may hold a slash

    def _record(self, identifier: str) -> _Record | None:
        file = self._file(identifier)
        return _read(file) if file.is_file() else None

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            remedy = "Set FLAGFALL_CLUSTER to a folder that can be written"
            self._listener(Notice(f"Cannot keep the history in {self.folder}: {error.strerror}. {remedy}."))


def _read(file: Path) -> _Record:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Record)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"Cannot read the job's record {file}: {first_line(error)}. Delete it.") from error


def _status_in(record: _Record) -> JobStatus:
    job = record.status
    if not job.has_ended and job.is_silent:
        return job.lost("Its cluster has gone, or is not the one that was asked.")
    return job
