"""Stand-ins for the rows, for methods whose time or memory grows with the square of their number."""

from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.clustering import seeding
from flagfall.models.clustering.kmeans import single_step, spread_of
from flagfall.models.clustering.lloyd import Descent, Lloyd, sweep

MAX_EXACT_ROWS = 12_000
MICRO_CLUSTERS, COPIES = 1000, 7000
MAX_CELLS = 200_000
CELLS_PER_RADIUS = (3, 2, 1.4, 1)


class Summary(NamedTuple):
    """Points in scaled units. `note` is empty when they are the rows themselves."""

    points: Doubles
    weights: Doubles
    note: str = ""

    def copies(self) -> Array:
        """The points' numbers, each repeated in proportion to its weight, for libraries that take none."""
        repeats = np.maximum(np.round(self.weights * COPIES / self.weights.sum()), 1) if self.note else 1
        return np.repeat(np.arange(len(self.points)), np.asarray(repeats, int))

    def described(self) -> tuple[dict[str, object], list[str]]:
        """Its part of the result, and its notes."""
        return {"exact": not self.note, "points": len(self.points)}, [self.note] * bool(self.note)


def all_rows(matrix: Matrix) -> Summary:
    rows = np.concatenate(list(matrix.map("fit", _dense, matrix.width, "read")))
    return Summary(rows.astype(float), np.ones(len(rows)))


def _dense(block: Block) -> Floats:
    return block.dense()


def micro_clusters(problem: Problem, k: int) -> Summary:
    matrix = problem.matrix
    if matrix.size <= MAX_EXACT_ROWS:
        return all_rows(matrix)
    count, spread = max(MICRO_CLUSTERS, 2 * k), spread_of(problem)
    size = seeding.sample_size(count, matrix.width)
    sample = seeding.draw_sample(matrix, size, *spread, problem.seed, single_step(matrix, 1))
    centers = seeding.best_start(matrix, sample, count, Lloyd(5, 1e-4), 1, False, problem.seed)
    steps = single_step(matrix, count)
    [totals] = sweep(matrix, [Descent(centers, steps=steps)], "micro-clusters")
    used = totals.weights > 0
    return Summary(
        totals.sums[used] / totals.weights[used, None],
        totals.weights[used],
        _note(used.sum(), "micro-clusters"),
    )


def grid_cells(matrix: Matrix, radius: float) -> Summary:
    """The mean and count of each occupied cell, on the finest grid that has few enough of them."""
    if matrix.size <= MAX_EXACT_ROWS:
        return all_rows(matrix)
    for fineness in CELLS_PER_RADIUS[matrix.width > 2 :]:
        keys, totals = np.empty(0, np.int64), np.empty((matrix.width + 1, 0))
        for more_keys, more in matrix.map("fit", partial(_block_cells, radius / fineness), 60, "grid"):
            keys, totals = _add_up(np.concatenate([keys, more_keys]), np.hstack([totals, more]))
            if len(keys) > MAX_CELLS:
                break
        else:
            return Summary(
                (totals[:-1] / totals[-1]).T,
                totals[-1],
                _note(len(keys), f"grid cells {radius / fineness:.3g} wide"),
            )
    raise UserError(
        f"With eps = {radius:g}, the rows fill more than {MAX_CELLS:,} grid cells, which is the limit. "
        "Raise model.eps, or use fewer features."
    )


def _block_cells(side: float, block: Block) -> tuple[Array, Doubles]:
    columns = block.columns()
    # A cell's key is a 64-bit hash of its place, so that one sort finds the cells in any number of columns.
    multipliers = np.random.default_rng(0).integers(1 << 62, size=(len(columns), 1)) * 2 + 1
    keys = (np.floor(columns / side).astype(np.int64) * multipliers).sum(0)
    return _add_up(keys, np.vstack([columns, np.ones(block.size, np.float32)]))


def _add_up(keys: Array, columns: Array) -> tuple[Array, Doubles]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(places, column, len(distinct)) for column in columns])


def _note(count: int, what: str) -> str:
    return (
        f"There are more than {MAX_EXACT_ROWS:,} rows, so the clusters were found on a weighted summary of "
        f"all of them: {count:,} {what}. Every row was then labelled from it."
    )
