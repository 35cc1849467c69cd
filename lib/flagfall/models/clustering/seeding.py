"""Starting centres, found on a weighted sample so that few passes over all rows are needed.

Many restarts run on a small part of the sample, the trial sample. The best few are then refined on the
whole sample, and the best of those is the start.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from flagfall.dataset.matrix import Matrix
from flagfall.engine.gpu.devices import current_gpu
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.clustering.gpu_steps import choose_gpu_method, cupy_on_task_gpu
from flagfall.models.clustering.lloyd import Lloyd
from flagfall.models.clustering.sampling import Spread, WeightedSample, draw_sample
from flagfall.models.clustering.steps import BruteForce, choose_method

SAMPLE_ROWS = 1 << 17
SAMPLE_VALUES = 1 << 24  # wide rows get a smaller sample
TRIAL_ROWS = 1 << 13
TRIAL_ROWS_PER_CENTER = 40
MAX_ROWS_SORTED = 1000

MIN_RESTARTS = 2
MAX_RESTARTS = 32
# All restarts together may cost this long, or as much as this many steps on all rows if that is more.
BUDGET_SECONDS = 0.1
BUDGET_FULL_STEPS = 4
STEPS_PER_RESTART = 60  # a rough cost, with k-means++ counted in
RESTART_OVERHEAD_SECONDS = 0.001
LONG_RESTART_SECONDS = 0.5

MAX_REFINED = 3
RESTARTS_PER_REFINED = 4
STEPS_PER_REFINEMENT = 10  # a rough cost
SAME_OPTIMUM_RATIO = 1.002  # restarts whose inertias are this close are taken to have found one optimum


class _LocalOptimum(NamedTuple):
    inertia: float
    centers: Doubles


def sample_size(k: int, width: int) -> int:
    """Return how many rows to sample for `k` centres of `width` columns."""
    default_rows = min(SAMPLE_ROWS, SAMPLE_VALUES // width)
    return max(default_rows, 2 * TRIAL_ROWS_PER_CENTER * k)


def trial_size(k: int) -> int:
    """Return how many rows each restart for `k` centres runs on."""
    return max(TRIAL_ROWS, TRIAL_ROWS_PER_CENTER * k)


@dataclass(frozen=True)
class RestartPlan:
    """How many restarts to run, and what one should cost."""

    count: int
    seconds_each: float  # on one CPU thread

    @classmethod
    def of(cls, matrix: Matrix, k: int, trial_rows: int, count: int | None) -> "RestartPlan":
        """Plan restarts for `k` centres on `trial_rows` rows.

        Unless their `count` is given, there are as many as are cheap beside the steps on all of `matrix`.
        """
        row_seconds = _seconds_per_row(k, matrix.width)
        seconds_each = STEPS_PER_RESTART * row_seconds * trial_rows + RESTART_OVERHEAD_SECONDS
        budget = max(BUDGET_SECONDS, BUDGET_FULL_STEPS * row_seconds * matrix.size)
        affordable = int(np.clip(budget / seconds_each, MIN_RESTARTS, MAX_RESTARTS))
        return cls(count or affordable, seconds_each)

    @property
    def suits_gpu(self) -> bool:
        """Whether each restart is long. Short ones are faster side by side on the CPU than in turn on a GPU."""
        return self.seconds_each > LONG_RESTART_SECONDS


def best_start(
    matrix: Matrix,
    sample: WeightedSample,
    k: int,
    lloyd: Lloyd,
    restarts: int | None,
    at_random: bool,
    seed: int,
) -> Doubles:
    """Return the best centres that restarts find on a sample, largest cluster first.

    Args:
        matrix: All the rows. They are not read: this gives the engine and the budget.
        sample: Drawn from them.
        k: The number of centres.
        lloyd: The stopping rule, and the choice of method for the whole sample on the CPU.
        restarts: How many to run, or None for as many as are cheap.
        at_random: Whether a restart begins from random rows, and not from k-means++.
        seed: Decides every random choice.
    """
    trial = _trial_sample(sample, trial_size(k), seed)
    plan = RestartPlan.of(matrix, k, len(trial.rows), restarts)
    engine = matrix.engine if plan.suits_gpu else matrix.engine.host
    if engine.gpus:
        lloyd_on_trial = replace(lloyd, choose=choose_gpu_method)
        lloyd_on_sample = lloyd_on_trial
    else:
        lloyd_on_trial = replace(lloyd, choose=choose_method)
        lloyd_on_sample = lloyd

    with one_blas_thread():
        restart = partial(_restart, trial, k, lloyd_on_trial, at_random, seed)
        optima = engine.gather("seed", restart, range(plan.count), plan.count * plan.seconds_each)

        refined_count = min(MAX_REFINED, ceil(plan.count / RESTARTS_PER_REFINED))
        starts = [optimum.centers for optimum in _distinct_best_first(optima)[:refined_count]]
        seconds = len(starts) * STEPS_PER_REFINEMENT * _seconds_per_row(k, matrix.width) * len(sample.rows)
        refined = engine.gather("seed", partial(_refine, sample, lloyd_on_sample), starts, seconds)
        return min(refined, key=attrgetter("inertia")).centers


def _distinct_best_first(optima: list[_LocalOptimum]) -> list[_LocalOptimum]:
    ranked = sorted(optima, key=attrgetter("inertia"))
    distinct = [ranked[0]]
    for better, optimum in pairwise(ranked):
        if optimum.inertia > SAME_OPTIMUM_RATIO * better.inertia:
            distinct.append(optimum)
    return distinct


def _seconds_per_row(k: int, width: int) -> float:
    return choose_method(k, width, rows=0, steps=1).nanoseconds_per_row(k, width) / 1e9


def _trial_sample(sample: WeightedSample, size: int, seed: int) -> WeightedSample:
    rows, weights = sample
    if len(rows) <= MAX_ROWS_SORTED:
        # Sorted and merged, so that neither the rows' order nor repeats in place of weights matter.
        distinct_rows, indices = np.unique(rows, axis=0, return_inverse=True)
        return WeightedSample(distinct_rows, np.bincount(indices.ravel(), weights).astype(np.float32))
    if len(rows) <= size:
        return sample
    total_weight = float(weights.sum(dtype=float))
    squares = float(np.einsum("ij,ij,i->", rows, rows, weights, dtype=float))
    spread = Spread(total_weight, squares / total_weight)
    return draw_sample(Matrix.of(rows, weights), size, spread, seed + 1, BruteForce())


def _restart(
    trial: WeightedSample, k: int, lloyd: Lloyd, at_random: bool, seed: int, number: int
) -> _LocalOptimum:
    rng = np.random.default_rng([seed, k, number])
    if at_random:
        indices = _random_rows(trial, k, rng)
    elif current_gpu.get() is None:
        indices = _kmeans_plus_plus(np, trial, k, rng)
    else:
        with cupy_on_task_gpu() as cupy:
            indices = _kmeans_plus_plus(cupy, trial, k, rng)
    return _refine(trial, lloyd, trial.rows[indices].astype(float))


def _refine(sample: WeightedSample, lloyd: Lloyd, centers: Doubles) -> _LocalOptimum:
    matrix = sample.matrix()
    [descent] = lloyd.descend(matrix, [centers])
    totals = descent.steps.totals(matrix.blocks[0].load(), descent.centers)
    largest_first = np.argsort(-totals.weights, kind="stable")
    return _LocalOptimum(totals.inertia, descent.centers[largest_first])


def _random_rows(sample: WeightedSample, k: int, rng: np.random.Generator) -> Array:
    shares = sample.weights / sample.weights.sum(dtype=float)
    must_repeat = bool(np.count_nonzero(shares) < k)
    return rng.choice(len(shares), k, replace=must_repeat, p=shares / shares.sum())


def _kmeans_plus_plus(xp: Any, sample: WeightedSample, k: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: of a few rows drawn by squared distance, take the one that lowers the inertia most.

    `xp` is NumPy or CuPy. Returns the indices of the `k` rows taken.
    """
    rows = xp.asarray(sample.rows)
    weights = xp.asarray(sample.weights)
    columns = xp.ascontiguousarray((rows - rows.mean(0)).T)
    squared_norms = xp.square(columns).sum(0)
    closest = xp.full(len(weights), np.inf, np.float32)  # each row's squared distance from the chosen ones
    chosen: list[int] = []
    while len(chosen) < k:
        if chosen:
            odds = weights * closest
            candidate_count = 2 + int(np.log(k))  # as in scikit-learn
        else:
            odds = weights
            candidate_count = 1
        cumulative_odds = xp.cumsum(odds, dtype=float)
        draws = xp.asarray(rng.random(candidate_count)) * cumulative_odds[-1]
        candidates = xp.minimum(xp.searchsorted(cumulative_odds, draws, side="right"), len(weights) - 1)

        # (candidate, row): what `closest` would become with each candidate.
        distances = -2 * columns[:, candidates].T @ columns
        distances += squared_norms
        distances += squared_norms[candidates, None]
        xp.minimum(distances, closest, out=distances)

        best = int(xp.argmin(distances @ weights))
        chosen.append(int(candidates[best]))
        closest = xp.maximum(distances[best], 0)
    return np.array(chosen)
