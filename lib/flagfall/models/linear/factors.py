"""One pass reduces any number of rows to their Gram matrix, or to a triangular factor of it.

The factor is the `R` of the rows' QR decomposition. Its few rows have the same Gram matrix as all of the data,
so a least-squares problem on them has the same solution. If the rows have weights, the Gram matrix is weighted.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from flagfall.dataset.groups import GroupPartition
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Doubles
from flagfall.models.linear.design import Design, require_narrow
from flagfall.models.linear.sparse_sum import SparseSum
from flagfall.models.linear.tiles import Tile, weighted, weights_of

MAX_ROWS_SHUFFLED = 20_000
WELL_CONDITIONED = 1e-3  # the least part of a column, by length, that the columns before it leave unexplained
REDUNDANT = {"float32": 1e-6, "float64": 1e-11}  # of a column's length: less is rounding
MAX_PRODUCTS_FILLED = 1e10  # up to here, filling in the indicators for QR takes under a second
Result = TypeVar("Result")
_FoldsOf = Callable[[Block], Iterator[Block]]


@dataclass(frozen=True)
class Factoriser:
    """Reduces rows whose columns are the intercept, the design's columns, and then the outputs.

    Attributes:
        design: The input columns.
        means: What is subtracted from each output.
        has_classes: Whether there is an output of 0 or 1 for each class, and not one for each target.
            The `means` of classes must be 0.
        left_out: Encoded columns of indicators that are known to be redundant, and are held at 0.
    """

    design: Design
    means: Doubles
    has_classes: bool = False
    left_out: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        """The number of columns, with the intercept and the outputs."""
        return 1 + len(self.design.names) + len(self.means)

    def factor(self, matrix: Matrix, dtype: str) -> tuple[Doubles, float]:
        """Find the triangular factor in one pass.

        Args:
            matrix: The rows.
            dtype: The type in which their values were stored.

        Returns:
            The factor, and its precision: the share of a column's length below which it tells nothing.
        """
        require_narrow(self.design)
        is_slow_to_fill = matrix.size * matrix.width**2 > MAX_PRODUCTS_FILLED
        if self.design.has_indicators(matrix.encoding) and is_slow_to_fill:
            return gram_factor(self.gram(matrix)), REDUNDANT["float32"]
        with one_blas_thread():
            factor = self._reduce(matrix, self._block_factor, _stacked)
        return factor, REDUNDANT[dtype]

    def gram(self, matrix: Matrix) -> Doubles:
        """The Gram matrix of `matrix`'s rows, from one pass."""
        return self.fold_grams(matrix, folds=1, seed=0)[0]

    def fold_grams(
        self, matrix: Matrix, folds: int, seed: int, groups: GroupPartition | None = None
    ) -> Doubles:
        """Split `matrix`'s rows into so many `folds`, and stack their Gram matrices, in one pass.

        The folds are those of `groups`, or else are drawn by `seed`.
        """
        require_narrow(self.design)
        folds_of = partial(_group_folds, groups, folds) if groups else partial(_block_folds, folds, seed)
        is_sparse = self.design.has_indicators(matrix.encoding) and matrix.encoding.is_sparse
        with one_blas_thread():
            if not is_sparse:
                return self._reduce(matrix, partial(self._dense_grams, folds_of), np.add, folds)
            triangles = self._reduce(matrix, partial(self._sparse_grams, folds_of), _merge_by_fold, folds)
        grams = np.array([triangle.dense() for triangle in triangles])
        for gram in grams:
            gram += np.triu(gram, 1).T
        return grams

    def outputs(self, block: Block, part: slice = slice(None)) -> Doubles:
        """The (output, row) array of the rows `part` of `block`, less the `means`."""
        start, stop = block.encoding.targets
        values = block.values[:, : block.size]
        if self.has_classes:
            classes = np.arange(len(self.means))
            return (values[start, part] == classes[:, None]).astype(float)
        shifts = block.offsets[start:stop] - self.means
        return values[start:stop, part] + shifts[:, None]

    def tiles(self, block: Block) -> Iterator[Tile]:
        """Yield the design's tiles of `block`, with the outputs filled in."""
        for tile in self.design.tiles(block, len(self.means)):
            tile.numbers[-len(self.means) :] = self.outputs(block, tile.part)
            for column in self.left_out:
                tile.indices[tile.indices == 1 + column] = 0
            yield tile

    def _reduce(
        self,
        matrix: Matrix,
        function: Callable[[Block], Result],
        merge: Callable[[Result, Result], Result],
        folds: int = 1,
    ) -> Result:
        width = len(self.design.names)
        result_cost = 5 * folds * width**2 * len(matrix.blocks) / matrix.size
        nanoseconds_per_row = 20 + 2 * width + width**2 / 50 + result_cost
        return matrix.reduce("fit", function, merge, nanoseconds_per_row, result_bytes=8 * folds * width**2)

    def _dense_grams(self, folds_of: _FoldsOf, block: Block) -> Doubles:
        return np.array([self._block_gram(fold) for fold in folds_of(block)])

    def _sparse_grams(self, folds_of: _FoldsOf, block: Block) -> list[SparseSum]:
        """The upper triangles. Most pairs of levels never meet in one block."""
        return [SparseSum.of(np.triu(self._block_gram(fold))) for fold in folds_of(block)]

    def _block_gram(self, block: Block) -> Doubles:
        half = np.zeros((self.width, self.width))
        weights = weights_of(block)
        for tile in self.tiles(block):
            tile.add_gram(half, weights[tile.part])
        if not np.isfinite(half.diagonal()).all():
            raise ValueError("Input contains NaN, infinity or a value too large.")
        return half + half.T

    def _block_factor(self, block: Block) -> Doubles:
        """Cholesky of the Gram matrix is fast but squares the condition number, so QR takes the hard blocks."""
        gram = self._block_gram(block)
        lengths = np.sqrt(gram.diagonal())
        nonzero = np.ix_(lengths > 0, lengths > 0)
        factor = np.zeros_like(gram)
        with suppress(np.linalg.LinAlgError):
            factor[nonzero] = np.linalg.cholesky(gram[nonzero]).T
            if (factor.diagonal() >= WELL_CONDITIONED * lengths).all():
                return factor
        roots = np.sqrt(weights_of(block))
        rows_by_tile = (weighted(tile.filled(), roots[tile.part]).T for tile in self.tiles(block))
        return reduce(_stacked, rows_by_tile, np.zeros_like(gram))


