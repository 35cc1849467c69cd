"""The command line's verbs, from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flagfall.api.finished_run import Run
from flagfall.engine.options import ClusterOptions
from flagfall.events import Listener, ignore
from flagfall.models.contract import Device
from flagfall.pipeline.job import load_job
from flagfall.pipeline.runner import run_job


def run(
    job: str | Path | Mapping[str, Any],
    *inputs: str | Path,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    report: bool = True,
    device: Device = "auto",
    listener: Listener = ignore,
    **cluster: Any,
) -> Run:
    """Run a built-in job, a job file, or a job given as a dictionary.

    `inputs` replace the job's own, and `set` overrides its fields: `{"model.k": 8}`. `cluster` takes
    `scheduler`, `scheduler_file`, `workers`, `threads` and `memory_limit`; without them, the current
    `distributed.Client` is used if there is one. `listener` is called with each progress event.
    """
    checked = load_job(job, [str(each) for each in inputs], set or {})
    folder = None if out is None else Path(out).expanduser().absolute()
    options = ClusterOptions(**cluster)
    return Run(run_job(checked, folder, options, listener, overwrite=overwrite, report=report, device=device))
