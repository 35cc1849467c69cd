"""Search a grid of settings by cross-validation on the training rows, with the trials side by side."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.errors import UserError
from flagfall.events import Advanced, Notice, PassStarted
from flagfall.kernels.arrays import Doubles
from flagfall.models.placement import GpuLibrary, Placement, device_name
from flagfall.pipeline.config.job import Job, check_job
from flagfall.pipeline.opening.job_input import open_variant
from flagfall.pipeline.training.stages import Stages
from flagfall.pipeline.tuning.fold_fits import FoldFit, FoldResult, estimate_fits, fit_fold
from flagfall.pipeline.tuning.grid import grid_points
from flagfall.tasks.result import SearchResult, TrialResult
from flagfall.tasks.scores import HIGHER_IS_BETTER, LOWER_IS_BETTER

TIE_DECIMALS = 12  # scores that agree this far differ only by rounding


@dataclass
class _Trial:
    """One point of the grid, and what has come of it so far."""

    settings: dict[str, Any]
    stages: Stages | None = None  # of the job with these settings, if that job is valid
    fits: list[FoldFit] = field(default_factory=list)
    folds: list[FoldResult] = field(default_factory=list)
    error: str = ""

    def scores(self, metric: str) -> Doubles:
        """The `metric` on each fold, and 0 where the task has no such metric."""
        return np.array([fold.metrics.get(metric) or 0 for fold in self.folds])

    def rank_key(self, metric: str) -> tuple[float, float]:
        """Sorts the best trial by `metric` first. Accuracy often ties, and then the log loss decides."""
        score = self.scores(metric).mean().round(TIE_DECIMALS)
        loss = -score if metric in HIGHER_IS_BETTER else score
        return loss, self.scores("log_loss").mean()

    def result(self, metric: str) -> TrialResult:
        """The trial's line of the leaderboard for `metric`."""
        seconds = round(sum(fold.seconds for fold in self.folds), 3)
        if self.error:
            return TrialResult(self.settings, seconds, error=self.error)
        scores = self.scores(metric)
        spread = float(scores.std(ddof=1)) if len(scores) > 1 else None
        return TrialResult(self.settings, seconds, float(scores.mean()), spread)


@dataclass
class _SharedFolds:
    """Trials that read the data alike share one ingest. Those that also split it alike share their folds."""

    base: Stages
    datasets: dict[str, Dataset] = field(default_factory=dict)
    folds: dict[tuple[str, float, bool, int], list[splits.Split]] = field(default_factory=dict)

    def folds_of(self, stages: Stages) -> list[splits.Split]:
        """The folds of the training rows for the job of `stages`."""
        job = stages.job
        key = (stages.ingest_key, job.data.test_fraction, job.data.shuffle, job.seed)
        if key not in self.folds:
            train, _ = splits.split_rows(self._dataset(stages), job.data, job.seed, stages.engine)
            self.folds[key] = self._split(train, job)
        return self.folds[key]

    def _dataset(self, stages: Stages) -> Dataset:
        key = stages.ingest_key
        if key not in self.datasets:
            folder = self.base.folder
            path = folder.data if key == self.base.ingest_key else folder.scratch / key
            with stages.timed("ingest"):
                self.datasets[key] = stages.ingest(path)
        return self.datasets[key]

    def _split(self, train: Subset, job: Job) -> list[splits.Split]:
        count = self.base.job.tune.folds
        if train.size < 2 * count:
            raise UserError(f"{train.size} training rows are too few for {count} folds. Lower tune.folds.")
        folds = splits.folds(train, count, job.data, job.seed, self.base.engine)
        if not folds:
            column = job.data.split_by or job.data.group_by
            cause = f"they have one value of {column}" if column else "no class has two"
            raise UserError(f"The training rows cannot be cut into folds, because {cause}. Give more rows.")
        return folds


def tune(stages: Stages, report: bool) -> None:
    """Search the grid, and run the best trial as an ordinary job whose result also holds the leaderboard.

    Args:
        stages: Those of the job that has the grid.
        report: Whether the best trial's run gets a report.
    """
    with stages.caching():
        _tune(stages, report)


