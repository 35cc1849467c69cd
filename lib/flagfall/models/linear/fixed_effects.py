"""Least squares with categories of many levels, absorbed as fixed effects.

By the Frisch-Waugh-Lovell theorem, the other columns' coefficients follow from what is left of them, and of
the targets, after regressing each on the levels' indicators. Conjugate gradients solve those regressions with
one pass a step, so no Gram matrix of the levels is ever held.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.linear.indicators import add_gram_product, add_level_sums
from flagfall.models.linear.design import MAX_COLUMNS, Design
from flagfall.models.linear.factors import REDUNDANT, Factoriser, gram_factor
from flagfall.models.linear.sparse_sum import SparseSum
from flagfall.models.linear.tiles import weighted, weights_of
from flagfall.schema.features import MAX_INDICATORS

FEW_COLUMNS = 1000  # up to here, factoring every column takes about a second
FEW_LEVELS = 50  # a category with no more stays in the factor, if there is room
MAX_STEPS = 5000
TOLERANCE = 1e-17  # of a column's sum of squares: the squared residual at which its regression has converged
PRECISION = 1e-5  # subtracting the levels' part costs digits, so less of a column's length is rounding


def columns_to_absorb(design: Design, encoding: Encoding) -> list[int]:
    """The categories to absorb, as indices in `encoding.one_hots`. None are while `design` is cheap to factor."""
    width = len(design.names)
    level_counts = _absorbable_level_counts(design, encoding)
    # Up to this many levels are worth a slower factor, because it gives each a standard error.
    is_modest = max(level_counts.values(), default=0) <= MAX_INDICATORS + 1
    max_width = MAX_COLUMNS if is_modest else FEW_COLUMNS
    if width <= max_width:
        return []
    large = [category for category, count in level_counts.items() if count > FEW_LEVELS]
    remaining = width - sum(level_counts[category] for category in large)
    return large if remaining <= FEW_COLUMNS else list(level_counts)


def _absorbable_level_counts(design: Design, encoding: Encoding) -> dict[int, int]:
    """The number of levels of each category whose indicators are all in the design as they are."""
    plain = design.plain_columns()
    level_counts = {}
    for category, one_hot in enumerate(encoding.one_hots):
        if one_hot.indicators and all(column in plain for column in one_hot.indicators):
            level_counts[category] = len(one_hot.indicators)
    return level_counts


@dataclass(frozen=True)
class FixedEffects:
    """The regression of every other column on the absorbed levels, and what it leaves.

    `counts` and `fits` have a line for each encoded column, of which only the absorbed levels' are used.
    The columns of `fits` and `factor` are those of the factoriser: the intercept, its design, the outputs.
    """

    counts: Doubles  # each level's rows, or their total weight
    fits: Doubles  # each column's regression on the levels
    factor: Doubles  # the triangular factor of what those regressions leave
    squares: Doubles  # each column's sum of squares before them
    converged: bool

    @classmethod
    def absorb(cls, matrix: Matrix, factoriser: Factoriser, absorbed: list[int]) -> Self:
        """Regress `factoriser`'s columns of `matrix` on the levels of the `absorbed` categories.

        It takes two passes, and one more for each step of conjugate gradients.
        """
        gram = factoriser.gram(matrix)
        squares = gram.diagonal()
        totals = _sum_by_level(matrix, partial(_level_sums, factoriser), absorbed, 1 + len(gram), "levels")
        counts = totals[:, 0]
        sums = totals[:, 1:]

        def multiply(vectors: Doubles, step: int) -> Doubles:
            return _sum_by_level(matrix, partial(_gram_product, vectors), absorbed, len(gram), f"step {step}")

        fits, residuals, converged = _conjugate_gradients(multiply, sums, counts, TOLERANCE * squares)
        # The Schur complement. Its last term cancels the first-order error of stopping early.
        remainder = gram - sums.T @ fits - fits.T @ residuals
        is_explained = remainder.diagonal() <= REDUNDANT["float32"] ** 2 * squares
        remainder[is_explained] = 0
        remainder[:, is_explained] = 0
        factor = gram_factor((remainder + remainder.T) / 2)
        return cls(counts, fits, factor, squares, converged)

    def effects(self, weights: Doubles) -> Doubles:
        """The levels' (encoded column, output) effects, given the (intercept and column, output) `weights`."""
        input_fits, output_fits = np.hsplit(self.fits, [len(weights)])
        return output_fits - input_fits @ weights


def _conjugate_gradients(
    multiply: Callable[[Doubles, int], Doubles], right: Doubles, diagonal: Doubles, tolerances: Doubles
) -> tuple[Doubles, Doubles, bool]:
    """Solve `A x = right` for each column, preconditioned by `A`'s diagonal. Returns `x` and its residuals.

    `A` is singular with several categories, but the equations are consistent, so one solution is found.
    """
    preconditioner = 1 / np.where(diagonal > 0, diagonal, 1)[:, None]
    solution = np.zeros_like(right)
    residuals = right.copy()
    directions = preconditioner * residuals
    errors = (residuals * directions).sum(0)
    for step in range(1, MAX_STEPS + 1):
        # A column that has converged must stop, or rounding would send it along the null space.
        active = errors > tolerances
        if not active.any():
            return solution, residuals, True
        products = multiply(directions, step)
        lengths = np.divide(errors, (directions * products).sum(0), out=np.zeros_like(errors), where=active)
        solution += lengths * directions
        residuals -= lengths * products
        previous_errors = errors
        errors = (preconditioner * residuals**2).sum(0)
        directions *= np.divide(errors, previous_errors, out=np.zeros_like(errors), where=active)
        directions += preconditioner * residuals
    return solution, residuals, False


_AddSums = Callable[[Block, Array, Doubles], None]


def _sum_by_level(matrix: Matrix, add: _AddSums, absorbed: list[int], columns: int, detail: str) -> Doubles:
    """One pass, in which `add(block, indices, sums)` adds to an (encoded column, column) array."""
    nanoseconds_per_row = 20 + 2 * len(absorbed) * (2 + columns)
    of_block = partial(_block_sums, add, absorbed, columns)
    result_bytes = 8 * matrix.width * columns
    return matrix.reduce("fit", of_block, SparseSum.merge, nanoseconds_per_row, detail, result_bytes).dense()


def _block_sums(add: _AddSums, absorbed: list[int], columns: int, block: Block) -> SparseSum:
    """Only of the levels that the block has, so that the result grows no larger than the block."""
    indices = block.encoding.indicators(block.values, slice(0, block.size))[absorbed]
    sums = np.zeros((block.encoding.width, columns))
    add(block, indices, sums)
    return SparseSum.of(sums)


def _level_sums(factoriser: Factoriser, block: Block, indices: Array, sums: Doubles) -> None:
    """Each level's number of rows, and then its sum of each column."""
    weights = weights_of(block)
    for tile in factoriser.tiles(block):
        columns = np.vstack([np.ones(tile.numbers.shape[1]), tile.numbers])
        add_level_sums(
            np.ascontiguousarray(indices[:, tile.part]), weighted(columns, weights[tile.part]), sums
        )


def _gram_product(vectors: Doubles, block: Block, indices: Array, sums: Doubles) -> None:
    add_gram_product(indices, np.require(vectors, requirements=["C", "W"]), weights_of(block), sums)
