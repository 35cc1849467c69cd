"""k-means: good seeds from a sample, then exact Lloyd steps on all rows."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Doubles
from flagfall.models.clustering import seeding
from flagfall.models.clustering.choosing_k import SILHOUETTE_ROWS, CandidateScores, mean_silhouettes
from flagfall.models.clustering.gpu_steps import (
    COPY_NANOSECONDS_PER_VALUE,
    CUPY,
    OnGpu,
    choose_gpu_method,
    in_shards,
)
from flagfall.models.clustering.lloyd import (
    STEPS_FROM_ANYWHERE,
    Lloyd,
    LloydState,
    MethodChooser,
    totals_in_one_pass,
)
from flagfall.models.clustering.prototypes import Clustering, ClusteringSettings
from flagfall.models.clustering.sampling import Spread, WeightedSample, draw_sample, known_spread
from flagfall.models.clustering.steps import CategoryCodes, StepMethod, choose_method
from flagfall.models.contract import Count, Fitted, NotNegative
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Schema

MAX_CLUSTERS = 10_000
DEFAULT_K = 6
STEPS_AFTER_SEEDING = 3  # how many steps to expect from centres that were refined on a sample
SEED_SECONDS_ON_GPU = 0.0004  # for each centre of each restart
MAX_COLUMNS_LISTED = 8
ClusterCount = Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)]


class KMeansSettings(ClusteringSettings):
    """The `[model]` table of the kind "kmeans".

    Attributes:
        k: The number of clusters, or a list of numbers to choose from.
        choose: The criterion that chooses from such a list.
        init: How each restart is seeded, or the starting centres in the columns' own units.
        restarts: How many run on the sample. By default, as many as are cheap.
        max_iter: The most Lloyd steps to take.
        tol: It stops when the centres' squared moves sum to this times the mean variance.
    """

    gpu: ClassVar[GpuLibrary | None] = CUPY

    k: ClusterCount | Annotated[list[ClusterCount], Meta(min_length=1, max_length=100)] | None = None
    choose: Literal["silhouette", "elbow"] = "silhouette"
    init: Literal["k-means++", "random"] | list[list[float]] = "k-means++"
    restarts: Count | None = None
    max_iter: Count = 300
    tol: NotNegative = 1e-4

    @property
    def ks(self) -> list[int]:
        """The numbers of clusters to fit, in increasing order."""
        if isinstance(self.k, list):
            return sorted(set(self.k))
        if self.k:
            return [self.k]
        return [DEFAULT_K if self._needs_seeding else len(self.init)]

    @property
    def _needs_seeding(self) -> bool:
        return isinstance(self.init, str)

    def estimate(self, schema: Schema | None, matrix: Matrix) -> Estimate:
        """See `Settings.estimate`."""
        rows = matrix.size
        width = matrix.width
        threads = matrix.engine.threads
        busy_threads = min(threads, len(matrix.blocks))
        passes = min(self.max_iter, STEPS_FROM_ANYWHERE) + 1  # one more labels the rows
        cpu_seconds = 0.0
        gpu_seconds = rows * width * COPY_NANOSECONDS_PER_VALUE / 1e9
        for k in self.ks:
            method = _method_chooser(matrix)(k, width, rows, passes)
            cpu_seconds += passes * rows * method.nanoseconds_per_row(k, width) / 1e9 / busy_threads
            gpu_seconds += passes * rows * OnGpu().nanoseconds_per_row(k, width) / 1e9
            plan = seeding.RestartPlan.of(matrix, k, min(rows, seeding.trial_size(k)), self.restarts)
            if self._needs_seeding and plan.suits_gpu:  # short restarts run on the CPU either way
                cpu_seconds += ceil(plan.count / threads) * plan.seconds_each
                gpu_seconds += plan.count * k * SEED_SECONDS_ON_GPU
        return Estimate(cpu_seconds, gpu_seconds)

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. With several values of k, all are fitted and one is chosen."""
        descents = self.descend(problem.matrix, partial(spread_of, problem), problem.seed)
        for descent in descents:
            if descent.too_few_rows:
                raise too_few_distinct_rows(len(descent.centers))

        summary: dict[str, Any] = {}
        notes = []
        best = descents[0]
        if len(descents) > 1:
            scores = _score_candidates(problem, descents)
            best = descents[scores.best_index(self.choose)]
            summary["candidates"] = scores.as_records()
            notes.append(scores.note(self.choose, problem.matrix.size))
        summary |= _descent_summary(best, problem.matrix)
        if not best.converged:
            notes.append(f"k-means had not converged after {self.max_iter} steps. Raise model.max_iter.")
        return Fitted(Clustering(best.centers, best.steps), summary, notes)

    def descend(self, matrix: Matrix, spread: Callable[[], Spread], seed: int) -> list[LloydState]:
        """Seed the centres and run Lloyd's algorithm, and return its final state for each k.

        Args:
            matrix: The rows. Its engine decides between the CPU and the GPUs.
            spread: Gives the spread of the rows. That can take a pass, so it is called only for seeding.
            seed: Decides every random choice.
        """
        require_rows(max(self.ks), matrix.size)
        if self._needs_seeding:
            starts = self._seeded_centers(matrix, spread(), seed)
            expected_steps = STEPS_AFTER_SEEDING
        else:
            starts = [self._given_centers(matrix)]
            expected_steps = STEPS_FROM_ANYWHERE
        lloyd = Lloyd(self.max_iter, self.tol, min(self.max_iter, expected_steps), _method_chooser(matrix))
        return lloyd.descend(in_shards(matrix), starts)

    def _seeded_centers(self, matrix: Matrix, spread: Spread, seed: int) -> list[Doubles]:
        sample = _draw_on_cpu(matrix, seeding.sample_size(max(self.ks), matrix.width), spread, seed)
        on_cpu = matrix.on(matrix.engine.host)
        lloyd = Lloyd(self.max_iter, self.tol, choose=_method_chooser(on_cpu))
        at_random = self.init == "random"
        return [seeding.best_start(matrix, sample, k, lloyd, self.restarts, at_random, seed) for k in self.ks]

    def _given_centers(self, matrix: Matrix) -> Doubles:
        widths = {len(center) for center in self.init}
        if self.ks != [len(self.init)] or widths != {matrix.width}:
            ks = ", ".join(map(str, self.ks))
            columns = ", ".join(matrix.encoding.names[:MAX_COLUMNS_LISTED])
            raise UserError(
                f"init must list k = {ks} centres of {matrix.width} numbers each "
                f"({columns}), in the columns' own units."
            )
        if not np.isfinite(self.init).all():
            raise UserError("init holds a value that is not a finite number. Correct it.")
        return matrix.encoding.to_scaled(np.array(self.init))


