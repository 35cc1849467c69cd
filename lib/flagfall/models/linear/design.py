"""The design matrix, which holds the columns that a linear model sees, and the fitted model itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Self

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.errors import UserError
from flagfall.expressions.expression import Expression
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Doubles
from flagfall.models.linear.tiles import Tile

MAX_COLUMNS = 4000  # their Gram matrix fills 128 MB

_TILE_VALUES = 1 << 16  # so that a tile stays in the processor's cache
# A wide design gets taller tiles than that, up to a limit, or merging their Gram matrices would dominate.
_MIN_TILE_ROWS_PER_COLUMN = 8
_MAX_WIDE_TILE_ROWS = 4096
_NO_INDICATORS = np.empty((0, 0), np.intp)


class ComputedFactor(msgspec.Struct):
    """A factor of a formula's term that an expression computes from encoded columns, in their own units."""

    expression: str
    columns: dict[str, int]  # for each name in the expression, the index of its encoded column


# The tuple is an encoded column, a function of it and a power of that. A new model has it only for a column
# as it is, with "" and 1, but saved models may have others.
Factor = tuple[int, str, int] | ComputedFactor


def plain_factor(index: int) -> Factor:
    """The factor that is the encoded column `index` as it is."""
    return (index, "", 1)


def plain_index(term: list[Factor]) -> int | None:
    """The index of the encoded column that `term` is, or None if it is a product or is computed."""
    match term:
        case [(int(index), "", 1)]:
            return index
    return None


@lru_cache(MAX_COLUMNS)
def parse_factor(text: str) -> Expression:
    """The expression `text`, as a factor of a formula. It is cached, because each tile needs it."""
    return Expression.parse(text, "The formula's term")


def _as_computed(factor: Factor) -> ComputedFactor:
    if isinstance(factor, ComputedFactor):
        return factor
    index, function, power = factor
    return ComputedFactor(f"{function}(x) ** {power}", {"x": index})


