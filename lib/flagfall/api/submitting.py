"""Start jobs that run on a cluster without their client, and stop them or the cluster."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from flagfall.api.outputs import output_path
from flagfall.engine.cluster.connect import persistent_client
from flagfall.engine.cluster.dask_engine import Cluster
from flagfall.engine.cluster.detached import detach
from flagfall.engine.cluster.persistent import history_for
from flagfall.engine.cluster.shutdown import shut_down
from flagfall.engine.monitoring.cluster_jobs import ClusterJobs
from flagfall.engine.monitoring.job_monitor import JobMonitor
from flagfall.engine.monitoring.known_jobs import KnownJobs
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.tokens import dashboard_address
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener, ignore
from flagfall.pipeline.config.job import Job, JobSource, check_job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.runner import new_folder, new_status, run_job
from flagfall.store.outputs import check_run_output
from flagfall.store.run_folder import make_work_folder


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
) -> dict[str, Any]:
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
        The job's status as `status` gives it, with the address of the `dashboard`.

    Example:
        >>> state = flagfall.submit("taxi", "yellow:2016-01", out="runs/january")
        >>> flagfall.status(state["id"], follow=True)
    """
    if not all(isinstance(item, str | Path) for item in inputs):
        raise UserError("A frame would be gone with its client. Save it as Parquet, and submit that.")
    draft = check_job(job, list(map(str, inputs)), set or {})
    source = open_input(draft.job.data)
    checked = draft.for_input(source)

    options = ClusterOptions(**cluster)
    with persistent_client(options) as client:
        if out is None:
            path = new_folder(checked.name)
        else:
            path = output_path(out)
            check_run_output(path, [*checked.data.locations, *source.paths])
        with writing_to(path):
            work = make_work_folder(path)
        if client.nthreads():  # otherwise the job waits in the queue, and checks the workers that come
            with closing(Cluster(client)) as engine:
                run_preflight(engine, source, work, checked.model.extra, checked.model.worker_packages())

        drive = partial(_drive, checked, path, device, overwrite=overwrite, report=report, search=search)
        posted = detach(client, new_status(checked, source, path), drive, history_for(options))
        return posted.as_dict() | {"dashboard": dashboard_address(client)}


def cancel(identifier: str, **cluster: Any) -> dict[str, Any]:
    """Stop a job, and wait until it has stopped. The same job and `out` resume it.

    Args:
        identifier: The job's `id`.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Returns:
        The job's last status, as `status` gives it. A job that had already ended stays as it was.

    Example:
        >>> flagfall.cancel(flagfall.submit("taxi")["id"])["state"]
    """
    options = ClusterOptions(**cluster)
    with persistent_client(options) as client:
        on_cluster = ClusterJobs(client)
        known = KnownJobs(on_cluster, history_for(options))
        job = known.status(identifier)
        if on_cluster.status(identifier):
            on_cluster.cancel(job)
        elif not job.has_ended:
            raise UserError(
                f"Job {identifier} is on another cluster. Give its --scheduler or --scheduler-file."
            )
        *_, ended = known.follow(identifier)
        return ended.as_dict()


def cluster_down(
    *, drain: bool = False, force: bool = False, listener: Listener = ignore, **cluster: Any
) -> list[dict[str, Any]]:
    """Save a cluster's jobs in the history, and stop its workers and its scheduler.

    A cluster that is at work is left alone, with a `UserError`, unless `drain` or `force` is set.

    Args:
        drain: Whether to wait for its work to end.
        force: Whether to cancel its jobs. The same job and `out` resume each.
        listener: Is told which jobs are awaited or cancelled.
        **cluster: `scheduler` or `scheduler_file`, as for `submit`.

    Returns:
        The last status of each job that was awaited or cancelled, as `status` gives it.

    Example:
        >>> flagfall.cluster_down(drain=True)
    """
    if drain and force:
        raise UserError("Give --drain or --force, not both.")
    options = ClusterOptions(**cluster)
    with persistent_client(options) as client:
        jobs = shut_down(client, history_for(options, listener), drain, force, listener)
    return [job.as_dict() for job in jobs]


def _drive(job: Job, out: Path, device: Device, monitor: JobMonitor, **options: Any) -> Path:
    """What the worker runs. It opens the input for itself, because the job may have waited in a queue."""
    source = open_input(job.data, monitor.listen)
    return run_job(job, source, out, ClusterOptions(device=device), ignore, monitor=monitor, **options)