def measure_spread(matrix: Matrix) -> Spread:
    """Return the spread of the rows of `matrix`, from one Lloyd step with a single centre at the origin."""
    origin = LloydState(np.zeros((1, matrix.width)), steps=one_step_method(matrix, DEFAULT_K))
    [totals] = totals_in_one_pass(in_shards(matrix), [origin], "spread")
    total_weight = float(totals.weights[0])
    return Spread(total_weight, totals.inertia / total_weight)


def spread_of(problem: Problem) -> Spread:
    """Return the spread of the rows of `problem`, without a pass if the schema gives it."""
    return known_spread(problem) or measure_spread(problem.matrix)


def one_step_method(matrix: Matrix, k: int) -> StepMethod:
    """Return the fastest method for a single step on `matrix` with `k` centres."""
    return _method_chooser(matrix)(k, matrix.width, matrix.size, 1)


def require_rows(k: int, rows: int) -> None:
    """Raise `UserError` if there are fewer `rows` than the `k` clusters asked for."""
    if k > rows:
        raise UserError(
            f"k is {k:,}, but only {rows:,} rows are kept. Choose a smaller k, or give more rows."
        )


def too_few_distinct_rows(k: int) -> UserError:
    """Return the error for data with fewer distinct rows than the `k` clusters asked for."""
    return UserError(f"k is {k:,}, but there are fewer distinct rows than that. Choose a smaller k.")


def _method_chooser(matrix: Matrix) -> MethodChooser:
    if matrix.engine.gpus:
        return choose_gpu_method
    if matrix.encoding.is_sparse:
        return lambda k, width, rows, steps: CategoryCodes()
    if not matrix.keeps_scratch:  # no set-up outlasts its pass, so each must pay within one step
        return lambda k, width, rows, steps: choose_method(k, width, rows, steps=1)
    return choose_method


def _draw_on_cpu(matrix: Matrix, size: int, spread: Spread, seed: int) -> WeightedSample:
    """Drawing is one light pass, and the CPU's sample gives the same seeds wherever the steps run."""
    on_cpu = matrix.on(matrix.engine.host)
    return draw_sample(on_cpu, size, spread, seed, one_step_method(on_cpu, 1))


def _score_candidates(problem: Problem, descents: list[LloydState]) -> CandidateScores:
    matrix = problem.matrix
    all_totals = totals_in_one_pass(in_shards(matrix), descents, "compare")
    uniformly = Spread(total_weight=matrix.size, mean_square=0)
    sample = _draw_on_cpu(matrix, SILHOUETTE_ROWS, uniformly, problem.seed)
    return CandidateScores(
        ks=[len(descent.centers) for descent in descents],
        inertias=[totals.inertia for totals in all_totals],
        silhouettes=mean_silhouettes(sample.rows, [descent.centers for descent in descents]),
        sample_rows=len(sample.rows),
    )


def _descent_summary(descent: LloydState, matrix: Matrix) -> dict[str, Any]:
    summary = {
        "k": len(descent.centers),
        "iterations": len(descent.inertias),
        "converged": descent.converged,
        "history": descent.inertias,
        "method": descent.steps.name,
    }
    if matrix.engine.gpus:
        summary["gpus"] = len(in_shards(matrix).blocks)
    return summary