def _merge_by_fold(left: list[SparseSum], right: list[SparseSum]) -> list[SparseSum]:
    return list(map(SparseSum.merge, left, right))


def _group_folds(groups: GroupPartition, folds: int, block: Block) -> Iterator[Block]:
    row_folds = groups.of_block(block)
    for fold in range(folds):
        yield block.take(np.flatnonzero(row_folds == fold))


def _block_folds(folds: int, seed: int, block: Block) -> Iterator[Block]:
    """The block's rows of each fold."""
    if folds == 1:
        yield block
        return
    if block.size <= MAX_ROWS_SHUFFLED:
        order = np.random.default_rng([seed, block.index]).permutation(block.size)
    else:
        # In a large block every tenth row mixes as well as a shuffle, and is much faster to gather.
        order = np.arange(block.size)
    for fold in range(folds):
        first = (fold + block.index) % folds  # so that the same folds do not get every block's odd rows
        yield block.take(order[first::folds])


def gram_factor(gram: Doubles) -> Doubles:
    """The triangular factor of a `gram` matrix that may be singular, by pivoted Cholesky."""
    from scipy.linalg.lapack import dpstrf

    lengths = np.sqrt(gram.diagonal())
    scales = np.where(lengths > 0, lengths, 1)
    triangle, pivots, rank, _ = dpstrf(gram / scales / scales[:, None], tol=REDUNDANT["float32"] ** 2)
    triangle[rank:] = 0
    unpivoted = np.triu(triangle)[:, np.argsort(pivots)]
    return _stacked(unpivoted * lengths)


def _stacked(*factors: Doubles) -> Doubles:
    """The factor of all their rows together."""
    return np.asarray(np.linalg.qr(np.vstack(factors), "r"))


def independent_columns(factor: Doubles, precision: float) -> list[int]:
    """The indices of `factor`'s columns that those before them do not span, to within `precision` of their length."""
    basis = np.empty_like(factor.T)
    kept: list[int] = []
    for index, column in enumerate(factor.T):
        spanned = basis[: len(kept)]
        remainder = column
        for _ in range(2):  # Gram-Schmidt, and again to remove what rounding left
            remainder = remainder - (spanned @ remainder) @ spanned
        length = np.linalg.norm(remainder)
        if length > precision * np.linalg.norm(column):
            basis[len(kept)] = remainder / length
            kept.append(index)
    return kept
