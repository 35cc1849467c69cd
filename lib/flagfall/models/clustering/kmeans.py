"""k-means: good seeds from a sample, then exact Lloyd steps on all rows."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Doubles
from flagfall.models.clustering import seeding
from flagfall.models.clustering.gpu_steps import COPY_NANOSECONDS_PER_VALUE, CUPY, OnGpu, gpu_steps, in_shards
from flagfall.models.clustering.lloyd import STEPS_FROM_ANYWHERE, Chooser, Descent, Lloyd, sweep
from flagfall.models.clustering.prototypes import Clustering, ClusteringSettings
from flagfall.models.clustering.silhouette import SILHOUETTE_ROWS, elbow, silhouettes
from flagfall.models.clustering.steps import Coded, Plain, choose_steps
from flagfall.models.contract import Count, Fitted, NotNegative
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Schema

MAX_CLUSTERS = 10_000
DEFAULT_K = 6
STEPS_AFTER_SEEDING = 3
SEED_SECONDS_ON_GPU = 0.0004  # for each centre of each restart
ClusterCount = Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)]


class Spread(NamedTuple):
    """Of the encoded rows: their total weight and mean squared length."""

    mass: float
    mean_square: float


def measure_spread(matrix: Matrix) -> Spread:
    origin = Descent(np.zeros((1, matrix.width)), steps=single_step(matrix, DEFAULT_K))
    [totals] = sweep(in_shards(matrix), [origin], "spread")
    return Spread(float(totals.weights[0]), totals.inertia / float(totals.weights[0]))


def spread_of(problem: Problem) -> Spread:
    matrix, inputs = problem.matrix, problem.schema.inputs
    if problem.schema.scale == "standard" and matrix.encoding.only_scales and matrix.width == len(inputs):
        return Spread(matrix.size, sum(bool(feature.std) for feature in inputs) * (1 - 1 / matrix.size))
    return measure_spread(matrix)


def chooser(matrix: Matrix) -> Chooser:
    if matrix.engine.gpus:
        return gpu_steps
    if matrix.encoding.is_sparse:
        return lambda k, width, rows, steps: Coded()
    return choose_steps if matrix.remembers else lambda k, width, rows, steps: choose_steps(k, width, rows, 1)


def single_step(matrix: Matrix, k: int) -> Plain:
    return chooser(matrix)(k, matrix.width, matrix.size, 1)


def draw_on_cpu(matrix: Matrix, size: int, spread: Spread, seed: int) -> seeding.Sample:
    """Drawing is one light pass, and the CPU's sample gives the same seeds wherever the steps run."""
    on_cpu = matrix.on(matrix.engine.host)
    return seeding.draw_sample(on_cpu, size, *spread, seed, single_step(on_cpu, 1))


