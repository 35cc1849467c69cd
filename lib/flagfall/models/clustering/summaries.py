"""Weighted points that stand for the rows, for algorithms whose time or memory is quadratic in their number."""

from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.clustering import seeding
from flagfall.models.clustering.kmeans import one_step_method, spread_of
from flagfall.models.clustering.lloyd import Lloyd, LloydState, totals_in_one_pass
from flagfall.models.clustering.sampling import draw_sample

MAX_EXACT_ROWS = 12_000
MICRO_CLUSTERS = 1000
MICRO_CLUSTER_LLOYD = Lloyd(max_iter=5, tol=1e-4)  # they only have to cover the rows, not to converge
COPIES = 7000  # about how many points there are once each is repeated by its weight
MAX_GRID_CELLS = 200_000
CELLS_PER_RADIUS = (3, 2, 1.4, 1)  # the grids to try, finest first
MAX_COLUMNS_FOR_FINEST_GRID = 2
GRID_NANOSECONDS_PER_ROW = 60


class RowSummary(NamedTuple):
    """Weighted points that stand for all the rows."""

    points: Doubles  # (point, column), in scaled units
    weights: Doubles  # how many rows each stands for
    description: str = ""  # what the points are, such as "micro-clusters". Empty if they are the rows.

    @property
    def is_exact(self) -> bool:
        """Whether the points are the rows themselves."""
        return not self.description

    def repeated_indices(self) -> Array:
        """Return the points' indices, each repeated in proportion to its weight, for libraries that take none."""
        indices = np.arange(len(self.points))
        if self.is_exact:
            return indices
        repeats = np.round(self.weights * COPIES / self.weights.sum())
        return np.repeat(indices, np.maximum(repeats, 1).astype(int))

    def details(self) -> dict[str, object]:
        """Return the summary's part of `model` in result.json."""
        return {"exact": self.is_exact, "points": len(self.points)}

    def notes(self) -> list[str]:
        """Return a note that says a summary was used, if it was."""
        if self.is_exact:
            return []
        return [
            f"There are more than {MAX_EXACT_ROWS:,} rows, so the clusters were found on a weighted summary of "
            f"all of them: {len(self.points):,} {self.description}. Every row was then labelled from it."
        ]


def micro_clusters(problem: Problem, k: int) -> RowSummary:
    """Summarise the rows of `problem` as many small k-means clusters, enough to form `k` large ones from.

    Few enough rows are returned as they are.
    """
    matrix = problem.matrix
    if matrix.size <= MAX_EXACT_ROWS:
        return _all_rows(matrix)
    count = max(MICRO_CLUSTERS, 2 * k)
    sample_size = seeding.sample_size(count, matrix.width)
    sample = draw_sample(matrix, sample_size, spread_of(problem), problem.seed, one_step_method(matrix, 1))
    centers = seeding.best_start(
        matrix, sample, count, MICRO_CLUSTER_LLOYD, restarts=1, at_random=False, seed=problem.seed
    )
    [totals] = totals_in_one_pass(
        matrix, [LloydState(centers, steps=one_step_method(matrix, count))], "micro-clusters"
    )
    occupied = totals.weights > 0
    weights = totals.weights[occupied]
    return RowSummary(totals.sums[occupied] / weights[:, None], weights, "micro-clusters")


def grid_cells(matrix: Matrix, radius: float) -> RowSummary:
    """Summarise `matrix` by the mean and count of each occupied cell, on the finest grid with few enough.

    No cell is wider than `radius`. Few enough rows are returned as they are.

    Raises:
        UserError: Even the coarsest grid has too many occupied cells.
    """
    if matrix.size <= MAX_EXACT_ROWS:
        return _all_rows(matrix)
    grids = CELLS_PER_RADIUS if matrix.width <= MAX_COLUMNS_FOR_FINEST_GRID else CELLS_PER_RADIUS[1:]
    for cells_per_radius in grids:
        summary = _summarise_on_grid(matrix, radius / cells_per_radius)
        if summary is not None:
            return summary
    raise UserError(
        f"With eps = {radius:g}, the rows fill more than {MAX_GRID_CELLS:,} grid cells, which is the limit. "
        "Raise model.eps, or use fewer features."
    )


def _all_rows(matrix: Matrix) -> RowSummary:
    rows = np.concatenate(matrix.gather("fit", Block.dense, matrix.width, "read"))
    return RowSummary(rows.astype(float), np.ones(len(rows)))


def _summarise_on_grid(matrix: Matrix, side: float) -> RowSummary | None:
    """Returns None as soon as too many cells are occupied."""
    try:
        _, totals = matrix.reduce(
            "fit",
            partial(_block_cells, side),
            _merge_cells,
            GRID_NANOSECONDS_PER_ROW,
            "grid",
            result_bytes=8 * MAX_GRID_CELLS * (matrix.width + 2),
        )
    except _TooManyCells:
        return None
    counts = totals[-1]
    means = (totals[:-1] / counts).T
    return RowSummary(means, counts, f"grid cells {side:.3g} wide")


class _TooManyCells(Exception):
    """Ends the pass early."""


def _merge_cells(left: tuple[Array, Doubles], right: tuple[Array, Doubles]) -> tuple[Array, Doubles]:
    keys, totals = zip(left, right, strict=True)
    return _sum_by_key(np.concatenate(keys), np.hstack(totals))


def _block_cells(side: float, block: Block) -> tuple[Array, Doubles]:
    """The key of each occupied cell, and a column for each cell: the rows' sums, and then their count."""
    columns = block.columns()
    # A cell's key is a 64-bit hash of its coordinates, so that one sort finds the cells in any dimension.
    odd_multipliers = np.random.default_rng(0).integers(1 << 62, size=(len(columns), 1)) * 2 + 1
    keys = (np.floor(columns / side).astype(np.int64) * odd_multipliers).sum(0)
    return _sum_by_key(keys, np.vstack([columns, np.ones(block.size, np.float32)]))


def _sum_by_key(keys: Array, columns: Array) -> tuple[Array, Doubles]:
    distinct_keys, indices = np.unique(keys, return_inverse=True)
    if len(distinct_keys) > MAX_GRID_CELLS:
        raise _TooManyCells
    sums = [np.bincount(indices, column, len(distinct_keys)) for column in columns]
    return distinct_keys, np.array(sums)
