"""One pass reduces any number of rows to a small triangle `R` that has the same sums of products."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np

from flagfall.engine.passes import one_blas_thread
from flagfall.features.matrix import Block, Matrix
from flagfall.kernels.arrays import Doubles
from flagfall.kernels.products import symmetric_product
from flagfall.models.linear.design import Design, require_narrow

MOST_ROWS_SHUFFLED = 20_000
JITTER = 1e-11  # more than rounding can take from a unit diagonal
WELL_CONDITIONED = 1e-3  # the least part of a column, by length, that the columns before it leave unexplained


@dataclass(frozen=True)
class Factoriser:
    """Columns of `R`: the intercept, the design, then the outputs less `means`.

    A class is an output of 0 or 1, with a mean of 0.
    """

    design: Design
    means: Doubles
    has_classes: bool = False
    folds: int = 1
    seed: int = 0
    exact: bool = True  # a penalty makes the sums of products precise enough, however the columns lie
    left_out: tuple[int, ...] = ()  # design columns that are known to be redundant

    def factors(self, matrix: Matrix) -> list[Doubles]:
        """One for each fold."""
        require_narrow(self.design)
        width = len(self.design.names)
        with one_blas_thread():
            parts = matrix.map("fit", self, 20 + 2 * width + width * width / 50)
            if self.exact:
                return reduce(
                    lambda some, more: [stacked(pair) for pair in zip(some, more, strict=True)], parts
                )
            return [
                _root(products)
                for products in reduce(lambda some, more: list(map(np.add, some, more)), parts)
            ]

    def __call__(self, block: Block) -> list[Doubles]:
        """Each fold's factor if it is to be exact, and otherwise its sums of products."""
        reduced = self._factor if self.exact else self._products
        if self.folds == 1:
            return [reduced(block)]
        # In a large block every tenth row mixes as well as a shuffle, and is much faster to gather.
        shuffled = (
            np.random.default_rng([self.seed, block.index]).permutation
            if block.size <= MOST_ROWS_SHUFFLED
            else np.arange
        )
        order = shuffled(block.size)
        return [
            reduced(block.take(order[(fold + block.index) % self.folds :: self.folds]))
            for fold in range(self.folds)
        ]

    def _products(self, block: Block) -> Doubles:
        width = 1 + len(self.design.names) + len(self.means)
        products = sum(
            (symmetric_product(tile, tile) for tile in self._tiles(block)), np.zeros((width, width))
        )
        if not np.isfinite(products.diagonal()).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        return products

    def _factor(self, block: Block) -> Doubles:
        """Cholesky of the sums of products is fast but squares the condition number, so QR takes hard blocks."""
        products = self._products(block)
        lengths = np.sqrt(products.diagonal())
        used, factor = np.ix_(lengths > 0, lengths > 0), np.zeros_like(products)
        with suppress(np.linalg.LinAlgError):
            factor[used] = np.linalg.cholesky(products[used]).T
            if (factor.diagonal() >= WELL_CONDITIONED * lengths).all():
                return factor
        return reduce(
            lambda so_far, tile: stacked([so_far, tile.T]), self._tiles(block), np.zeros_like(products)
        )

    def _tiles(self, block: Block) -> Iterator[Doubles]:
        outputs, (first, last) = len(self.means), block.encoding.targets
        for part, tile in self.design.tiles(block, outputs):
            if self.has_classes:
                tile[-outputs:] = block.values[first, part] == np.arange(outputs)[:, None]
            else:
                np.add(
                    block.values[first:last, part],
                    (block.offsets[first:last] - self.means)[:, None],
                    out=tile[-outputs:],
                )
            for place in self.left_out:
                tile[1 + place] = 0
            yield tile


def _root(products: Doubles) -> Doubles:
    """The factor of sums of products that may be singular."""
    lengths = np.sqrt(products.diagonal())
    scales = np.where(lengths > 0, lengths, 1)
    return np.linalg.cholesky(products / scales / scales[:, None] + JITTER * np.eye(len(scales))).T * lengths


def stacked(factors: Sequence[Doubles]) -> Doubles:
    """The factor of all their rows together."""
    return np.asarray(np.linalg.qr(np.vstack(factors), "r"))


def independent_columns(factor: Doubles, precision: float) -> list[int]:
    """The columns that those before them do not already span."""
    basis, kept = np.empty_like(factor.T), list[int]()
    for place, column in enumerate(factor.T):
        rest = column
        for _ in range(2):  # the second time removes what rounding left
            rest = rest - (basis[: len(kept)] @ rest) @ basis[: len(kept)]
        if np.linalg.norm(rest) > precision * np.linalg.norm(column):
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(place)
    return kept
