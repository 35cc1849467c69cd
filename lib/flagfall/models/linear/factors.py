"""One pass reduces any number of rows to a small triangle `R` that has the same sums of products."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from flagfall.engine.passes import one_blas_thread
from flagfall.features.matrix import Block, Matrix
from flagfall.kernels.arrays import Doubles
from flagfall.kernels.products import symmetric_product
from flagfall.models.linear.design import Design, require_narrow

MOST_ROWS_SHUFFLED = 20_000
WELL_CONDITIONED = 1e-3  # the least part of a column, by length, that the columns before it leave unexplained


@dataclass(frozen=True)
class Factoriser:
    """Columns of `R`: the intercept, the design, then the outputs less `means`. A class is an output of 0 or 1, with a mean of 0."""

    design: Design
    means: Doubles
    has_classes: bool = False
    folds: int = 1
    seed: int = 0

    def factors(self, matrix: Matrix) -> list[Doubles]:
        """One for each fold."""
        require_narrow(self.design)
        width = len(self.design.names)
        with one_blas_thread():
            parts = matrix.map("fit", self, 20 + 2 * width + width * width / 20)
            return reduce(lambda some, more: [stacked(pair) for pair in zip(some, more, strict=True)], parts)

    def __call__(self, block: Block) -> list[Doubles]:
        if self.folds == 1:
            return [self._factor(block)]
        if block.size > MOST_ROWS_SHUFFLED:  # every tenth row mixes as well, and is much faster to gather
            return [
                self._factor(block.take(np.arange(fold, block.size, self.folds)))
                for fold in range(self.folds)
            ]
        fold_of = np.random.default_rng([self.seed, block.index]).permutation(block.size) % self.folds
        return [
            self._factor(block.take(np.flatnonzero(fold_of == (fold + block.index) % self.folds)))
            for fold in range(self.folds)
        ]

    def _factor(self, block: Block) -> Doubles:
        """Cholesky of the sums of products is fast but squares the condition number, so QR takes hard blocks."""
        width = 1 + len(self.design.names) + len(self.means)
        products = sum(
            (symmetric_product(tile, tile) for tile in self._tiles(block)), np.zeros((width, width))
        )
        lengths = np.sqrt(products.diagonal())
        if not np.isfinite(lengths).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        used, factor = np.ix_(lengths > 0, lengths > 0), np.zeros((width, width))
        try:
            factor[used] = np.linalg.cholesky(products[used]).T
            if (factor.diagonal() >= WELL_CONDITIONED * lengths).all():
                return factor
        except np.linalg.LinAlgError:
            pass
        return reduce(
            lambda so_far, tile: stacked([so_far, tile.T]), self._tiles(block), np.zeros((width, width))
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
            yield tile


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
