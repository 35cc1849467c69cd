"""Jobs that run on a cluster without their client."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagfall.engine import board
from flagfall.engine.connect import standing_client
from flagfall.engine.options import ClusterOptions, Device
from flagfall.engine.tokens import dashboard_address
from flagfall.errors import UserError, writing_to
from flagfall.events import Advanced, Listener, Measured, PassStarted, ignore

if TYPE_CHECKING:
    from flagfall.api.verbs import JobSource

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
) -> board.State:
    """Start a job on a standing cluster and return its state, whose `id` is for `status` and `cancel`.

    The arguments are those of `run`. With `search`, the job is tuned.
    """
    from flagfall.api.inputs import output_path
    from flagfall.engine.cluster import Cluster
    from flagfall.engine.detached import detach
    from flagfall.pipeline.job import load_job
    from flagfall.pipeline.reach import check_reach
    from flagfall.pipeline.runner import job_identifier, new_folder, run_job
    from flagfall.store.outputs import check_run_output
    from flagfall.store.run_folder import make_work_folder

    if not all(isinstance(each, str | Path) for each in inputs):
        raise UserError("A frame would be gone with its client. Save it as Parquet, and submit that.")
    checked = load_job(job, list(map(str, inputs)), set or {})
    source = checked.data.open()
    with standing_client(ClusterOptions(**cluster)) as client:
        path = new_folder(checked.name) if out is None else output_path(out)
        if out is not None:
            check_run_output(path, [*checked.data.locations, *source.paths])
        with writing_to(path):
            work = make_work_folder(path)
        check_reach(Cluster(client), source, work, checked.model.extra, checked.model.packages)
        state = board.new_state(job_identifier(checked.name), checked.name, str(path))
        options = {"overwrite": overwrite, "report": report, "search": search, "identifier": state["id"]}
        detach(
            client, state, partial(run_job, checked, path, ClusterOptions(device=device), ignore, **options)
        )
        return board.read_jobs(client, state["id"])[0] | {"dashboard": dashboard_address(client)}


def status(
    identifier: str | None = None, *, follow: bool = False, listener: Listener = ignore, **cluster: Any
) -> list[board.State]:
    """The cluster's jobs, newest first, or one of them. `follow` waits for that one, or the newest, to end."""
    with standing_client(ClusterOptions(**cluster)) as client:
        states, seen = board.read_jobs(client, identifier), dict[str, Any]()
        while follow and states and states[0]["state"] not in board.ENDED:
            if (state := states[0])["stage"]:
                _replay(seen, state, listener)
                seen = state
            time.sleep(FOLLOW_SECONDS)
            states = board.read_jobs(client, state["id"])
        return states[:1] if follow else states


def cancel(identifier: str, **cluster: Any) -> board.State:
    """Stop a job, and wait until it has. The same job and `out` resume it."""
    with standing_client(ClusterOptions(**cluster)) as client:
        board.read_jobs(client, identifier)
        board.request_cancel(client, identifier)
    return status(identifier, follow=True, **cluster)[0]


def _replay(before: board.State, state: board.State, listener: Listener) -> None:
    same_pass = (
        all(before.get(key) == state[key] for key in ("stage", "detail", "total"))
        and before["done"] <= state["done"]
    )
    if not same_pass:
        listener(PassStarted(state["stage"], state["total"], state["detail"], state["unit"]))
    listener(Advanced(state["done"] - (before["done"] if same_pass else 0)))
    if state["curve"] and state["stage"] == "fit":
        listener(Measured(state["measure"], *state["curve"][-1]))
