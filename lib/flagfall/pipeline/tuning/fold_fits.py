"""One task of a search: fit a trial's model without one fold, and score it on that fold."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.problem import Problem
from flagfall.dataset.subsets import Subset
from flagfall.engine.gpu import gpu_memory
from flagfall.engine.gpu.devices import current_gpu
from flagfall.engine.gpu.on_gpus import OnGpus
from flagfall.engine.passes import Engine, Threads
from flagfall.errors import why_it_failed
from flagfall.models.encoders.fitting import fit_encoded
from flagfall.models.placement import Estimate
from flagfall.pipeline.config.job import Job
from flagfall.tasks.scores import Metrics
from flagfall.tasks.selection import supervised_task_for


class FoldFit(NamedTuple):
    """A trial's job, the rows to fit it to, and the fold to score it on."""

    job: Job
    train: Subset
    fold: Subset


class FoldResult(NamedTuple):
    """The fold's metrics, or why there are none."""

    seconds: float
    metrics: Metrics
    headline_metric: str = ""  # the one that the model's task ranks by
    error: str = ""


def fit_fold(fit: FoldFit) -> FoldResult:
    """Carry out `fit` in this thread. The scaling and the imputed values come from outside the fold too."""
    job = fit.job
    with _task_engine() as engine:
        start = time.perf_counter()
        try:
            problem = Problem.of(fit.train, job.data, job.model, job.seed, engine.host).on(engine)
            task = supervised_task_for(fit_encoded(job.model, problem).model, problem.schema)
            scores = task.scores(task.sum_matrix(problem.matrix_of(fit.fold)))
        except Exception as error:  # one trial's failure, of whatever kind, must not end the search
            return FoldResult(time.perf_counter() - start, {}, error=why_it_failed(error))
        return FoldResult(time.perf_counter() - start, scores.metrics, task.headline_metric)


def estimate_fits(trials: list[list[FoldFit]], threads: int) -> Estimate:
    """How long the fits of all `trials` take: side by side on that many `threads`, or in turn on a GPU."""
    cpu_seconds = 0.0
    gpu_seconds = 0.0
    for fits in trials:
        job, train, _ = fits[0]
        if job.model.gpu:
            schema = train.dataset.manifest.schema
            one_fit = job.model.estimate(schema, train.matrix(Encoding.of(schema), Threads(1)))
            cpu_seconds += len(fits) * one_fit.cpu_seconds
            gpu_seconds += len(fits) * one_fit.gpu_seconds
    busy_threads = min(threads, sum(len(fits) for fits in trials))
    return Estimate(cpu_seconds / busy_threads, gpu_seconds)


@contextmanager
def _task_engine() -> Iterator[Engine]:
    """One thread, or the task's GPU. Fits take turns at a GPU, so that their memory does not add up."""
    if current_gpu.get() is None:
        yield Threads(1)
        return
    with gpu_memory.keep("fit", Lock):
        engine = OnGpus.of_this_task()
        try:
            yield engine
        finally:
            engine.release()
