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
from flagfall.pipeline.config.job import Job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.training.stages import Stages
from flagfall.store.files import remove
from flagfall.store.fingerprints import fingerprint
from flagfall.store.outputs import check_run_output
from flagfall.store.run_folder import DATA, MODEL, REPORT, RunFolder, claim

WORTH_KEEPING_SECONDS = 20
PAGE = "flagfall.report.job_status:status_page"


def run_job(
    job: Job,
    out: Path | None,
    cluster: ClusterOptions,
    listener: Listener,
    *,
    overwrite: bool = False,
    report: bool = True,
    search: bool = False,
    identifier: str | None = None,
) -> Path:
    from flagfall.engine.cluster.connect import connect

    source = open_input(job.data, listener)
    if out is not None:  # a default folder is new, and no input takes a run folder in
        check_run_output(out, [*job.data.locations, *source.paths])
    path, start = out or new_folder(job.name), time.monotonic()
    if out is None:
        listener(Notice(f"Run folder: {path}"))
    key = fingerprint(
        job.seed,
        job.data,
        job.model,
        job.report,
        search and job.tune,
        [table.file for table in source.tables],
    )
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(claim(path, key, overwrite))
            if _is_finished(folder, report):
                listener(Notice(f"{path} already holds this job's result."))
                return path
            engine = stack.enter_context(connect(cluster, listener))
            run_preflight(engine, source, folder.scratch, job.model.extra, job.model.packages)
            watched = engine.watched(
                identifier or job_identifier(job.name), job.name, str(path), PAGE, listener
            )
            stages = Stages(job, source, folder, engine, stack.enter_context(watched), cluster.device)
            if search:
                from flagfall.pipeline.tuning.search import tune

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
    return f"{name}-{uuid4().hex[:6]}"


def new_folder(job: str) -> Path:
    name = f"{Path(job).name}-{datetime.now():%Y%m%d-%H%M%S}"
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
    result = folder.result()
    if (
        not result
        or result["fingerprint"] != folder.fingerprint
        or (report and not (folder.path / REPORT).exists())
    ):
        return False
    try:
        ModelCard.read(folder.path / MODEL).load_model(folder.path / MODEL)
        dataset = Dataset(folder.path / DATA)
    except UserError:
        return False
    sizes = result["model"].get("sizes")
    return dataset.is_whole(dataset.labels(len(sizes))) if sizes else dataset.is_whole(dataset.split)
