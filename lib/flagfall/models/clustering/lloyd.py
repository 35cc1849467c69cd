"""Lloyd's algorithm, exactly, on all rows. Several sets of centres share each pass."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import isfinite

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import Threads
from flagfall.events import Event, Measured
from flagfall.kernels.arrays import Doubles, Floats
from flagfall.kernels.kmeans.nearest import ClusterTotals
from flagfall.models.clustering.steps import BruteForce, StepMethod, choose_method

ROUNDING = 1e-13  # as a share of the variance: a squared distance below this is float32's noise
RESEEDING_MARGIN = 100  # a row that reseeds an empty cluster is this many times farther than that noise
FAR_ROWS_PER_EMPTY_CLUSTER = 8  # more than one, since the farthest rows may be duplicates
STEPS_FROM_ANYWHERE = 20  # how many steps to expect from centres that were not refined on a sample
SECONDS_IN_ONE_TASK = 0.5  # progress and Ctrl-C wait this long

MethodChooser = Callable[[int, int, int, int], StepMethod]  # with the parameters of `choose_method`


@dataclass
class LloydState:
    """The state of Lloyd's algorithm for one set of centres."""

    centers: Doubles  # (centre, column), in scaled units
    inertias: list[float] = field(default_factory=list)  # before each step so far
    converged: bool = False
    too_few_rows: bool = False  # a cluster is empty, and every row already lies on a centre
    steps: StepMethod = field(default_factory=BruteForce)


@dataclass(frozen=True)
class Lloyd:
    """Lloyd's algorithm, with its stopping rule.

    Attributes:
        max_iter: The most steps to take.
        tol: As in scikit-learn, it stops when the centres' squared moves sum to this times the mean variance.
        expected_steps: A guess at the steps needed, which decides whether a method's set-up will pay.
        choose: Picks the method for the steps.
    """

    max_iter: int
    tol: float
    expected_steps: int = STEPS_FROM_ANYWHERE
    choose: MethodChooser = choose_method

    def descend(self, matrix: Matrix, starts: Sequence[Doubles]) -> list[LloydState]:
        """Run on `matrix` from each set of centres in `starts`, and return their final states in that order."""
        descents = [LloydState(np.array(start, float)) for start in starts]
        is_on_one_gpu = bool(matrix.engine.gpus) and len(matrix.blocks) == 1
        while self._unfinished(descents):
            if is_on_one_gpu:
                descents = self._steps_in_one_task(matrix, descents)
            else:
                self._step(matrix, descents)
        return descents

    def _unfinished(self, descents: list[LloydState]) -> list[LloydState]:
        return [
            descent for descent in descents if not descent.converged and len(descent.inertias) < self.max_iter
        ]

    def _step(self, matrix: Matrix, descents: list[LloydState]) -> None:
        unfinished = self._unfinished(descents)
        steps_taken = len(unfinished[0].inertias)
        for descent in unfinished:
            if isinstance(descent.steps, BruteForce):  # another method has paid for its set-up, so it stays
                k = len(descent.centers)
                descent.steps = self.choose(k, matrix.width, matrix.size, self._passes_ahead(steps_taken))
        all_totals = totals_in_one_pass(matrix, unfinished, f"step {steps_taken + 1}")
        for descent, totals in zip(unfinished, all_totals, strict=True):
            self._move_centers(matrix, descent, totals)
        matrix.listener(Measured("inertia", steps_taken, descents[0].inertias[-1]))

    def _passes_ahead(self, steps_taken: int) -> int:
        """A run that has taken many steps is likely to take as many again. One more pass labels the rows."""
        likely_steps = max(self.expected_steps, steps_taken)
        return min(likely_steps, self.max_iter - steps_taken) + 1

    def _steps_in_one_task(self, matrix: Matrix, descents: list[LloydState]) -> list[LloydState]:
        """A step on a GPU can be ten times shorter than a task's round trip through the scheduler."""
        first_step = len(self._unfinished(descents)[0].inertias) + 1
        task = partial(self._steps_until_deadline, matrix.encoding.without_names(), descents)
        [(descents, measurements)] = matrix.map("fit", task, 0, f"from step {first_step}")
        for event in measurements:
            matrix.listener(event)
        return descents

    def _steps_until_deadline(
        self, encoding: Encoding, descents: list[LloydState], block: Block
    ) -> tuple[list[LloydState], list[Event]]:
        events: list[Event] = []
        local_matrix = Matrix([block], encoding, Threads(1), events.append)
        deadline = time.monotonic() + SECONDS_IN_ONE_TASK
        self._step(local_matrix, descents)
        while self._unfinished(descents) and time.monotonic() < deadline:
            self._step(local_matrix, descents)
        return descents, [event for event in events if isinstance(event, Measured)]

    def _move_centers(self, matrix: Matrix, descent: LloydState, totals: ClusterTotals) -> None:
        """Move each centre to the mean of its rows. One that has none moves to a far row."""
        variance = _mean_variance(totals, descent.centers)
        is_empty = totals.weights <= 0
        centers = totals.sums / np.where(is_empty, 1, totals.weights)[:, None]
        empty_clusters = np.flatnonzero(is_empty)
        if len(empty_clusters):
            centers[empty_clusters] = descent.centers[empty_clusters]
            new_seeds = _farthest_rows(matrix, descent, len(empty_clusters), variance)
            centers[empty_clusters[: len(new_seeds)]] = new_seeds
            descent.too_few_rows = len(new_seeds) == 0
            descent.converged = descent.too_few_rows
        else:
            moves = centers - descent.centers
            squared_moves = np.einsum("ij,ij->", moves, moves)
            descent.converged = bool(squared_moves <= max(self.tol, ROUNDING) * variance)
        descent.centers = centers
        descent.inertias.append(totals.inertia)


