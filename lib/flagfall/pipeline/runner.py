"""From a job to a finished run folder."""

import time
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from flagfall.dataset.stored import Dataset
from flagfall.engine.monitoring.job_monitor import JobMonitor
from flagfall.engine.monitoring.job_status import JobStatus
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener, Notice
from flagfall.inputs.source import Input
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.training.stages import Stages
from flagfall.pipeline.tuning.search import tune
from flagfall.report.job_result import with_result
from flagfall.store.files import remove
from flagfall.store.fingerprints import fingerprint
from flagfall.store.outputs import check_run_output
from flagfall.store.run_folder import DATA, MODEL, REPORT, RunFolder, claim
from flagfall.tasks.result import Result
from flagfall.tasks.selection import task_for

WORTH_KEEPING_SECONDS = 20


def run_job(
    job: Job,
    source: Input,
    out: Path | None,
    cluster: ClusterOptions,
    listener: Listener,
    *,
    overwrite: bool = False,
    report: bool = True,
    search: bool = False,
    monitor: JobMonitor | None = None,
) -> Path:
    """Run a job, unless its folder already holds the result.

    Args:
        job: What to run.
        source: The job's opened input.
        out: The run folder. None makes a new one under `runs`.
        cluster: Where to run.
        listener: Called with each progress event.
        overwrite: Whether another job's result in `out` may be replaced.
        report: Whether to write the report.
        search: Whether to search the job's `[tune]` grid first, and run the best trial.
        monitor: That of a submitted job, which is already posted. It takes the place of `listener`.

    Returns:
        The run folder.
    """
    from flagfall.engine.cluster.connect import connect  # these load distributed
    from flagfall.engine.cluster.persistent import history_for
    from flagfall.engine.monitoring.dashboard import request_page

    if out is None:
        path = new_folder(job.name)
        listener(Notice(f"Run folder: {path}"))
    else:
        path = out
        check_run_output(out, [*job.data.locations, *source.paths])
    files = [table.file for table in source.tables]
    key = fingerprint(job.seed, job.data, job.model, job.report, search and job.tune, files)

    is_submitted = monitor is not None
    monitor = monitor or JobMonitor(new_status(job, source, path), listener)

    start = time.monotonic()
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(claim(path, key, overwrite))
            if _is_finished(folder, report):
                monitor.listen(Notice(f"{path} already holds this job's result."))
                if is_submitted:
                    _add_result(monitor, path)
                return path
            engine = stack.enter_context(connect(cluster, monitor.listen))
            if not is_submitted:
                # A cluster that the run itself started ends with it, and is nobody else's concern.
                history = None if engine.is_ours else history_for(cluster, listener)
                request_page(engine.client)
                stack.enter_context(monitor.posting(engine.client, history))
            run_preflight(engine, source, folder.scratch, job.model.extra, job.model.worker_packages())
            stages = Stages(job, source, folder, engine, monitor.listen, cluster.device)
            if search:
                tune(stages, report)
            else:
                stages.run(report)
            if not engine.is_ours:
                _add_result(monitor, path)
    except UserError:
        # The corrected command will get another name. Only longer work is worth resuming by this one.
        if out is None and time.monotonic() < start + WORTH_KEEPING_SECONDS:
            remove(path)
        raise
    return path


def new_status(job: Job, source: Input, run_folder: Path) -> JobStatus:
    """The first status on a cluster of `job`, which reads `source` and writes `run_folder`."""
    is_synthetic = any(table.synthetic for table in source.tables)
    input_name = f"{source.label} (synthetic data)" if is_synthetic else source.label
    return JobStatus.new(job.name, input_name, str(run_folder))


def new_folder(job_name: str) -> Path:
    """Make and return a new folder under `runs`, named for `job_name` and the time."""
    name = f"{Path(job_name).name}-{datetime.now():%Y%m%d-%H%M%S}"
    runs = Path("runs").absolute()
    with writing_to(runs):
        runs.mkdir(exist_ok=True)
        for attempt in count(1):
            path = runs / (name if attempt == 1 else f"{name}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    return path


def _add_result(monitor: JobMonitor, run_folder: Path) -> None:
    try:
        monitor.job = with_result(monitor.job, run_folder)
    except UserError as error:  # the run itself is whole
        monitor.write(str(error))


def _is_finished(folder: RunFolder, report: bool) -> bool:
    """Whether the folder holds this job's result, with nothing missing or cut short."""
    if report and not (folder.path / REPORT).exists():
        return False
    try:
        if Result.read(folder.path).fingerprint != folder.fingerprint:
            return False
        card = ModelCard.read(folder.path / MODEL)
        model = card.load_model(folder.path / MODEL)
        dataset = Dataset(folder.path / DATA)
    except UserError:
        return False
    marks = task_for(model, card.schema).marks(dataset)
    return dataset.is_whole(marks) if marks else dataset.is_whole()
