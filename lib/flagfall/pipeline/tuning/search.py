"""Search a grid of settings by cross-validation on the training rows, with the trials side by side."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from math import prod
from random import Random
from typing import Any

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.errors import UserError
from flagfall.events import Advanced, Notice, PassStarted
from flagfall.kernels.arrays import Doubles
from flagfall.models.placement import GpuLibrary, Placement, device_name
from flagfall.pipeline.config.job import Job, load_job
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.training.stages import Stages
from flagfall.pipeline.tuning.fold_fits import FoldFit, estimate_fits, fit_fold
from flagfall.store.run_folder import DATA

MAX_TRIALS = 5000
HIGHER_IS_BETTER = {"accuracy": True, "log_loss": False, "r2": True, "rmse": False, "mae": False}


@dataclass
class Trial:
    settings: dict[str, Any]
    stages: Stages | None = None
    fits: list[FoldFit] = field(default_factory=list)
    folds: list[dict[str, float | None]] = field(default_factory=list)
    seconds: float = 0
    error: str = ""


@dataclass
class SharedFolds:
    """Trials that read the data alike share one ingest. Those that also split it alike share their folds."""

    base: Stages
    datasets: dict[str, Dataset] = field(default_factory=dict)
    folds: dict[tuple[str, float, bool, int], list[splits.Split]] = field(default_factory=dict)

    def folds_of(self, stages: Stages) -> list[splits.Split]:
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
            path = folder.staged / DATA if key == self.base.ingest_key else folder.scratch / key
            with stages.timed("ingest"):
                self.datasets[key] = stages.ingest(path)
        return self.datasets[key]

    def _split(self, train: Subset, job: Job) -> list[splits.Split]:
        count = self.base.job.tune.folds
        if train.size < 2 * count:
            raise UserError(f"{train.size} training rows are too few for {count} folds. Lower tune.folds.")
        folds = splits.folds(train, count, job.data, job.seed, self.base.engine)
        if not folds:
            cause = f"they have one value of {job.data.split_by}" if job.data.split_by else "no class has two"
            raise UserError(f"The training rows cannot be cut into folds, because {cause}. Give more rows.")
        return folds


def tune(stages: Stages, report: bool) -> None:
    """Run the best trial as an ordinary job, whose result also holds the leaderboard."""
    job, trials = stages.job, [Trial(settings) for settings in candidates(stages.job)]
    shared = SharedFolds(stages)
    for trial in trials:
        try:
            trial.stages = _stages_for(stages, trial.settings)
            trial.fits = [FoldFit(trial.stages.job, *fold) for fold in shared.folds_of(trial.stages)]
        except UserError as error:
            trial.error = str(error)
    devices = []
    with stages.timed("tune"):
        fit_count = sum(len(trial.fits) for trial in trials)
        stages.listener(PassStarted("tune", fit_count, f"{len(trials):,} trials", "fits"))
        for group in _by_library([trial for trial in trials if trial.fits]):
            devices.append(_run_trials(stages, group))
    finished = [trial for trial in trials if not trial.error]
    if not finished:
        raise UserError(f"All {len(trials):,} trials failed. The first: {trials[0].error}")
    metric = job.tune.metric or ("accuracy" if "accuracy" in finished[0].folds[0] else "rmse")
    if not all(fold.get(metric) is not None for trial in finished for fold in trial.folds):
        raise UserError(
            f"tune.metric cannot be {metric} for this target. Choose from: {', '.join(finished[0].folds[0])}."
        )
    finished.sort(
        key=lambda trial: (
            _scores(trial, metric).mean().round(12) * (-1 if HIGHER_IS_BETTER[metric] else 1),
            _scores(trial, "log_loss").mean(),
        )
    )
    board = [_entry(trial, metric) for trial in finished + [trial for trial in trials if trial.error]]
    best = finished[0]
    assert best.stages
    ordered = splits.is_ordered(best.stages.job.data)
    search = {"metric": metric, "folds": len(best.folds), "ordered": ordered, "trials": board}
    best.stages.run(report, {"tune": search | {"device": ", ".join(dict.fromkeys(devices))}})


def _by_library(trials: list[Trial]) -> list[list[Trial]]:
    """Trials whose models use a GPU in the same way run together.

    Those that cannot use one come first, so that `--device gpu` is refused before any fit.
    """
    groups: dict[GpuLibrary | None, list[Trial]] = defaultdict(list, {None: []})
    for trial in trials:
        groups[trial.fits[0].job.model.gpu].append(trial)
    return [group for group in groups.values() if group]


def _run_trials(stages: Stages, trials: list[Trial]) -> str:
    """Fill in the trials' scores or errors, and name the device that they ran on."""
    work = [(trial, fit) for trial in trials for fit in trial.fits]
    fits = [fit for _, fit in work]
    model = fits[0].job.model
    with Placement(stages.engine, stages.device, model.gpu, f"Tuning {model.kind}") as placement:
        engine = placement.choose(estimate_fits([trial.fits for trial in trials], stages.engine.threads))
        if note := placement.note():
            stages.listener(Notice(note))
        outcomes = engine.map("tune", fit_fold, fits, seconds=len(fits))
        for (trial, _), (outcome, seconds) in zip(work, outcomes, strict=True):
            trial.seconds += seconds
            if isinstance(outcome, str):
                trial.error = outcome
            else:
                trial.folds.append(outcome)
            stages.listener(Advanced(1))
        return device_name(engine, len(fits))


