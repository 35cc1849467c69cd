"""Starting centres: many restarts on a weighted sample, so that few passes over all rows are needed."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.gpu.devices import current_gpu
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Doubles, Floats
from flagfall.models.clustering.gpu_steps import current_card, gpu_steps, to_card
from flagfall.models.clustering.lloyd import Lloyd
from flagfall.models.clustering.steps import Plain, choose_steps

SAMPLE_ROWS, TRIAL_ROWS = 1 << 17, 1 << 13
SAMPLE_VALUES = 1 << 24
TRIAL_ROWS_PER_CENTER = 40
MAX_RESTARTS = 32
RESTART_SECONDS = 0.1  # what restarts may cost on small data; on large data they may cost a few full steps
RESTART_STEPS = 4
LONG_RESTART_SECONDS = 0.5
POLISHED = 3
MAX_ROWS_SORTED = 1000


class Sample(NamedTuple):
    """Encoded rows. Each stands for `weights` rows of the data."""

    rows: Floats
    weights: Floats

    def matrix(self) -> Matrix:
        """In a task that has a card, the rows are put there."""
        matrix = Matrix.of(self.rows, self.weights)
        if current_gpu.get() is None:
            return matrix
        return replace(matrix, blocks=[to_card(matrix.blocks, matrix.width)])


def draw_sample(
    matrix: Matrix, size: int, mass: float, mean_square: float, seed: int, steps: Plain
) -> Sample:
    """About `size` rows. Half are drawn by their squared length, so that rare far rows are among them.

    `mass` is the rows' total weight. With a `mean_square` of zero, the sample is uniform.
    """
    if matrix.size <= size:
        base, slope = np.inf, 0.0
    elif mean_square > 0:
        base, slope = size / mass / 2, size / mass / 2 / mean_square
    else:
        base, slope = size / mass, 0.0
    draw = partial(_draw_from_block, steps, min(base, 1e30), slope, seed)
    rows, weights = zip(*matrix.map("fit", draw, matrix.width / 2, "sample"), strict=True)
    return Sample(np.concatenate(rows), np.concatenate(weights))


def _draw_from_block(
    steps: Plain, base: float, slope: float, seed: int, block: Block
) -> tuple[Floats, Floats]:
    return steps.draw(block, base, slope, np.random.default_rng([seed, block.index]).random())


def sample_size(k: int, width: int) -> int:
    return max(min(SAMPLE_ROWS, SAMPLE_VALUES // width), 2 * TRIAL_ROWS_PER_CENTER * k)


@dataclass(frozen=True)
class Restarts:
    count: int
    seconds_each: float  # on one CPU thread

    @classmethod
    def plan(cls, matrix: Matrix, k: int, trial_rows: int, asked: int | None) -> "Restarts":
        row_seconds = _row_seconds(k, matrix.width)
        seconds = 60 * row_seconds * trial_rows + 0.001
        affordable = max(RESTART_SECONDS, RESTART_STEPS * row_seconds * matrix.size) / seconds
        return cls(asked or int(np.clip(affordable, 2, MAX_RESTARTS)), seconds)

    @property
    def are_long(self) -> bool:
        """Short ones are faster side by side on the CPU than in turn on a card."""
        return self.seconds_each > LONG_RESTART_SECONDS


def trial_size(k: int) -> int:
    return max(TRIAL_ROWS, TRIAL_ROWS_PER_CENTER * k)


def best_start(
    matrix: Matrix, sample: Sample, k: int, lloyd: Lloyd, restarts: int | None, at_random: bool, seed: int
) -> Doubles:
    """The best centres that restarts find on the sample, largest cluster first. `lloyd` is for the CPU."""
    trial = _thinned(sample, trial_size(k), seed)
    plan = Restarts.plan(matrix, k, len(trial.rows), restarts)
    engine = matrix.engine if plan.are_long else matrix.engine.host
    on_trial = replace(lloyd, choose=gpu_steps if engine.gpus else choose_steps)
    on_sample = on_trial if engine.gpus else lloyd
    with one_blas_thread():
        restart = partial(_restart, trial, k, on_trial, at_random, seed)
        results = engine.map("seed", restart, range(plan.count), plan.count * plan.seconds_each)
        found = sorted(results, key=lambda each: each[0])
        # Restarts that ended at one optimum have almost the same inertia, and one of them is enough.
        distinct = [each for i, each in enumerate(found) if i == 0 or each[0] > 1.002 * found[i - 1][0]]
        starts = [centers for _, centers in distinct[: min(POLISHED, -(-plan.count // 4))]]
        polish = partial(_polish, sample, on_sample)
        cost = len(starts) * 10 * _row_seconds(k, matrix.width) * len(sample.rows)
        return min(engine.map("seed", polish, starts, cost), key=lambda each: each[0])[1]


def _row_seconds(k: int, width: int) -> float:
    return choose_steps(k, width, 0, 1).nanoseconds_per_row(k, width) / 1e9


def _thinned(sample: Sample, size: int, seed: int) -> Sample:
    if len(sample.rows) <= MAX_ROWS_SORTED:
        # Sorted and merged, so that neither the rows' order nor repeats in place of weights matter.
        rows, places = np.unique(sample.rows, axis=0, return_inverse=True)
        return Sample(rows, np.bincount(places.ravel(), sample.weights).astype(np.float32))
    if len(sample.rows) <= size:
        return sample
    mass = float(sample.weights.sum(dtype=float))
    mean_square = float(np.einsum("ij,ij,i->", sample.rows, sample.rows, sample.weights, dtype=float)) / mass
    return draw_sample(Matrix.of(*sample), size, mass, mean_square, seed + 1, Plain())


def _restart(
    trial: Sample, k: int, lloyd: Lloyd, at_random: bool, seed: int, number: int
) -> tuple[float, Doubles]:
    rng = np.random.default_rng([seed, k, number])
    if at_random:
        chances = trial.weights / trial.weights.sum(dtype=float)
        chosen = rng.choice(
            len(chances), k, replace=bool(np.count_nonzero(chances) < k), p=chances / chances.sum()
        )
    else:
        with nullcontext(np) if current_gpu.get() is None else current_card() as xp:
            chosen = np.array(_plus_plus(xp, trial, k, rng))
    return _polish(trial, lloyd, trial.rows[chosen].astype(float))


def _polish(sample: Sample, lloyd: Lloyd, centers: Doubles) -> tuple[float, Doubles]:
    matrix = sample.matrix()
    [descent] = lloyd.descend(matrix, [centers])
    totals = descent.steps.totals(matrix.blocks[0].load(), descent.centers)
    return totals.inertia, descent.centers[np.argsort(-totals.weights, kind="stable")]


def _plus_plus(xp: Any, sample: Sample, k: int, rng: np.random.Generator) -> list[int]:
    """Greedy k-means++: of a few rows drawn by squared distance, take the one that helps most.

    `xp` is NumPy or CuPy.
    """
    rows = xp.asarray(sample.rows)
    weights = xp.asarray(sample.weights)
    columns = xp.ascontiguousarray((rows - rows.mean(0)).T)
    norms = xp.square(columns).sum(0)
    chosen: list[int] = []
    closest = xp.full(len(weights), np.inf, np.float32)
    while len(chosen) < k:
        chances = xp.cumsum(weights * closest if chosen else weights, dtype=float)
        draws = xp.asarray(rng.random(2 + int(np.log(k)) if chosen else 1)) * chances[-1]
        tried = xp.minimum(xp.searchsorted(chances, draws, side="right"), len(weights) - 1)
        distances = -2 * columns[:, tried].T @ columns
        distances += norms
        distances += norms[tried, None]
        xp.minimum(distances, closest, out=distances)
        best = int(xp.argmin(distances @ weights))
        chosen.append(int(tried[best]))
        closest = xp.maximum(distances[best], 0)
    return chosen
