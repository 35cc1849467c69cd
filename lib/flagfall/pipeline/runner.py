"""From a job to a finished run folder."""

import time
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from uuid import uuid4

from flagfall.dataset.stored import Dataset
from flagfall.engine.options import ClusterOptions
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener, Notice
from flagfall.inputs.source import Input
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.training.stages import Stages
from flagfall.pipeline.tuning.search import tune
from flagfall.store.files import remove
from flagfall.store.fingerprints import fingerprint
from flagfall.store.outputs import check_run_output
from flagfall.store.run_folder import DATA, MODEL, REPORT, RunFolder, claim
from flagfall.tasks.result import Result
from flagfall.tasks.selection import task_for

WORTH_KEEPING_SECONDS = 20
STATUS_PAGE = (
    "flagfall.report.job_status:status_page"  # the scheduler imports it to draw the dashboard's page
)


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
    identifier: str | None = None,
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
        identifier: The job's name on the cluster, if it already has one.

    Returns:
        The run folder.
    """
    from flagfall.engine.cluster.connect import connect  # it loads distributed

    if out is None:
        path = new_folder(job.name)
        listener(Notice(f"Run folder: {path}"))
    else:
        path = out
        check_run_output(out, [*job.data.locations, *source.paths])
    files = [table.file for table in source.tables]
    key = fingerprint(job.seed, job.data, job.model, job.report, search and job.tune, files)

    start = time.monotonic()
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(claim(path, key, overwrite))
            if _is_finished(folder, report):
                listener(Notice(f"{path} already holds this job's result."))
                return path
            engine = stack.enter_context(connect(cluster, listener))
            run_preflight(engine, source, folder.scratch, job.model.extra, job.model.worker_packages())
            identifier = identifier or job_identifier(job.name)
            # From here on, progress also goes to the job's status on the cluster.
            listener = stack.enter_context(
                engine.monitor(identifier, job.name, str(path), STATUS_PAGE, listener)
            )
            stages = Stages(job, source, folder, engine, listener, cluster.device)
            if search:
                tune(stages, report)
            else:
                stages.run(report)
    except UserError:
        # The corrected command will get another name. Only longer work is worth resuming by this one.
        if out is None and time.monotonic() < start + WORTH_KEEPING_SECONDS:
            remove(path)
        raise
    return path


def job_identifier(name: str) -> str:
    """A new identifier on the cluster for a job of this `name`."""
    return f"{name}-{uuid4().hex[:6]}"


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
