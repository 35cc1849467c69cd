"""The folds that keep a training row's own target out of its encoding."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.quantiles import Quantiles
from flagfall.kernels.arrays import Array, Doubles

FOLDS = 5


@dataclass(frozen=True)
class Folds:
    """Folds that stand to each other as new rows stand to the training rows.

    They are random, or whole groups, or with an ordered split consecutive periods. A code that lives for only an
    hour then tells a training row as little as it will tell a later one.

    Attributes:
        seed: For random folds.
        boundaries: For periods, the values of `column` or the row numbers at which all but the first begin.
        column: The stored column that orders the rows, if one does.
        first_rows: If the input's order does, the number of each block's first row.
    """

    seed: int
    boundaries: Doubles | None = None
    column: int | None = None
    first_rows: Array | None = None

    @classmethod
    def of(cls, problem: Problem, matrix: Matrix) -> Self:
        """The folds for the blocks of `matrix`, which holds the training rows of `problem`."""
        data = problem.data
        shares = np.arange(1, FOLDS) / FOLDS
        if data.group_by or (data.shuffle and not data.split_by):
            return cls(problem.seed)
        if data.split_by:
            column = problem.schema.stored_names.index(data.split_by)
            quantiles = Quantiles(problem.rows, column, matrix.engine)
            return cls(problem.seed, np.sort([quantiles.boundary(share) for share in shares]), column)
        first_rows = np.cumsum(matrix.block_sizes) - matrix.block_sizes
        return cls(problem.seed, shares * matrix.size, first_rows=first_rows)

    def are_random(self, block: Block) -> bool:
        """Whether the rows of `block` get their folds one by one, and not as groups or periods."""
        return self.boundaries is None and block.encoding.group_column is None

    def of_rows(self, block: Block) -> Array:
        """The fold of each row of `block`."""
        if self.boundaries is None:
            return block.folds(FOLDS, self.seed)
        if self.column is not None:
            order = np.nan_to_num(block.stored(self.column), nan=-np.inf)  # as in the split
        else:
            assert self.first_rows is not None
            order = self.first_rows[block.index] + np.arange(block.size)
        return np.searchsorted(self.boundaries, order, side="right")
