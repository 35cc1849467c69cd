"""Exact Lloyd steps on all rows. Several sets of centres share each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from math import isfinite

import numpy as np

from flagfall.events import Measured
from flagfall.features.matrix import Block, Matrix
from flagfall.kernels.arrays import Doubles, Floats
from flagfall.kernels.nearest import Totals, nearest
from flagfall.models.clustering.steps import Plain, choose_steps

ROUNDING = 1e-13  # of the variance: a squared distance below this is float32's noise
STEPS_FROM_ANYWHERE = 20
Chooser = Callable[[int, int, int, int], Plain]


@dataclass
class Descent:
    centers: Doubles
    inertias: list[float] = field(default_factory=list)  # before each step
    converged: bool = False
    too_few_rows: bool = False  # a cluster is empty, and every row already lies on a centre
    steps: Plain = field(default_factory=Plain)


@dataclass(frozen=True)
class Lloyd:
    """As in scikit-learn, it stops when the centres' squared moves sum to `tol` times the mean variance."""

    max_iter: int
    tol: float
    expected_steps: int = STEPS_FROM_ANYWHERE
    choose: Chooser = choose_steps

    def descend(self, matrix: Matrix, starts: Sequence[Doubles]) -> list[Descent]:
        descents = [Descent(np.array(start, float)) for start in starts]
        for step in range(self.max_iter):
            moving = [descent for descent in descents if not descent.converged]
            if not moving:
                break
            for descent in moving:
                if descent.steps.name == Plain.name:
                    # Having taken this many steps, it is likely to take as many again.
                    ahead = min(max(self.expected_steps, step), self.max_iter - step) + 1
                    descent.steps = self.choose(len(descent.centers), matrix.width, matrix.size, ahead)
            for descent, totals in zip(moving, sweep(matrix, moving, f"step {step + 1}"), strict=True):
                self._move(matrix, descent, totals)
            matrix.listener(Measured("inertia", step, descents[0].inertias[-1]))
        return descents

    def _move(self, matrix: Matrix, descent: Descent, totals: Totals) -> None:
        empty, variance = totals.weights <= 0, _variance(totals, descent.centers)
        centers = totals.sums / np.where(empty, 1, totals.weights)[:, None]
        if empty.any():
            centers[empty] = descent.centers[empty]
            far = self._farthest_rows(matrix, descent.centers, int(empty.sum()), variance)
            centers[np.flatnonzero(empty)[: len(far)]] = far
            descent.too_few_rows = not len(far)
        moved = np.square(centers - descent.centers).sum()
        settled = not empty.any() and moved <= max(self.tol, ROUNDING) * variance
        descent.converged = bool(settled or descent.too_few_rows)
        descent.centers = centers
        descent.inertias.append(totals.inertia)

    def _farthest_rows(self, matrix: Matrix, centers: Doubles, count: int, variance: float) -> Floats:
        search = partial(_farthest_in_block, centers, count)
        found = matrix.map("fit", search, Plain().nanoseconds_per_row(*centers.shape), "an empty cluster")
        far = reduce(lambda some, more: _farthest(np.concatenate([some, more]), count), found)
        return far[far[:, 0] > 100 * ROUNDING * (variance + np.square(far[:, 1:]).sum(1)), 1:]


def sweep(matrix: Matrix, descents: Sequence[Descent], detail: str) -> list[Totals]:
    """One pass, for the totals of each descent's present centres."""
    work = [(descent.steps, descent.centers) for descent in descents]
    cost = sum(steps.nanoseconds_per_row(*centers.shape) for steps, centers in work)
    with max(work, key=lambda each: len(each[1]))[0].running():
        results = matrix.map("fit", partial(_block_totals, work), cost, detail)
        merged = reduce(lambda some, more: list(map(Totals.merge, some, more)), results)
    require_finite(merged[0].inertia)
    return merged


def require_finite(inertia: float) -> None:
    """A job's rows always are. An estimator's are not checked beforehand, which would cost a pass."""
    if not isfinite(inertia):
        raise ValueError("Input X contains NaN, infinity or a value too large for float32 distances.")


def _variance(totals: Totals, centers: Doubles) -> float:
    """The columns' mean variance, which any step's totals hold."""
    mass, total = totals.weights.sum(), totals.sums.sum(0)
    # Not by BLAS, whose threads would then spin on the cores all through the next step.
    squares = totals.inertia + (centers * (2 * totals.sums - totals.weights[:, None] * centers)).sum()
    return max(float(squares - np.square(total).sum() / mass), 0) / mass / len(total)


def _block_totals(work: list[tuple[Plain, Doubles]], block: Block) -> list[Totals]:
    return [steps.totals(block, centers) for steps, centers in work]


def _farthest_in_block(centers: Doubles, count: int, block: Block) -> Floats:
    """Rows, each led by its squared distance from the nearest centre."""
    rows = block.rows()
    _, distances = nearest(rows, centers)
    if len(rows.weights):
        distances[rows.weights == 0] = 0
    chosen = np.argsort(-distances, kind="stable")[: 8 * count]
    return _farthest(np.column_stack([distances[chosen], rows.take(chosen)]), count)


def _farthest(led_rows: Floats, count: int) -> Floats:
    return np.unique(led_rows, axis=0)[::-1][:count]
