"""One pass reduces any number of rows to their sums of products, or to a small triangle `R` that has the same."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Doubles
from flagfall.models.linear.design import Design, require_narrow
from flagfall.models.linear.tiles import Tile

MAX_ROWS_SHUFFLED = 20_000
WELL_CONDITIONED = 1e-3  # the least part of a column, by length, that the columns before it leave unexplained
REDUNDANT = {"float32": 1e-6, "float64": 1e-11}  # of a column's length: less is rounding
MAX_PRODUCTS_FILLED = 1e10  # up to here, filling in the indicators for QR takes under a second


@dataclass(frozen=True)
class Factoriser:
    """The columns are the intercept, the design, then the outputs less `means`.

    A class is an output of 0 or 1, with a mean of 0.
    """

    design: Design
    means: Doubles
    has_classes: bool = False
    left_out: tuple[int, ...] = ()  # indicators that are known to be redundant

    def factor(self, matrix: Matrix, dtype: str) -> tuple[Doubles, float]:
        """`R`, and the share of a column's length below which it tells nothing, for values stored as `dtype`."""
        if (
            self.design.has_indicators(matrix.encoding)
            and matrix.size * matrix.width**2 > MAX_PRODUCTS_FILLED
        ):
            return gram_root(self.products(matrix)[0]), REDUNDANT["float32"]
        return self._pass(matrix, self._factor, _stacked, 1), REDUNDANT[dtype]

    def products(self, matrix: Matrix, folds: int = 1, seed: int = 0) -> Doubles:
        """Each fold's sums of products."""
        return self._pass(matrix, partial(self._fold_products, folds, seed), np.add, folds)

    def outputs(self, block: Block, part: slice = slice(None)) -> Doubles:
        """An (output, row) array."""
        (first, last), values = block.encoding.targets, block.values[:, : block.size]
        if self.has_classes:
            return (values[first, part] == np.arange(len(self.means))[:, None]).astype(float)
        return values[first:last, part] + (block.offsets[first:last] - self.means)[:, None]

    def _pass(
        self, matrix: Matrix, of_block: Callable[[Block], Doubles], merge: Callable[..., Doubles], folds: int
    ) -> Doubles:
        require_narrow(self.design)
        width = len(self.design.names)
        of_results = 5 * folds * width**2 * len(matrix.blocks) / matrix.size
        with one_blas_thread():
            return reduce(merge, matrix.map("fit", of_block, 20 + 2 * width + width**2 / 50 + of_results))

    def _fold_products(self, folds: int, seed: int, block: Block) -> Doubles:
        if folds == 1:
            return self._products(block)[None]
        # In a large block every tenth row mixes as well as a shuffle, and is much faster to gather.
        rng = np.random.default_rng([seed, block.index])
        order = (rng.permutation if block.size <= MAX_ROWS_SHUFFLED else np.arange)(block.size)
        parts = (block.take(order[(fold + block.index) % folds :: folds]) for fold in range(folds))
        return np.array([self._products(part) for part in parts])

    def _products(self, block: Block) -> Doubles:
        half = np.zeros((1 + len(self.design.names) + len(self.means),) * 2)
        for tile in self.tiles(block):
            tile.add_products(half)
        if not np.isfinite(half.diagonal()).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        return half + half.T

    def _factor(self, block: Block) -> Doubles:
        """Cholesky of the sums of products is fast but squares the condition number, so QR takes hard blocks."""
        products = self._products(block)
        lengths = np.sqrt(products.diagonal())
        used, factor = np.ix_(lengths > 0, lengths > 0), np.zeros_like(products)
        with suppress(np.linalg.LinAlgError):
            factor[used] = np.linalg.cholesky(products[used]).T
            if (factor.diagonal() >= WELL_CONDITIONED * lengths).all():
                return factor
        return reduce(_stacked, (tile.filled().T for tile in self.tiles(block)), np.zeros_like(products))

    def tiles(self, block: Block) -> Iterator[Tile]:
        for tile in self.design.tiles(block, len(self.means)):
            tile.numbers[-len(self.means) :] = self.outputs(block, tile.part)
            for place in self.left_out:
                tile.places[tile.places == 1 + place] = 0
            yield tile


def gram_root(products: Doubles) -> Doubles:
    """The factor of sums of products that may be singular."""
    from scipy.linalg.lapack import dpstrf

    lengths = np.sqrt(products.diagonal())
    scales = np.where(lengths > 0, lengths, 1)
    triangle, order, rank, _ = dpstrf(products / scales / scales[:, None], tol=REDUNDANT["float32"] ** 2)
    triangle[rank:] = 0
    return _stacked(np.triu(triangle)[:, np.argsort(order)] * lengths)


def _stacked(*factors: Doubles) -> Doubles:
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
