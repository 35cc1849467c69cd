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
from flagfall.models.placement import Estimate
from flagfall.pipeline.config.job import Job
from flagfall.tasks.scoring import Metrics, Scorer


class FoldFit(NamedTuple):
    job: Job
    rest: Subset
    fold: Subset


def fit_fold(fit: FoldFit) -> tuple[Metrics | str, float]:
    """The fold's metrics, or why it failed, and its seconds. Statistics come from the rows outside the fold."""
    job = fit.job
    with _own_engine() as engine:
        start = time.perf_counter()
        try:
            problem = Problem.of(fit.rest, job.data, job.model, job.seed, engine.host)
            problem = problem.on(engine)
            scorer = Scorer(job.model.fit(problem).model, problem.schema)
            metrics, _ = scorer.metrics(scorer.score(problem.matrix_of(fit.fold), ""))
        except Exception as error:  # one trial's failure, of whatever kind, must not end the search
            return why_it_failed(error), time.perf_counter() - start
        return metrics, time.perf_counter() - start


def estimate_fits(trials: list[list[FoldFit]], threads: int) -> Estimate:
    """On the CPU the fits run side by side, one on each thread. On a card they take turns."""
    cpu_seconds = gpu_seconds = 0.0
    for fits in trials:
        job, rest, _ = fits[0]
        if job.model.gpu:
            schema = rest.dataset.manifest.schema
            one_fit = job.model.estimate(schema, rest.matrix(Encoding.of(schema), Threads(1)))
            cpu_seconds += len(fits) * one_fit.cpu_seconds
            gpu_seconds += len(fits) * one_fit.gpu_seconds
    return Estimate(cpu_seconds / min(threads, sum(map(len, trials))), gpu_seconds)


@contextmanager
def _own_engine() -> Iterator[Engine]:
    """One thread, or the task's card. Fits take turns at a card, so that their memory does not add up."""
    if current_gpu.get() is None:
        yield Threads(1)
        return
    with gpu_memory.keep("fit", Lock):
        engine = OnGpus.of_this_task()
        try:
            yield engine
        finally:
            engine.release()
