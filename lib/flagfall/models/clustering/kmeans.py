"""k-means: good seeds from a sample, then exact Lloyd steps on all rows."""

from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from flagfall.errors import UserError
from flagfall.features.matrix import Matrix
from flagfall.kernels.arrays import Doubles
from flagfall.models.clustering import seeding
from flagfall.models.clustering.lloyd import Descent, Lloyd, sweep
from flagfall.models.clustering.prototypes import Clustering, ClusteringSettings
from flagfall.models.clustering.steps import Plain
from flagfall.models.contract import Count, Fitted, NotNegative, Problem

MOST_CLUSTERS = 10_000
STEPS_AFTER_SEEDING = 3
ClusterCount = Annotated[int, Meta(ge=1, le=MOST_CLUSTERS)]


class Spread(NamedTuple):
    """Of the encoded rows: their total weight, mean squared length, and columns' mean variance."""

    mass: float
    mean_square: float
    variance: float


def measure_spread(matrix: Matrix, steps: Plain) -> Spread:
    [totals] = sweep(matrix, [Descent(np.zeros((1, matrix.width)), steps=steps)], "spread")
    mass = float(totals.weights[0])
    mean_square = totals.inertia / mass
    return Spread(mass, mean_square, max(mean_square - np.square(totals.sums / mass).sum(), 0) / matrix.width)


def spread_of(problem: Problem) -> Spread:
    matrix, inputs = problem.matrix, problem.schema.inputs
    if problem.schema.scale == "standard" and matrix.encoding.only_scales and matrix.width == len(inputs):
        mean_square = sum(bool(feature.std) for feature in inputs) * (1 - 1 / matrix.size)
        return Spread(matrix.size, mean_square, mean_square / matrix.width)
    return measure_spread(matrix, Plain())


class KMeansSettings(ClusteringSettings):
    k: ClusterCount | None = None
    init: Literal["k-means++", "random"] | list[list[float]] = "k-means++"
    restarts: Count | None = None
    max_iter: Count = 300
    tol: NotNegative = 1e-4

    def fit(self, problem: Problem) -> Fitted:
        [descent] = self.descend(problem.matrix, spread_of(problem), problem.seed)
        summary: dict[str, Any] = {
            "k": len(descent.centers),
            "iterations": len(descent.inertias),
            "converged": descent.converged,
            "history": descent.inertias,
            "method": descent.steps.name,
        }
        notes = [f"k-means had not converged after {self.max_iter} steps. Raise model.max_iter."]
        return Fitted(Clustering(descent.centers, descent.steps), summary, [] if descent.converged else notes)

    def descend(self, matrix: Matrix, spread: Spread, seed: int) -> list[Descent]:
        lloyd = Lloyd(self.max_iter, self.tol, spread.variance)
        ks = [self.k or (6 if isinstance(self.init, str) else len(self.init))]
        require_rows(max(ks), matrix.size)
        if not isinstance(self.init, str):
            return lloyd.descend(matrix, [self._given_centers(matrix, ks)])
        size = seeding.sample_size(max(ks), matrix.width)
        steps = lloyd.choose(max(ks), matrix.width, matrix.size, 1)
        sample = seeding.draw_sample(matrix, size, spread.mass, spread.mean_square, seed, steps)
        starts = [
            seeding.best_start(matrix, sample, k, lloyd, self.restarts, self.init == "random", seed)
            for k in ks
        ]
        return replace(lloyd, expected_steps=STEPS_AFTER_SEEDING).descend(matrix, starts)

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
