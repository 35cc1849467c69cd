"""The verbs that fit models, and `compare`."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from flagfall.api.finished_run import Run, open_run
from flagfall.api.inputs import locations
from flagfall.api.outputs import output_path, page_path, write_page
from flagfall.engine.options import ClusterOptions
from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.pipeline.comparison import compare_runs
from flagfall.pipeline.config.job import JobSource, check_job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.runner import run_job
from flagfall.pipeline.saved_model import ModelCard
from flagfall.report.comparison import RunComparison
from flagfall.store.run_folder import MODEL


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
    """Run a job. If `out` holds an unfinished run of it, that is resumed.

    Args:
        job: A built-in job's name, the path of a job file, or the same tables as a dictionary.
        *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames. They replace the job's own.
        set: Fields of the job to override, by their dotted keys.
        out: The run folder. By default, a new one under `runs`.
        overwrite: Whether another job's result in `out` may be replaced.
        report: Whether to write the HTML report.
        listener: Called with each progress event. `print` shows them.
        search: Whether to search the job's `[tune]` grid first, as `tune` does.
        **cluster: The cluster options. `scheduler` or `scheduler_file` names an existing cluster, and
            `workers`, `threads` and `memory_limit` shape a local one. Without any of them, the current
            `distributed.Client` is used if there is one. `wait` limits the seconds spent waiting for its workers.
            `device` is "auto", "cpu" or "gpu".

    Returns:
        The finished run.

    Raises:
        UserError: If the job, the input or the set-up has a fault.

    Example:
        >>> run = flagfall.run("taxi", "yellow:2016-01", set={"model.k": 8})
        >>> run.result["model"]["sizes"]
    """
    folder = None if out is None else output_path(out)
    options = ClusterOptions(**cluster)
    with locations(inputs, folder) as names:
        draft = check_job(job, names, set or {})
        source = open_input(draft.job.data, listener)
        checked = draft.for_input(source)
        path = run_job(
            checked, source, folder, options, listener, overwrite=overwrite, report=report, search=search
        )
    return Run(path, checked.user_module)


def tune(job: JobSource, *inputs: Any, **options: Any) -> Run:
    """Cross-validate each point of a job's `[tune]` grid, and run the best.

    Args:
        job: A built-in job's name, the path of a job file, or the same tables as a dictionary.
        *inputs: They replace the job's own, as in `run`.
        **options: The keyword arguments of `run`.

    Returns:
        The best trial's run. The leaderboard is its `result["tune"]`.

    Example:
        >>> flagfall.tune("search.toml").result["tune"]["trials"][0]["settings"]
    """
    return run(job, *inputs, search=True, **options)


def fit(
    *inputs: Any,
    target: Any = None,
    features: Sequence[Any] = (),
    model: Any = None,
    **options: Any,
) -> Run:
    """Fit a model without a job file.

    Args:
        *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.
        target: The column to predict, or a list of them. Without one, the rows are clustered or transformed.
        features: The columns to use. By default, all that suit.
        model: A kind like "linear" or "pca", or your own torch module. By default, k-means without a target,
            and with one the strongest general kind that is installed.
        **options: The keyword arguments of `run`. The model's settings go in `set`.

    Returns:
        The finished run.

    Example:
        >>> run = flagfall.fit("homes.csv", target="price", model="ridge", set={"model.alpha": 2})
        >>> run.result["metrics"]["test"]["rmse"]
    """
    has_several_targets = not isinstance(target, str | Real | None)
    data = {"features": list(features), "target": list(target) if has_several_targets else target}
    return run({"name": "fit", "data": data, "model": _model_table(model)}, *inputs, **options)


def compare(
    *runs: str | Path | Run,
    out: str | Path | None = None,
    overwrite: bool = False,
    listener: Listener = ignore,
) -> RunComparison:
    """Put runs side by side.

    Args:
        *runs: Two or more runs, or their folders.
        out: An HTML page to write, which adds the clusterings' maps.
        overwrite: Whether `out` may replace a file.
        listener: Called with each progress event.

    Returns:
        A comparison with `notes` and `tables`: the runs' figures, and then a cross-table for each pair of
        clusterings that read the same files. A notebook shows it.

    Example:
        >>> flagfall.compare("runs/six", "runs/eight", out="both.html")
    """
    if len(runs) < 2:
        raise UserError("There is nothing to compare with. Name at least two runs.")
    opened = [given if isinstance(given, Run) else open_run(given) for given in runs]
    paths = [finished.path for finished in opened]
    page = None if out is None else page_path(out, overwrite, _input_locations(paths))
    with Threads() as engine:
        compared = compare_runs(paths, page is not None, engine, listener)
    if page:
        write_page(page, compared.page())
    return compared


def _model_table(model: Any) -> dict[str, Any]:
    """The `[model]` table for `fit`'s argument."""
    if model is not None and not isinstance(model, str):
        return {"kind": "network", "module": model}
    return {"kind": model} if model else {}


def _input_locations(run_folders: list[Path]) -> Iterator[str]:
    for folder in run_folders:
        yield from ModelCard.read(folder / MODEL).data.locations
