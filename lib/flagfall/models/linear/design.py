"""The columns that a linear model sees, and the model itself."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.errors import UserError
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Model, Settings
from flagfall.models.linear.tiles import Tile
from flagfall.schema.features import MAX_INDICATORS, Schema
from flagfall.store.files import write_json

TILE_VALUES = 1 << 16
MAX_COLUMNS = 4000  # their products with one another fill 128 MB
NO_PLACES = np.empty((0, 0), np.intp)
FUNCTIONS = {"": np.positive, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp}
Factor = tuple[int, str, int]  # an encoded column in its own units, a function of it, and a power of that


class Design(msgspec.Struct):
    """Column `j` is `(value - centre[j]) / spread[j]`. Without a formula, the values are the encoded columns."""

    names: list[str]
    centre: list[float]
    spread: list[float]
    terms: list[list[Factor]] | None = None
    intercept: bool = True
    unused: list[int] = []  # columns that are held at 0, so that they get no weight

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        """Centred even if it is not scaled, because sums of large values would cancel."""
        return cls(
            encoding.names,
            np.r_[encoding.fill, encoding.centre[len(encoding.fill) :]].tolist(),
            encoding.spread.tolist(),
        )

    def has_indicators(self, encoding: Encoding) -> bool:
        """Whether its tiles hold only the places of some columns."""
        return self.terms is None and bool(encoding.one_hots)

    def as_terms(self) -> list[list[Factor]]:
        if self.terms is None:
            return [[(column, "", 1)] for column in range(len(self.names))]
        return self.terms

    def plain_columns(self) -> dict[int, int]:
        """For each encoded column that is in the design as it is, its place there."""
        terms = enumerate(self.as_terms())
        return {term[0][0]: place for place, term in terms if len(term) == 1 and term[0][1:] == ("", 1)}

    def columns_using(self, encoded: set[int]) -> list[int]:
        terms = enumerate(self.as_terms())
        return [place for place, term in terms if any(column in encoded for column, _, _ in term)]

    def select(self, places: list[int]) -> "Design":
        """A design of only these columns."""
        terms = self.as_terms()
        return Design(
            [self.names[place] for place in places],
            [self.centre[place] for place in places],
            [self.spread[place] for place in places],
            [terms[place] for place in places],
            self.intercept,
            [new for new, old in enumerate(places) if old in self.unused],
        )

    def tiles(self, block: Block, outputs: int = 0) -> Iterator[Tile]:
        """The block in stretches, with room for `outputs` to be filled in."""
        encoding, width = block.encoding, len(self.names)
        count = encoding.numbers if self.terms is None else width
        # An estimator's rows claim to be complete unchecked, so a NaN among them must stay to be found.
        fill = np.full_like(encoding.fill, np.nan) if block.complete else encoding.fill
        centred = replace(encoding, centre=np.array(self.centre), fill=fill)
        step = max(TILE_VALUES // (count + len(encoding.one_hots)), min(8 * width, 4096))
        for start in range(0, block.size, step):
            part = slice(start, min(start + step, block.size))
            numbers = np.empty((1 + count + outputs, part.stop - start))
            numbers[0], columns = self.intercept, numbers[1 : 1 + count]
            if self.terms is None:
                centred.fill_numbers(block.values, block.offsets, part, columns)
            else:
                self._fill_terms(block, part, columns)
            columns[self.unused] = 0
            places = (
                1 + encoding.indicators(block.values, part) if self.has_indicators(encoding) else NO_PLACES
            )
            yield Tile(part, numbers, slice(1 + count, 1 + width), places)

    def in_own_units(self, weights: Doubles) -> Doubles:
        """From (intercept and column, output) weights on the design."""
        slopes = weights[1:] / np.array(self.spread)[:, None]
        return np.vstack([weights[0] - self.centre @ slopes, slopes])

    def scores(self, block: Block, weights: Doubles) -> Doubles:
        """An (output, row) array."""
        width = len(self.names)
        if self._is_plain(block):
            slopes = weights[1:].T / self.spread
            constants = weights[0] + slopes @ (block.offsets[:width] - self.centre)
            if block.offsets.any() or block.values.dtype == float:  # the values are small, or precise enough
                return (
                    slopes.astype(block.values.dtype) @ block.values[:width, : block.size]
                    + constants[:, None]
                )
        return np.hstack([tile.scores(weights.T) for tile in self.tiles(block)])

    def _is_plain(self, block: Block) -> bool:
        return self.terms is None and block.complete and block.encoding.only_scales

    def _fill_terms(self, block: Block, part: slice, columns: Doubles) -> None:
        encoding = block.encoding
        numbers = np.empty((encoding.numbers, columns.shape[1]))
        encoding.fill_numbers(block.values, block.offsets, part, numbers)
        indicators = encoding.indicators(block.values, part)

        def in_own_units(place: int) -> Doubles:
            if place < len(numbers):
                return numbers[place] * encoding.spread[place] + encoding.centre[place]
            return (indicators == place).any(0).astype(float)

        for name, term, column in zip(self.names, self.as_terms(), columns, strict=True):
            column[:] = 1
            with np.errstate(all="ignore"):
                for place, function, power in term:
                    column *= FUNCTIONS[function](in_own_units(place)) ** power
            if not np.isfinite(column).all():
                raise UserError(
                    f"The formula's {name} is not a finite number for some rows. Drop them with a keep rule."
                )
        columns -= np.array(self.centre)[:, None]
        columns /= np.array(self.spread)[:, None]


@dataclass(frozen=True)
class LinearModel(Model):
    design: Design
    weights: list[list[float]]  # (intercept and column, output)
    link: Literal["identity", "shares", "logit"] = "identity"
    # For a category column, by its place among them: (output, code) amounts for levels that share an indicator.
    rare: dict[int, list[list[float]]] = field(default_factory=dict)
    # Likewise, for a column that is not in the design at all.
    absorbed: dict[int, list[list[float]]] = field(default_factory=dict)

    def scores(self, block: Block) -> Doubles:
        scores = self.design.scores(block, np.array(self.weights))
        for place, amounts in (self.rare | self.absorbed).items():
            one_hot = block.encoding.one_hots[place]
            scores += [
                one_hot.through(np.array(each), block.values, slice(0, block.size)) for each in amounts
            ]
        return scores

    def predict(self, block: Block) -> Array:
        scores = self.scores(block)
        if self.link == "logit":
            return probabilities(scores).T
        if self.link == "shares":
            scores = scores.clip(1e-3)
            scores /= scores.sum(0)
        return scores.T

    def save(self, folder: Path) -> None:
        write_json(folder / "linear.json", self)

    def nanoseconds_per_row(self) -> float:
        return 2 * min(len(self.weights), 50) + 10 * len(self.absorbed)

    def coefficients(self, schema: Schema) -> dict[str, Any]:
        """Its part of the result. With several outputs, each value is a list."""
        own = self.design.in_own_units(np.array(self.weights))
        intercept, *slopes = (own[:, 0] if own.shape[1] == 1 else own).tolist()
        outputs = (
            {"outputs": schema.classes or [each.name for each in schema.targets]} if own.shape[1] > 1 else {}
        )
        return {
            "intercept": intercept,
            "coefficients": dict(zip(self.design.names, slopes, strict=True)),
            **outputs,
        }


class LinearKind(Settings):
    by_codes: ClassVar[bool] = True

    def load(self, folder: Path, schema: Schema) -> Model:
        return msgspec.json.decode((folder / "linear.json").read_bytes(), type=LinearModel)


def probabilities(scores: Doubles) -> Doubles:
    """From (class, row) scores. A single line is the second class's score against the first."""
    scores = np.vstack([np.zeros_like(scores), scores]) if len(scores) == 1 else scores
    chances = np.exp(scores - scores.max(0))
    chances /= chances.sum(0)
    return chances


def every_level(schema: Schema) -> int:
    """The `most_indicators` with which no levels share one."""
    return max(MAX_INDICATORS, *(len(feature.categories) for feature in schema.inputs))


def require_narrow(design: Design) -> None:
    if len(design.names) > MAX_COLUMNS:
        raise UserError(
            f"There are {len(design.names):,} columns after encoding; least squares takes {MAX_COLUMNS:,}. "
            "Use fewer features, or another kind."
        )
