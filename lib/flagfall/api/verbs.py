"""The command line's verbs, from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagfall.api.finished_run import Run, open_run
from flagfall.engine.options import ClusterOptions
from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.pipeline.job import load_job
from flagfall.pipeline.runner import run_job

if TYPE_CHECKING:
    from flagfall.report.comparison import Comparison


def run(
    job: str | Path | Mapping[str, Any],
    *inputs: str | Path,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    report: bool = True,
    listener: Listener = ignore,
    **cluster: Any,
) -> Run:
    """Run a built-in job, a job file, or a job given as a dictionary.

    `inputs` replace the job's own, and `set` overrides its fields: `{"model.k": 8}`. `cluster` takes
    `scheduler`, `scheduler_file`, `workers`, `threads`, `memory_limit` and `device`; without them, the current
    `distributed.Client` is used if there is one. `listener` is called with each progress event.
    """
    checked = load_job(job, [str(each) for each in inputs], set or {})
    folder = None if out is None else Path(out).expanduser().absolute()
    options = ClusterOptions(**cluster)
    return Run(run_job(checked, folder, options, listener, overwrite=overwrite, report=report))


def compare(
    *runs: str | Path | Run,
    out: str | Path | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
) -> "Comparison":
    """The runs' metrics and cross-tables of their clusters. `out` names an HTML page that adds their maps."""
    from flagfall.pipeline.comparison import compare_runs
    from flagfall.report.page import check_page, write_page

    if len(runs) < 2:
        raise UserError("There is nothing to compare with. Name at least two runs.")
    page = check_page(out, overwrite)
    paths = [(each if isinstance(each, Run) else open_run(each)).path for each in runs]
    with Threads() as engine:
        compared = compare_runs(paths, page is not None, engine, listener)
    write_page(page, "comparison.html", compared=compared)
    return compared
