"""Jobs that run on a cluster without their client."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagfall.engine.cluster.connect import persistent_client
from flagfall.engine.monitoring import job_status
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.tokens import dashboard_address
from flagfall.errors import UserError, writing_to
from flagfall.events import Advanced, Listener, Measured, PassStarted, ignore
from flagfall.pipeline.opening.job_input import open_input

if TYPE_CHECKING:
    from flagfall.pipeline.config.job import Job, JobSource

FOLLOW_SECONDS = 0.2


def submit(
    job: "JobSource",
    *inputs: str | Path,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    report: bool = True,
    search: bool = False,
    device: Device = "auto",
    **cluster: Any,
) -> job_status.State:
    """Start a job on a persistent cluster and return its state, whose `id` is for `status` and `cancel`.

    The arguments are those of `run`. With `search`, the job is tuned.
    """
    from flagfall.api.inputs import output_path
    from flagfall.engine.cluster.dask_engine import Cluster
    from flagfall.engine.cluster.detached import detach
    from flagfall.pipeline.config.job import check_job
    from flagfall.pipeline.preflight import run_preflight
    from flagfall.pipeline.runner import job_identifier, new_folder
    from flagfall.store.outputs import check_run_output
    from flagfall.store.run_folder import make_work_folder

    if not all(isinstance(each, str | Path) for each in inputs):
        raise UserError("A frame would be gone with its client. Save it as Parquet, and submit that.")
    draft = check_job(job, list(map(str, inputs)), set or {})
    source = open_input(draft.job.data)
    checked = draft.for_input(source)
    with persistent_client(ClusterOptions(**cluster)) as client:
        path = new_folder(checked.name) if out is None else output_path(out)
        if out is not None:
            check_run_output(path, [*checked.data.locations, *source.paths])
        with writing_to(path):
            work = make_work_folder(path)
        run_preflight(Cluster(client), source, work, checked.model.extra, checked.model.packages)
        state = job_status.new_state(job_identifier(checked.name), checked.name, str(path))
        options = {"overwrite": overwrite, "report": report, "search": search, "identifier": state["id"]}
        detach(client, state, partial(_drive, checked, path, device, **options))
        return job_status.read_jobs(client, state["id"])[0] | {"dashboard": dashboard_address(client)}


def status(
    identifier: str | None = None, *, follow: bool = False, listener: Listener = ignore, **cluster: Any
) -> list[job_status.State]:
    """The cluster's jobs, newest first, or one of them. `follow` waits for that one, or the newest, to end."""
    with persistent_client(ClusterOptions(**cluster)) as client:
        states, seen = job_status.read_jobs(client, identifier), dict[str, Any]()
        while follow and states and states[0]["state"] not in job_status.ENDED:
            if (state := states[0])["stage"]:
                _replay(seen, state, listener)
                seen = state
            time.sleep(FOLLOW_SECONDS)
            states = job_status.read_jobs(client, state["id"])
        return states[:1] if follow else states


def cancel(identifier: str, **cluster: Any) -> job_status.State:
    """Stop a job, and wait until it has. The same job and `out` resume it."""
    with persistent_client(ClusterOptions(**cluster)) as client:
        job_status.read_jobs(client, identifier)
        job_status.request_cancel(client, identifier)
    return status(identifier, follow=True, **cluster)[0]


def _drive(job: "Job", out: Path, device: Device, **options: Any) -> Path:
    """What the worker runs. It opens the input for itself, because the job may have waited in a queue."""
    from flagfall.pipeline.runner import run_job

    return run_job(job, open_input(job.data), out, ClusterOptions(device=device), ignore, **options)


def _replay(before: job_status.State, state: job_status.State, listener: Listener) -> None:
    same_pass = (
        all(before.get(key) == state[key] for key in ("stage", "detail", "total"))
        and before["done"] <= state["done"]
    )
    if not same_pass:
        listener(PassStarted(state["stage"], state["total"], state["detail"], state["unit"]))
    listener(Advanced(state["done"] - (before["done"] if same_pass else 0)))
    if state["curve"] and state["stage"] == "fit":
        listener(Measured(state["measure"], *state["curve"][-1]))