def candidates(job: Job) -> list[dict[str, Any]]:
    """Every point of the grids, or `tune.trials` of them at random."""
    grids = [_flat(grid) for grid in (job.tune.grid if isinstance(job.tune.grid, list) else [job.tune.grid])]
    if not job.data.target or not any(grids):
        raise UserError(
            f"The job {job.name} has no {'[tune] grid' if job.data.target else 'target'} to tune. "
            "`flagfall jobs iris` prints an example."
        )
    sizes = [prod(map(len, grid.values())) for grid in grids]
    count = min(job.tune.trials or sum(sizes), sum(sizes))
    if not 1 <= count <= MAX_TRIALS or sum(sizes) > 1e15:
        raise UserError(
            f"tune.grid has {sum(sizes):,} points; 1 to {MAX_TRIALS:,} can be tried. Set tune.trials."
        )
    chosen = []
    for number in sorted(Random(job.seed).sample(range(sum(sizes)), count)):
        which = int(np.searchsorted(np.cumsum(sizes), number, "right"))
        places = np.unravel_index(
            number - sum(sizes[:which]), [len(values) for values in grids[which].values()]
        )
        chosen.append(
            {key: values[place] for (key, values), place in zip(grids[which].items(), places, strict=True)}
        )
    return chosen


def _flat(grid: dict[str, Any], prefix: str = "") -> dict[str, list[Any]]:
    """TOML reads an unquoted `model.k` as a table in a table."""
    flat: dict[str, list[Any]] = {}
    for key, values in grid.items():
        flat |= (
            _flat(values, f"{prefix}{key}.")
            if isinstance(values, dict)
            else {prefix + key: values if isinstance(values, list) else [values]}
        )
    return flat


def _stages_for(base: Stages, settings: dict[str, Any]) -> Stages:
    job = load_job(base.job.as_table(keep_objects=True), [], settings)
    return replace(base, job=job, source=base.source if job.data == base.job.data else open_input(job.data))


def _scores(trial: Trial, metric: str) -> Doubles:
    return np.array([fold.get(metric) or 0 for fold in trial.folds])


def _entry(trial: Trial, metric: str) -> dict[str, Any]:
    entry = {"settings": trial.settings, "seconds": round(trial.seconds, 3)}
    if trial.error:
        return entry | {"error": trial.error}
    scores = _scores(trial, metric)
    spread = float(scores.std(ddof=1)) if len(scores) > 1 else None
    return entry | {"score": float(scores.mean()), "spread": spread}
