"""Some rows of a linear model's columns. Categories' indicators are nearly all zero, so they are held as indices."""

from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.linear.gram import add_indicator_products, symmetric_product

NO_WEIGHTS = np.empty(0)


def weights_of(block: Block) -> Doubles:
    """The `fit_weights` of `block` as kernels take them: empty if all are 1, and so also for any slice of them."""
    weights = block.fit_weights()
    return NO_WEIGHTS if weights is None else weights


def weighted(values: Doubles, weights: Doubles) -> Doubles:
    """`values`, whose last axis is the rows, times the rows' `weights` if there are any."""
    return values * weights if len(weights) else values


class Tile(NamedTuple):
    """Few enough rows to stay in the cache. The columns are ones, numbers, indicators, and then any outputs."""

    part: slice  # the rows of the block that it holds
    numbers: Doubles  # (column, row): every column but the indicators
    indicators: slice  # where the indicators lie among the columns
    indices: Array  # (category column, row): the column of the indicator that is 1, or 0 for none

    @property
    def width(self) -> int:
        """The number of columns, with the indicators."""
        return len(self.numbers) + self.indicators.stop - self.indicators.start

    def filled(self) -> Doubles:
        """Every column, as a (column, row) array."""
        if not len(self.indices):
            return self.numbers
        columns = np.zeros((self.width, self.numbers.shape[1]))
        np.put_along_axis(columns, self.indices, 1, 0)
        columns[self._number_columns] = self.numbers
        return columns

    def scores(self, weights: Doubles) -> Doubles:
        """The (output, row) product of (output, column) `weights` and a tile that has no outputs."""
        scores = weights[:, : len(self.numbers)] @ self.numbers
        indicator_weights = weights.copy()
        indicator_weights[:, 0] = 0  # for rows that have no indicator
        for indices in self.indices:
            scores += indicator_weights.take(indices, 1, mode="clip")
        return scores

    def sums(self, row_weights: Doubles) -> Doubles:
        """The (output, column) sums of a tile that has no outputs, under (output, row) `row_weights`."""
        sums = np.zeros((len(row_weights), self.width))
        for indices in self.indices:
            sums += [np.bincount(indices, weights, self.width) for weights in row_weights]
        sums[:, : len(self.numbers)] = row_weights @ self.numbers.T
        return sums

    def add_gram(self, half: Doubles, row_weights: Doubles = NO_WEIGHTS) -> None:
        """Add to `half`, so that `half + half.T` gains the columns' Gram matrix under the `row_weights`, if any."""
        gram = symmetric_product(weighted(self.numbers, row_weights), self.numbers)
        if len(self.indices):
            half[np.ix_(self._number_columns, self._number_columns)] += gram / 2
            add_indicator_products(self.indices, self.numbers, self.indicators.start, row_weights, half)
        else:
            half += gram / 2

    @property
    def _number_columns(self) -> Array:
        return np.r_[: self.indicators.start, self.indicators.stop : self.width]
