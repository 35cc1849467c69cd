"""The verbs that fit models, and `compare`."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flagfall.api.finished_run import Run, open_run
from flagfall.api.inputs import locations, output_path
from flagfall.engine.options import ClusterOptions
from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.pipeline.config.job import JobSource, check_job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.runner import run_job
from flagfall.pipeline.saved_model import ModelCard
from flagfall.store.run_folder import MODEL

if TYPE_CHECKING:
    from flagfall.report.comparison import Comparison


def run(
    job: JobSource,
    *inputs: Any,
    set: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    report: bool = True,
    listener: Listener = ignore,
    search: bool = False,
    **cluster: Any,
) -> Run:
    """Run a built-in job, a job file, or a job given as a dictionary.

    `inputs` are paths, names, or pandas or Dask frames, and replace the job's own. `set` overrides its
    fields: `{"model.k": 8}`. `cluster` takes `scheduler`, `scheduler_file`, `workers`, `threads`,
    `memory_limit` and `device`; without them, the current `distributed.Client` is used if there is one.
    `listener` is called with each progress event.
    """
    folder, options = None if out is None else output_path(out), ClusterOptions(**cluster)
    with locations(inputs, folder) as names:
        draft = check_job(job, names, set or {})
        source = open_input(draft.job.data, listener)
        checked = draft.for_input(source)
        path = run_job(
            checked, source, folder, options, listener, overwrite=overwrite, report=report, search=search
        )
    return Run(path, checked.user_module)


def tune(job: JobSource, *inputs: Any, **options: Any) -> Run:
    """Search the job's `[tune]` grid, and run the best. `options` are those of `run`."""
    return run(job, *inputs, search=True, **options)


def fit(
    *inputs: Any,
    target: Any = None,
    features: Sequence[Any] = (),
    model: Any = None,
    **options: Any,
) -> Run:
    """Fit without a job: predict `target`, or else cluster. `model` is a kind, or your own torch module.

    `options` are those of `run`.
    """
    named = model is None or isinstance(model, str)
    job = {
        "name": "fit",
        "data": {
            "features": list(features),
            "target": target if isinstance(target, str | Real | None) else list(target),
        },
        "model": ({"kind": model} if model else {}) if named else {"kind": "network", "module": model},
    }
    return run(job, *inputs, **options)


def compare(
    *runs: str | Path | Run,
    out: str | Path | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
) -> "Comparison":
    """The runs' metrics and cross-tables of their clusters. `out` names an HTML page that adds their maps."""
    from flagfall.pipeline.comparison import compare_runs
    from flagfall.report.html import check_page, write_page

    if len(runs) < 2:
        raise UserError("There is nothing to compare with. Name at least two runs.")
    paths = [(each if isinstance(each, Run) else open_run(each)).path for each in runs]
    inputs = (location for path in paths for location in ModelCard.read(path / MODEL).data.locations)
    page = check_page(out, overwrite, inputs)
    with Threads() as engine:
        compared = compare_runs(paths, page is not None, engine, listener)
    write_page(page, "comparison.html", compared=compared)
    return compared