def _tune(stages: Stages, report: bool) -> None:
    trials = _prepare_trials(stages)
    with stages.timed("tune"):
        fit_count = sum(len(trial.fits) for trial in trials)
        stages.listener(PassStarted("tune", fit_count, f"{len(trials):,} trials", "fits"))
        valid = [trial for trial in trials if trial.fits]
        devices = [_run_trials(stages, group) for group in _group_by_gpu_library(valid)]

    finished = [trial for trial in trials if not trial.error]
    failed = [trial for trial in trials if trial.error]
    if not finished:
        raise UserError(f"All {len(trials):,} trials failed. The first: {trials[0].error}")
    metric = _choose_metric(stages.job, finished)
    finished.sort(key=lambda trial: trial.rank_key(metric))

    best = finished[0]
    assert best.stages
    search = SearchResult(
        metric=metric,
        folds=len(best.folds),
        trials=[trial.result(metric) for trial in finished + failed],
        ordered=splits.is_ordered(best.stages.job.data),
        device=", ".join(dict.fromkeys(devices)),
    )
    best.stages.run(report, search)


def _prepare_trials(base: Stages) -> list[_Trial]:
    """Check each trial's job, ingest its rows and cut them into folds."""
    trials = [_Trial(settings) for settings in grid_points(base.job)]
    shared = _SharedFolds(base)
    for trial in trials:
        try:
            trial.stages = _stages_for(base, trial.settings)
            trial.fits = [FoldFit(trial.stages.job, *fold) for fold in shared.folds_of(trial.stages)]
        except UserError as error:
            trial.error = str(error)
    return trials


def _stages_for(base: Stages, settings: dict[str, Any]) -> Stages:
    draft = check_job(base.job.as_table(keep_objects=True), [], settings)
    data = draft.job.data
    source = open_variant(data, base.source, base.job.data)
    return replace(base, job=draft.for_input(source), source=source)


def _group_by_gpu_library(trials: list[_Trial]) -> list[list[_Trial]]:
    """Trials whose models use a GPU in the same way run together.

    Those that cannot use one come first, so that `--device gpu` is refused before any fit.
    """
    groups: dict[GpuLibrary | None, list[_Trial]] = defaultdict(list, {None: []})
    for trial in trials:
        groups[trial.fits[0].job.model.gpu].append(trial)
    return [group for group in groups.values() if group]


def _run_trials(stages: Stages, trials: list[_Trial]) -> str:
    """Fill in the trials' scores or errors, and name the device that they ran on."""
    work = [(trial, fit) for trial in trials for fit in trial.fits]
    fits = [fit for _, fit in work]
    model = fits[0].job.model
    estimate = estimate_fits([trial.fits for trial in trials], stages.engine.threads)
    with Placement(stages.engine, stages.device, model.gpu, f"Tuning {model.kind}") as placement:
        engine = placement.choose(estimate)
        if note := placement.note():
            stages.listener(Notice(note))
        results = engine.map("tune", fit_fold, fits, seconds=len(fits))
        for (trial, _), result in zip(work, results, strict=True):
            trial.folds.append(result)
            if result.error:
                trial.error = result.error
            stages.listener(Advanced(1))
        return device_name(engine, len(fits))


def _choose_metric(job: Job, finished: list[_Trial]) -> str:
    """The job's metric, or else the task's headline. It must be defined on every fold."""
    folds = [fold for trial in finished for fold in trial.folds]
    first = folds[0]
    usable = [
        name
        for name in first.metrics
        if name in HIGHER_IS_BETTER | LOWER_IS_BETTER
        if all(fold.metrics.get(name) is not None for fold in folds)
    ]
    metric = job.tune.metric or first.headline_metric
    if metric in usable:
        return metric
    if not job.tune.metric and "log_loss" in usable:  # some fold has no row of a rare class
        return "log_loss"
    if not usable:
        raise UserError("A fold has no metrics, because its rows weigh nothing. Lower tune.folds.")
    choices = ", ".join(usable)
    if metric in first.metrics:
        raise UserError(
            f"tune.metric cannot be {metric}, because some fold's target varies too little to define it. "
            f"Lower tune.folds, or choose from: {choices}."
        )
    raise UserError(f"tune.metric cannot be {metric} for this target. Choose from: {choices}.")
