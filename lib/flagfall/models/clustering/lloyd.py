"""Exact Lloyd steps on all rows. Several sets of centres share each pass."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from math import isfinite

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.events import Event, Measured
from flagfall.kernels.arrays import Doubles, Floats
from flagfall.kernels.kmeans.nearest import Totals
from flagfall.models.clustering.steps import Plain, choose_steps

ROUNDING = 1e-13  # of the variance: a squared distance below this is float32's noise
STEPS_FROM_ANYWHERE = 20
SECONDS_IN_ONE_TASK = 0.5  # progress and Ctrl-C wait this long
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
        is_one_card = bool(matrix.engine.gpus) and len(matrix.blocks) == 1
        while self._moving(descents):
            if is_one_card:
                descents = self._steps_in_one_task(matrix, descents)
            else:
                self._step(matrix, descents)
        return descents

    def _moving(self, descents: list[Descent]) -> list[Descent]:
        return [each for each in descents if not each.converged and len(each.inertias) < self.max_iter]

    def _step(self, matrix: Matrix, descents: list[Descent]) -> None:
        moving = self._moving(descents)
        step = len(moving[0].inertias)
        for descent in moving:
            if descent.steps.name == Plain.name:
                # Having taken this many steps, it is likely to take as many again.
                ahead = min(max(self.expected_steps, step), self.max_iter - step) + 1
                descent.steps = self.choose(len(descent.centers), matrix.width, matrix.size, ahead)
        for descent, totals in zip(moving, sweep(matrix, moving, f"step {step + 1}"), strict=True):
            self._move(matrix, descent, totals)
        matrix.listener(Measured("inertia", step, descents[0].inertias[-1]))

    def _steps_in_one_task(self, matrix: Matrix, descents: list[Descent]) -> list[Descent]:
        """A step on a card can be ten times shorter than a task's round trip through the scheduler."""
        first_step = len(self._moving(descents)[0].inertias) + 1
        steps = partial(self._steps_for_a_while, matrix.encoding.without_names(), descents)
        [(descents, measurements)] = matrix.map("fit", steps, 0, f"from step {first_step}")
        for event in measurements:
            matrix.listener(event)
        return descents

    def _steps_for_a_while(
        self, encoding: Encoding, descents: list[Descent], block: Block
    ) -> tuple[list[Descent], list[Event]]:
        events: list[Event] = []
        here = Matrix([block], encoding, Threads(1), events.append)
        deadline = time.monotonic() + SECONDS_IN_ONE_TASK
        self._step(here, descents)
        while self._moving(descents) and time.monotonic() < deadline:
            self._step(here, descents)
        return descents, [event for event in events if isinstance(event, Measured)]

    def _move(self, matrix: Matrix, descent: Descent, totals: Totals) -> None:
        empty, variance = totals.weights <= 0, _variance(totals, descent.centers)
        centers = totals.sums / np.where(empty, 1, totals.weights)[:, None]
        if empty.any():
            centers[empty] = descent.centers[empty]
            far = self._farthest_rows(matrix, descent, int(empty.sum()), variance)
            centers[np.flatnonzero(empty)[: len(far)]] = far
            descent.too_few_rows = not len(far)
        moves = centers - descent.centers
        moved = np.einsum("ij,ij->", moves, moves)
        settled = not empty.any() and moved <= max(self.tol, ROUNDING) * variance
        descent.converged = bool(settled or descent.too_few_rows)
        descent.centers = centers
        descent.inertias.append(totals.inertia)

    def _farthest_rows(self, matrix: Matrix, descent: Descent, count: int, variance: float) -> Floats:
        search = partial(_farthest_in_block, descent.steps, descent.centers, count)
        cost = Plain().nanoseconds_per_row(*descent.centers.shape)
        found = matrix.map("fit", search, cost, "an empty cluster")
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
    crossed = np.einsum("ij,ij->", centers, totals.sums)
    lengths = np.einsum("ij,ij->i", centers, centers)
    squares = totals.inertia + 2 * crossed - (totals.weights * lengths).sum()
    return max(float(squares - np.square(total).sum() / mass), 0) / mass / len(total)


def _block_totals(work: list[tuple[Plain, Doubles]], block: Block) -> list[Totals]:
    return [steps.totals(block, centers) for steps, centers in work]


def _farthest_in_block(steps: Plain, centers: Doubles, count: int, block: Block) -> Floats:
    """Rows, each led by its squared distance from the nearest centre."""
    return _farthest(steps.far_rows(block, centers, 8 * count), count)  # some may be repeats


def _farthest(led_rows: Floats, count: int) -> Floats:
    return np.unique(led_rows, axis=0)[::-1][:count]
