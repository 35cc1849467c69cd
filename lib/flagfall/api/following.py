"""The status and the logs of a cluster's jobs, which stay in the history once the cluster has gone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from flagfall.engine.cluster.connect import persistent_client
from flagfall.engine.cluster.persistent import history_for
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.history import History
from flagfall.engine.monitoring.job_status import JobStatus, StageStatus
from flagfall.engine.monitoring.known_jobs import KnownJobs
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError
from flagfall.events import Advanced, Listener, Measured, Notice, PassStarted, Resumed, Timed, ignore


def status(
    identifier: str | None = None, *, follow: bool = False, listener: Listener = ignore, **cluster: Any
) -> list[dict[str, Any]]:
    """List the jobs of a cluster and of the history.

    Args:
        identifier: The `id` of one job. By default, all are listed.
        follow: Whether to wait until that job, or else the newest, has ended. Only it is then returned.
        listener: Called with the progress of a job that is followed, and told if no cluster answers.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Returns:
        A dictionary for each job, newest first, with its `id`, `owner`, `input`, its run folder `out`, when it
        `started`, its `stage`, the scores in its `result`, any `error`, and its `state`: "queued", "running",
        "finished", "failed", "cancelled" or "lost".

    Example:
        >>> [job["id"] for job in flagfall.status() if job["state"] == "running"]
    """
    with _known_jobs(ClusterOptions(**cluster), listener) as known:
        jobs = [known.status(identifier)] if identifier else known.statuses()
        if not (follow and jobs):
            return [job.as_dict() for job in jobs]

        replayed: list[StageStatus] = []
        for job in known.follow(jobs[0].id):
            _replay(replayed, job, listener)
            replayed = job.stages
        return [job.as_dict()]


def logs(
    identifier: str, *, follow: bool = False, listener: Listener = ignore, **cluster: Any
) -> Iterator[dict[str, Any]]:
    """Read a job's log: its notices, its stages, and how it ended.

    Args:
        identifier: The job's `id`.
        follow: Whether to go on yielding new lines until the job has ended.
        listener: Is told if no cluster answers.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Yields:
        A dictionary for each line, with its `time` in seconds since 1970 and its `text`.

    Example:
        >>> for line in flagfall.logs("taxi-3fa2c1", follow=True):
        ...     print(line["text"])
    """
    with _known_jobs(ClusterOptions(**cluster), listener) as known:
        lines_yielded = 0
        for job in known.follow(identifier):
            log = known.log(job)
            yield from map(msgspec.structs.asdict, log[lines_yielded:])
            lines_yielded = len(log)
            if not follow:
                return


@contextmanager
def _known_jobs(options: ClusterOptions, listener: Listener) -> Iterator[KnownJobs]:
    history = history_for(options, listener)
    with ExitStack() as stack:
        try:
            on_cluster = ClusterJobs(stack.enter_context(persistent_client(options)))
        except UserError as error:
            if not _can_answer_alone(history, options):
                raise
            listener(Notice(f"{error} What follows is from the history in {history.folder}."))
            on_cluster = None
        yield KnownJobs(on_cluster, history)


def _can_answer_alone(history: History, options: ClusterOptions) -> bool:
    """A mistyped address or scheduler file must be an error, and not a list of another cluster's jobs."""
    if options.scheduler:
        return False
    if options.scheduler_file and Path(options.scheduler_file).absolute().parent != history.folder.parent:
        return False
    return bool(history.statuses())


def _replay(before: list[StageStatus], now: JobStatus, listener: Listener) -> None:
    """Send the events that lead from the stages that were posted `before` to those of `now`."""
    # A driver that starts again on another worker begins with no stages.
    first = max(min(len(before), len(now.stages)) - 1, 0)
    for index, stage in enumerate(now.stages[first:], first):
        if index < len(before) and _is_same_pass(before[index], stage):
            listener(Advanced(stage.done - before[index].done))
        else:
            listener(PassStarted(stage.name, stage.total, stage.detail, stage.unit))
            listener(Resumed(stage.done))
        listener(Timed(stage.rate, stage.seconds))
        if now.curve and stage.name == "fit":
            step, value = now.curve[-1]
            listener(Measured(now.measure, step, value))


def _is_same_pass(before: StageStatus, now: StageStatus) -> bool:
    is_alike = (before.name, before.detail, before.total) == (now.name, now.detail, now.total)
    return is_alike and before.done <= now.done