class KMeansSettings(ClusteringSettings):
    gpu: ClassVar[GpuLibrary | None] = CUPY

    k: ClusterCount | Annotated[list[ClusterCount], Meta(min_length=1, max_length=100)] | None = None
    choose: Literal["silhouette", "elbow"] = "silhouette"
    init: Literal["k-means++", "random"] | list[list[float]] = "k-means++"
    restarts: Count | None = None
    max_iter: Count = 300
    tol: NotNegative = 1e-4

    @property
    def expected_steps(self) -> int:
        return min(self.max_iter, STEPS_AFTER_SEEDING if isinstance(self.init, str) else STEPS_FROM_ANYWHERE)

    @property
    def ks(self) -> list[int]:
        if isinstance(self.k, list):
            return sorted(set(self.k))
        return [self.k or (DEFAULT_K if isinstance(self.init, str) else len(self.init))]

    def estimate(self, schema: Schema | None, matrix: Matrix) -> Estimate:
        rows, width, threads = matrix.size, matrix.width, matrix.engine.threads
        steps = min(self.max_iter, STEPS_FROM_ANYWHERE) + 1
        cpu_seconds = 0.0
        gpu_seconds = rows * width * COPY_NANOSECONDS_PER_VALUE / 1e9
        for k in self.ks:
            on_cpu = chooser(matrix)(k, width, rows, steps).nanoseconds_per_row(k, width)
            cpu_seconds += steps * rows * on_cpu / 1e9 / min(threads, len(matrix.blocks))
            gpu_seconds += steps * rows * OnGpu().nanoseconds_per_row(k, width) / 1e9
            restarts = seeding.Restarts.plan(matrix, k, min(rows, seeding.trial_size(k)), self.restarts)
            if isinstance(self.init, str) and restarts.are_long:
                cpu_seconds += ceil(restarts.count / threads) * restarts.seconds_each
                gpu_seconds += restarts.count * k * SEED_SECONDS_ON_GPU
        return Estimate(cpu_seconds, gpu_seconds)

    def fit(self, problem: Problem) -> Fitted:
        descents = self.descend(problem.matrix, partial(spread_of, problem), problem.seed)
        for descent in descents:
            if descent.too_few_rows:
                raise too_few_distinct_rows(len(descent.centers))
        best, summary, notes = self._choose(problem, descents) if len(descents) > 1 else (descents[0], {}, [])
        summary |= {
            "k": len(best.centers),
            "iterations": len(best.inertias),
            "converged": best.converged,
            "history": best.inertias,
            "method": best.steps.name,
        }
        if problem.matrix.engine.gpus:
            summary["gpus"] = len(in_shards(problem.matrix).blocks)
        if not best.converged:
            notes.append(f"k-means had not converged after {self.max_iter} steps. Raise model.max_iter.")
        return Fitted(Clustering(best.centers, best.steps), summary, notes)

    def descend(self, matrix: Matrix, spread: Callable[[], Spread], seed: int) -> list[Descent]:
        """One descent for each k. Only seeding asks for the `spread`, which can take a pass."""
        ks = self.ks
        require_rows(ks[-1], matrix.size)
        lloyd = Lloyd(self.max_iter, self.tol, choose=chooser(matrix.on(matrix.engine.host)))
        if isinstance(self.init, str):
            sample = draw_on_cpu(matrix, seeding.sample_size(ks[-1], matrix.width), spread(), seed)
            at_random = self.init == "random"
            starts = [
                seeding.best_start(matrix, sample, k, lloyd, self.restarts, at_random, seed) for k in ks
            ]
        else:
            starts = [self._given_centers(matrix, ks)]
        on_all_rows = Lloyd(self.max_iter, self.tol, self.expected_steps, chooser(matrix))
        return on_all_rows.descend(in_shards(matrix), starts)

    def _choose(self, problem: Problem, descents: list[Descent]) -> tuple[Descent, dict[str, Any], list[str]]:
        matrix, ks = problem.matrix, [len(descent.centers) for descent in descents]
        inertias = [totals.inertia for totals in sweep(in_shards(matrix), descents, "compare")]
        rows, _ = draw_on_cpu(matrix, SILHOUETTE_ROWS, Spread(matrix.size, 0), problem.seed)
        scores = silhouettes(rows, [descent.centers for descent in descents])
        picks = {"silhouette": int(np.argmax(scores)), "elbow": elbow(ks, inertias)}
        note = (
            f"k = {ks[picks[self.choose]]} was chosen by {self.choose} (model.choose). The best silhouette, on "
            f"{len(rows):,} of the {matrix.size:,} rows, is at k = {ks[picks['silhouette']]}; "
            f"the elbow is at k = {ks[picks['elbow']]}."
        )
        candidates = [
            {"k": k, "inertia": each, "silhouette": score}
            for k, each, score in zip(ks, inertias, scores, strict=True)
        ]
        return descents[picks[self.choose]], {"candidates": candidates}, [note]

    def _given_centers(self, matrix: Matrix, ks: list[int]) -> Doubles:
        if ks != [len(self.init)] or {len(center) for center in self.init} != {matrix.width}:
            raise UserError(
                f"init must list k = {', '.join(map(str, ks))} centres of {matrix.width} numbers each "
                f"({', '.join(matrix.encoding.names[:8])}), in the columns' own units."
            )
        if not np.isfinite(self.init).all():
            raise UserError("init holds a value that is not a finite number. Correct it.")
        return matrix.encoding.to_scaled(np.array(self.init))


def require_rows(k: int, rows: int) -> None:
    if k > rows:
        raise UserError(
            f"k is {k:,}, but only {rows:,} rows are kept. Choose a smaller k, or give more rows."
        )


def too_few_distinct_rows(k: int) -> UserError:
    return UserError(f"k is {k:,}, but there are fewer distinct rows than that. Choose a smaller k.")
