"""Jobs that run on a cluster without their client."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from flagfall.api.outputs import output_path
from flagfall.engine.cluster.connect import persistent_client
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.cluster.detached import detach
from flagfall.engine.monitoring import job_status
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.tokens import dashboard_address
from flagfall.errors import UserError, writing_to
from flagfall.events import Advanced, Listener, Measured, PassStarted, ignore
from flagfall.pipeline.config.job import Job, JobSource, check_job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.runner import job_identifier, new_folder, run_job
from flagfall.report.job_status import PostedJob
from flagfall.store.outputs import check_run_output
from flagfall.store.run_folder import make_work_folder

FOLLOW_SECONDS = 0.2  # between two looks at a job that is followed


def submit(
    job: JobSource,
    *inputs: str | Path,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    report: bool = True,
    search: bool = False,
    device: Device = "auto",
    **cluster: Any,
) -> job_status.JobStatus:
    """Check a job, and start it on a persistent cluster. It goes on after this process has ended.

    Args:
        job: A built-in job's name, the path of a job file, or the same tables as a dictionary.
        *inputs: Paths, globs, URLs or catalogue names, but not frames. They replace the job's own.
        set: Fields of the job to override, by their dotted keys.
        out: The run folder, which the workers must reach. By default, a new one under `runs`.
        overwrite: Whether another job's result in `out` may be replaced.
        report: Whether to write the HTML report.
        search: Whether to search the job's `[tune]` grid first.
        device: "auto", "cpu" or "gpu".
        **cluster: `scheduler` or `scheduler_file`. By default, the current client's cluster, or the one that
            `flagfall cluster up` started.

    Returns:
        The job's state as `status` gives it, with the address of the `dashboard`.

    Example:
        >>> state = flagfall.submit("taxi", "yellow:2016-01", out="runs/january")
        >>> flagfall.status(state["id"], follow=True)
    """
    if not all(isinstance(item, str | Path) for item in inputs):
        raise UserError("A frame would be gone with its client. Save it as Parquet, and submit that.")
    draft = check_job(job, list(map(str, inputs)), set or {})
    source = open_input(draft.job.data)
    checked = draft.for_input(source)

    with persistent_client(ClusterOptions(**cluster)) as client:
        if out is None:
            path = new_folder(checked.name)
        else:
            path = output_path(out)
            check_run_output(path, [*checked.data.locations, *source.paths])
        with writing_to(path):
            work = make_work_folder(path)
        run_preflight(Cluster(client), source, work, checked.model.extra, checked.model.worker_packages())

        identifier = job_identifier(checked.name)
        drive = partial(
            _drive,
            checked,
            path,
            device,
            overwrite=overwrite,
            report=report,
            search=search,
            identifier=identifier,
        )
        detach(client, job_status.new_state(identifier, checked.name, str(path)), drive)
        state = job_status.read_jobs(client, identifier)[0]
        return state | {"dashboard": dashboard_address(client)}


def status(
    identifier: str | None = None, *, follow: bool = False, listener: Listener = ignore, **cluster: Any
) -> list[job_status.JobStatus]:
    """Ask a cluster for its jobs.

    Args:
        identifier: The `id` of one job. By default, all are listed.
        follow: Whether to wait until that job, or else the newest, has ended. Only it is then returned.
        listener: Called with the progress of a job that is followed.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Returns:
        A dictionary for each job, newest first, with its `id`, its run folder `out`, its `stage`, any `error`,
        and its `state`: "queued", "running", "finished", "failed", "cancelled" or "lost".

    Example:
        >>> [job["id"] for job in flagfall.status() if job["state"] == "running"]
    """
    with persistent_client(ClusterOptions(**cluster)) as client:
        states = job_status.read_jobs(client, identifier)
        if not (follow and states):
            return states

        state = states[0]
        replayed = None
        while (job := PostedJob.of(state)).state not in job_status.ENDED:
            if job.stage:
                _replay(replayed, job, listener)
                replayed = job
            time.sleep(FOLLOW_SECONDS)
            state = job_status.read_jobs(client, job.id)[0]
        return [state]


def cancel(identifier: str, **cluster: Any) -> job_status.JobStatus:
    """Stop a job, and wait until it has stopped. The same job and `out` resume it.

    Args:
        identifier: The job's `id`.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Returns:
        The job's last state, as `status` gives it. A job that had already ended stays as it was.

    Example:
        >>> flagfall.cancel(flagfall.submit("taxi")["id"])["state"]
    """
    with persistent_client(ClusterOptions(**cluster)) as client:
        job_status.read_jobs(client, identifier)  # to refuse a job that the cluster does not know
        job_status.request_cancel(client, identifier)
    return status(identifier, follow=True, **cluster)[0]


def _drive(job: Job, out: Path, device: Device, **options: Any) -> Path:
    """What the worker runs. It opens the input for itself, because the job may have waited in a queue."""
    return run_job(job, open_input(job.data), out, ClusterOptions(device=device), ignore, **options)


def _replay(before: PostedJob | None, now: PostedJob, listener: Listener) -> None:
    """Send the events that lead from one posted state to the next."""
    if before and _is_same_pass(before, now):
        listener(Advanced(now.done - before.done))
    else:
        listener(PassStarted(now.stage, now.total, now.detail, now.unit))
        listener(Advanced(now.done))
    if now.curve and now.stage == "fit":
        step, value = now.curve[-1]
        listener(Measured(now.measure, step, value))


def _is_same_pass(before: PostedJob, now: PostedJob) -> bool:
    is_alike = (before.stage, before.detail, before.total) == (now.stage, now.detail, now.total)
    return is_alike and before.done <= now.done
