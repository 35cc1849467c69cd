"""Some rows of a linear model's columns. Categories' indicators are nearly all zero, so only their places are held."""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array, Doubles
from flagfall.kernels.linear.gram import add_indicator_products, symmetric_product

NO_WEIGHTS = np.empty(0)


class Tile(NamedTuple):
    """The columns are ones, numbers, `indicators`, and then any outputs."""

    part: slice  # of the block
    numbers: Doubles  # (column, row): every column but the indicators
    indicators: slice
    places: Array  # (category column, row): the indicator that is 1, or 0 for none

    @property
    def width(self) -> int:
        return len(self.numbers) + self.indicators.stop - self.indicators.start

    def filled(self) -> Doubles:
        """Every column, as a (column, row) array."""
        if not len(self.places):
            return self.numbers
        columns = np.zeros((self.width, self.numbers.shape[1]))
        np.put_along_axis(columns, self.places, 1, 0)
        columns[self._number_places] = self.numbers
        return columns

    def scores(self, weights: Doubles) -> Doubles:
        """(output, column) weights times the columns."""
        scores = weights[:, : len(self.numbers)] @ self.numbers
        of_indicators = weights * (np.arange(weights.shape[1]) > 0)
        for places in self.places:
            scores += of_indicators.take(places, 1, mode="clip")
        return scores

    def sums(self, factors: Doubles) -> Doubles:
        """For each line of (output, row) factors, the columns' sums weighted by it."""
        sums = np.zeros((len(factors), self.width))
        for places in self.places:
            sums += [np.bincount(places, line, self.width) for line in factors]
        sums[:, : len(self.numbers)] = factors @ self.numbers.T
        return sums

    def add_products(self, half: Doubles, weights: Doubles = NO_WEIGHTS) -> None:
        """Add to `half`, so that `half + half.T` gains the columns' weighted sums of products."""
        products = symmetric_product(self.numbers * weights if len(weights) else self.numbers, self.numbers)
        if len(self.places):
            half[np.ix_(self._number_places, self._number_places)] += products / 2
            add_indicator_products(self.places, self.numbers, self.indicators.start, weights, half)
        else:
            half += products / 2

    @property
    def _number_places(self) -> Array:
        return np.r_[: self.indicators.start, self.indicators.stop : self.width]