def totals_in_one_pass(matrix: Matrix, descents: Sequence[LloydState], detail: str) -> list[ClusterTotals]:
    """Return the totals for the present centres of all `descents`, from one pass over `matrix`.

    `detail` names the pass in progress displays.

    Raises:
        ValueError: A row is not finite.
    """
    work = [(descent.steps, descent.centers) for descent in descents]
    nanoseconds_per_row = sum(method.nanoseconds_per_row(*centers.shape) for method, centers in work)
    with_most_centers = max(descents, key=lambda descent: len(descent.centers))
    with with_most_centers.steps.running():
        of_block = partial(_block_totals, work)
        result_bytes = sum(centers.nbytes for _, centers in work)
        merged = matrix.reduce("fit", of_block, _merge_pairwise, nanoseconds_per_row, detail, result_bytes)
    require_finite(merged[0].inertia)
    return merged


def require_finite(inertia: float) -> None:
    """Raise scikit-learn's `ValueError` for bad input if `inertia` is not finite.

    A job's rows are always finite. An estimator's are not checked beforehand, which would cost a pass.
    """
    if not isfinite(inertia):
        raise ValueError("Input X contains NaN, infinity or a value too large for float32 distances.")


def _block_totals(work: list[tuple[StepMethod, Doubles]], block: Block) -> list[ClusterTotals]:
    return [method.totals(block, centers) for method, centers in work]


def _merge_pairwise(left: list[ClusterTotals], right: list[ClusterTotals]) -> list[ClusterTotals]:
    return list(map(ClusterTotals.merge, left, right))


def _mean_variance(totals: ClusterTotals, centers: Doubles) -> float:
    """The columns' mean variance, which can be recovered from any step's totals."""
    total_weight = totals.weights.sum()
    column_sums = totals.sums.sum(0)
    # Not by BLAS, whose threads would then spin on the cores all through the next step.
    cross_terms = np.einsum("ij,ij->", centers, totals.sums)
    center_squared_norms = np.einsum("ij,ij->i", centers, centers)
    squares_about_origin = totals.inertia + 2 * cross_terms - (totals.weights * center_squared_norms).sum()
    squares_about_mean = float(squares_about_origin - np.square(column_sums).sum() / total_weight)
    return max(squares_about_mean, 0) / total_weight / len(column_sums)


def _farthest_rows(matrix: Matrix, descent: LloydState, count: int, variance: float) -> Floats:
    """Up to `count` distinct rows, farthest from the centres first. Rows that lie on a centre are left out."""
    search = partial(_farthest_in_block, descent.steps, descent.centers, count)
    nanoseconds_per_row = BruteForce().nanoseconds_per_row(*descent.centers.shape)
    merge = partial(_merge_farthest, count)
    farthest = matrix.reduce("fit", search, merge, nanoseconds_per_row, "an empty cluster")
    squared_distances = farthest[:, 0]
    rows = farthest[:, 1:]
    min_squared_distances = RESEEDING_MARGIN * ROUNDING * (variance + np.square(rows).sum(1))
    return rows[squared_distances > min_squared_distances]


def _farthest_in_block(method: StepMethod, centers: Doubles, count: int, block: Block) -> Floats:
    candidates = method.far_rows(block, centers, FAR_ROWS_PER_EMPTY_CLUSTER * count)
    return _keep_farthest(candidates, count)


def _merge_farthest(count: int, left: Floats, right: Floats) -> Floats:
    return _keep_farthest(np.concatenate([left, right]), count)


def _keep_farthest(candidates: Floats, count: int) -> Floats:
    """The candidates are laid out as by `StepMethod.far_rows`, so sorting them sorts by distance."""
    nearest_first = np.unique(candidates, axis=0)
    return nearest_first[::-1][:count]