class Design(msgspec.Struct):
    """The columns of a design matrix. Column `j` is `(value - centre[j]) / spread[j]`.

    Attributes:
        names: Each column's name among the coefficients.
        centre: What is subtracted from each.
        spread: What each is then divided by.
        terms: For each column, the factors whose product is its value. None means the encoded columns.
        intercept: Whether the column in front of these holds ones, and not zeros.
        unused: Columns that are held at 0, so that they get no weight.
    """

    names: list[str]
    centre: list[float]
    spread: list[float]
    terms: list[list[Factor]] | None = None
    intercept: bool = True
    unused: list[int] = []

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        """The columns of `encoding`. They are centred even if not scaled, because large sums would cancel."""
        means = encoding.fill
        centre = np.concatenate([means, encoding.centre[len(means) :]])
        return cls(encoding.names, centre.tolist(), encoding.spread.tolist())

    def has_indicators(self, encoding: Encoding) -> bool:
        """Whether its tiles hold the categories of `encoding` as indices, and not as columns of 0 and 1."""
        return self.terms is None and bool(encoding.one_hots)

    def as_terms(self) -> list[list[Factor]]:
        """The factors of each column, with or without a formula."""
        if self.terms is None:
            return [[plain_factor(index)] for index in range(len(self.names))]
        return self.terms

    def plain_columns(self) -> dict[int, int]:
        """For each encoded column that is in the design as it is, its index there."""
        indices = map(plain_index, self.as_terms())
        return {index: column for column, index in enumerate(indices) if index is not None}

    def columns_using(self, encoded: set[int]) -> list[int]:
        """The indices of the columns that are made from any of the `encoded` columns."""
        return [
            column
            for column, term in enumerate(self.as_terms())
            if any(encoded.intersection(_as_computed(factor).columns.values()) for factor in term)
        ]

    def select(self, columns: list[int]) -> "Design":
        """A design of only the `columns` with these indices."""
        terms = self.as_terms()
        return Design(
            [self.names[column] for column in columns],
            [self.centre[column] for column in columns],
            [self.spread[column] for column in columns],
            [terms[column] for column in columns],
            self.intercept,
            [new for new, old in enumerate(columns) if old in self.unused],
        )

    def tiles(self, block: Block, outputs: int = 0) -> Iterator[Tile]:
        """Yield the design matrix of `block`, some rows at a time, with room for `outputs` more columns."""
        encoding = block.encoding
        width = len(self.names)
        dense_width = encoding.numbers if self.terms is None else width
        # An estimator's rows are taken to be complete unchecked, so a NaN among them must stay to be found.
        fill = np.full_like(encoding.fill, np.nan) if block.complete else encoding.fill
        centred = replace(encoding, centre=np.array(self.centre), fill=fill)
        step = _tile_rows(width, dense_width + len(encoding.one_hots))
        for start in range(0, block.size, step):
            rows = slice(start, min(start + step, block.size))
            numbers = np.empty((1 + dense_width + outputs, rows.stop - start))
            numbers[0] = self.intercept
            columns = numbers[1 : 1 + dense_width]
            if self.terms is None:
                centred.fill_numbers(block.values, block.offsets, rows, columns)
            else:
                self._fill_terms(_FactorValues(block, rows), columns)
            columns[self.unused] = 0
            indicators = _NO_INDICATORS
            if self.has_indicators(encoding):
                indicators = 1 + encoding.indicators(block.values, rows)  # the intercept comes first
            yield Tile(rows, numbers, slice(1 + dense_width, 1 + width), indicators)

    def in_own_units(self, weights: Doubles) -> Doubles:
        """The (intercept and column, output) `weights` on the design, for columns that are not scaled."""
        slopes = weights[1:] / np.array(self.spread)[:, None]
        return np.vstack([weights[0] - self.centre @ slopes, slopes])

    def scores(self, block: Block, weights: Doubles) -> Doubles:
        """The (output, row) product of the design matrix of `block` with (intercept and column, output) `weights`."""
        if not self._can_use_stored_values(block):
            return np.hstack([tile.scores(weights.T) for tile in self.tiles(block)])
        width = len(self.names)
        slopes = weights[1:].T / self.spread
        constants = weights[0] + slopes @ (block.offsets[:width] - self.centre)
        return slopes.astype(block.values.dtype) @ block.values[:width, : block.size] + constants[:, None]

    def _can_use_stored_values(self, block: Block) -> bool:
        """Whether scaling can be folded into the weights, so that no tile need be made."""
        if self.terms is not None or not block.complete or not block.encoding.only_scales:
            return False
        # In float32, only values that offsets have made small are precise enough.
        return bool(block.offsets.any()) or block.values.dtype == float

    def _fill_terms(self, factors: "_FactorValues", columns: Doubles) -> None:
        for name, term, column in zip(self.names, self.as_terms(), columns, strict=True):
            column[:] = 1
            with np.errstate(all="ignore"):
                for factor in term:
                    column *= factors.of(factor)
            if not np.isfinite(column).all():
                raise UserError(
                    f"The formula's {name} is not a finite number for some rows. Drop them with a keep rule, "
                    "or compute it in data.derive, where they count as missing."
                )
        columns -= np.array(self.centre)[:, None]
        columns /= np.array(self.spread)[:, None]


def _tile_rows(width: int, values_per_row: int) -> int:
    min_rows = min(_MIN_TILE_ROWS_PER_COLUMN * width, _MAX_WIDE_TILE_ROWS)
    return max(_TILE_VALUES // values_per_row, min_rows)


class _FactorValues:
    """The values of factors in some rows of a block, with missing values imputed."""

    def __init__(self, block: Block, rows: slice) -> None:
        encoding = block.encoding
        self._size = rows.stop - rows.start
        self._indicators = encoding.indicators(block.values, rows)
        self._numbers = np.empty((encoding.numbers, self._size))
        # Scaling and unscaling would round whole numbers, and so upset a test like `x > 3`.
        unscaled = replace(encoding, centre=np.zeros(encoding.width), spread=np.ones(encoding.width))
        unscaled.fill_numbers(block.values, block.offsets, rows, self._numbers)

    def of(self, factor: Factor) -> Doubles:
        index = plain_index([factor])
        if index is not None:
            return self._encoded_column(index)
        computed = _as_computed(factor)
        columns = {
            name: arrays.from_numpy(self._encoded_column(index)) for name, index in computed.columns.items()
        }
        return parse_factor(computed.expression).numbers(Batch("the model's features", self._size, columns))

    def _encoded_column(self, index: int) -> Doubles:
        if index < len(self._numbers):
            return self._numbers[index]
        return (self._indicators == index).any(0).astype(float)


def require_narrow(design: Design) -> None:
    """Raise `UserError` if `design` has too many columns for least squares."""
    if len(design.names) > MAX_COLUMNS:
        raise UserError(
            f"There are {len(design.names):,} columns after encoding; least squares takes {MAX_COLUMNS:,}. "
            "Use fewer features, or another kind."
        )
