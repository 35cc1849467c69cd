"""From stored columns to a model's columns: impute, scale and one-hot encode, as blocks are read.

The encoded columns come in this order: the scaled numbers, a flag for each number that has missing values,
and then an indicator for each level of each category column. Text and hashed categories have no encoded
columns here: `models.encoders` turns them into numbers.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.encoding import look_up, scale_columns
from flagfall.schema.features import MAX_INDICATORS, Feature, Schema

WINDOW_VALUES = 4_000_000  # encoded at once: one-hot columns make rows far wider than they are stored
MIN_WINDOW_ROWS = 256
SPARSE_RATIO = 3  # of a row's width to its entries that can be nonzero
NO_TARGETS = (0, 0)
NO_INDICATOR = -1


class OneHot(NamedTuple):
    """How one category column becomes indicators."""

    source: int  # the stored column of its codes
    start: int  # the encoded column of its first indicator
    columns: Array  # for each code: its encoded column, or -1. The last two are for missing and for unseen.

    @property
    def indicators(self) -> range:
        """Its encoded columns."""
        return range(self.start, max(self.start, int(self.columns.max()) + 1))

    def look_up(self, table: Array, values: Array, part: slice) -> Array:
        """Look each row's code up in a table.

        Args:
            table: An entry for each code, laid out like `columns`.
            values: A block's (stored column, row) array. Codes are stored with no offset.
            part: The rows to look up.

        Returns:
            An entry of `table` for each row.
        """
        entries = np.empty(part.stop - part.start, table.dtype)
        look_up(read_only(values), part.start, self.source, table, entries)
        return entries


@dataclass(frozen=True)
class Encoding:
    """Encoded column `j` is `(value - centre[j]) / spread[j]`. Flags and indicators are left as 0 or 1."""

    names: list[str]
    owners: list[str]  # the feature behind each column
    centre: Doubles
    spread: Doubles
    sources: Array  # the stored column behind each scaled column
    fill: Doubles  # what stands in for a missing value of each scaled column
    flagged: list[int]  # stored columns with a flag for missing values
    one_hots: list[OneHot]
    targets: tuple[int, int] = NO_TARGETS  # the start and stop of their stored columns
    by_codes: bool = False  # the model never fills the indicators in, so blocks need no windows
    weight_column: int | None = None  # the stored column of `data.weight`
    group_column: int | None = None  # the first stored column of `data.group_by`
    class_weights: tuple[float, ...] = ()  # from `model.class_weight`, for each class

    @classmethod
    def plain(cls, centre: Doubles, spread: Doubles) -> Self:
        """The encoding of columns that are all numbers, each with its `centre` and `spread`."""
        names = [f"x{column}" for column in range(len(centre))]
        return cls(names, names, centre, spread, np.arange(len(centre)), centre, [], [])

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """The encoding of `schema`'s inputs, by its statistics, its `scale` and its `max_indicators`."""
        slots = list(schema.slots())[: len(schema.inputs)]
        slots = [(feature, slot) for feature, slot in slots if not feature.needs_encoder]
        numeric = [(feature, slot) for feature, slot in slots if feature.kind != "categorical"]
        categorical = [(feature, slot) for feature, slot in slots if feature.kind == "categorical"]
        names: list[str] = []
        owners: list[str] = []

        sources: list[int] = []
        scalings: list[_Scaling] = []
        for feature, slot in numeric:
            names += feature.stored_names
            owners += [feature.name] * feature.stored_width
            sources += range(slot.start, slot.stop)
            scalings += _scalings(feature, standardise=schema.scale == "standard")

        flagged = []
        for feature, slot in numeric:
            if feature.missing:
                flagged.append(slot.start)
                names.append(f"{feature.name} is missing")
                owners.append(feature.name)

        one_hots = []
        for feature, slot in categorical:
            levels, columns = _levels(feature, schema.max_indicators, start=len(names))
            one_hots.append(OneHot(slot.start, len(names), columns))
            names += [f"{feature.name}={level}" for level in levels]
            owners += [feature.name] * len(levels)

        unscaled = len(names) - len(sources)
        return cls(
            names,
            owners,
            centre=np.array([scaling.centre for scaling in scalings] + [0.0] * unscaled),
            spread=np.array([scaling.spread for scaling in scalings] + [1.0] * unscaled),
            sources=np.array(sources, int),
            fill=np.array([scaling.fill for scaling in scalings]),
            flagged=flagged,
            one_hots=one_hots,
            targets=(schema.target_columns.start, schema.target_columns.stop),
            # Only a model that reads codes can afford more indicators than the default.
            by_codes=schema.max_indicators > MAX_INDICATORS,
            weight_column=schema.weight_column,
            group_column=schema.group_column,
        )

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return len(self.centre)

    @property
    def only_scales(self) -> bool:
        """Whether the columns are the first stored ones, with no flags, no indicators and no hashes between."""
        skips_columns = len(self.sources) > 0 and self.sources[-1] >= len(self.sources)
        return self.width == len(self.sources) and not skips_columns

    @property
    def numbers(self) -> int:
        """How many columns come before the categories' indicators."""
        return len(self.sources) + len(self.flagged)

    @property
    def is_sparse(self) -> bool:
        """Whether most of a row is indicators that are zero."""
        return self.width > SPARSE_RATIO * (self.numbers + len(self.one_hots))

    def without_names(self) -> Self:
        """A copy to send with every task, where thousands of levels' names would outweigh the rest."""
        return replace(self, names=[], owners=[])

    def window(self, rows: int) -> int:
        """How many of a chunk's `rows` to encode at once, so that filled-in indicators stay small."""
        if not (self.only_scales or self.by_codes):
            rows = WINDOW_VALUES // self.width
        return max(rows, MIN_WINDOW_ROWS)

    def encode(self, values: Array, offsets: Doubles, part: slice, dtype: Any) -> Array:
        """Encode some rows, with the indicators filled in.

        Args:
            values: A block's (stored column, row) array.
            offsets: What was subtracted from each stored column.
            part: The rows to encode.
            dtype: The result's.

        Returns:
            An (encoded column, row) array.
        """
        encoded = np.empty((self.width, part.stop - part.start), dtype)
        encoded[self.numbers :] = 0
        for indices in self.indicators(values, part):
            rows = np.flatnonzero(indices != NO_INDICATOR)
            encoded[indices[rows], rows] = 1
        self.fill_numbers(values, offsets, part, encoded[: self.numbers])
        return encoded

    def fill_numbers(self, values: Array, offsets: Doubles, part: slice, numbers: Array) -> None:
        """Write the columns before the indicators into `numbers`. See `encode` for `values`, `offsets` and `part`."""
        count = len(self.sources)
        centre = self.centre[:count]
        scale = 1 / self.spread[:count]
        shift = offsets[self.sources] - centre
        fill = (self.fill - centre) * scale
        scale_columns(read_only(values), part.start, self.sources, shift, scale, fill, numbers)
        if self.flagged:
            numbers[count:] = np.isnan(values[self.flagged, part])

    def indicators(self, values: Array, part: slice) -> Array:
        """For the rows `part` of `values`: a (category column, row) array of the encoded column that is 1, or -1."""
        indices = [one_hot.look_up(one_hot.columns, values, part) for one_hot in self.one_hots]
        return np.array(indices, np.intp).reshape(len(indices), part.stop - part.start)

    def to_own_units(self, points: Array) -> Doubles:
        """Undo the scaling of `points`, whose last axis is the encoded columns."""
        return points * self.spread + self.centre

    def to_scaled(self, points: Array) -> Doubles:
        """Scale `points`, whose last axis is the encoded columns in their own units."""
        return (points - self.centre) / self.spread


class _Scaling(NamedTuple):
    fill: float
    centre: float
    spread: float


def _scalings(feature: Feature, standardise: bool) -> list[_Scaling]:
    """One for each stored column of a number, a date or an image."""
    moments = list(feature.parts.values()) or [(feature.mean or 0.0, feature.std or 0.0)]
    columns_per_mean = feature.stored_width // len(moments)  # all of an image's pixels share one
    scalings = []
    for mean, std in moments:
        if not standardise:
            scaling = _Scaling(fill=mean, centre=0.0, spread=1.0)
        elif feature.shape:
            scaling = _Scaling(fill=mean, centre=0.0, spread=feature.brightest)
        else:
            scaling = _Scaling(fill=mean, centre=mean, spread=std or 1.0)
        scalings += [scaling] * columns_per_mean
    return scalings


def _levels(feature: Feature, max_indicators: int, start: int) -> tuple[list[str], Array]:
    """The names of a category column's indicators, which begin at `start`, and its `OneHot.columns`."""
    levels = feature.categories[:max_indicators]
    if len(feature.categories) > max_indicators:
        levels.append("(other)")
    missing_column = NO_INDICATOR
    if feature.missing:
        missing_column = start + len(levels)
        levels.append("(missing)")
    columns = start + np.minimum(np.arange(len(feature.categories)), max_indicators)
    return levels, np.append(columns, [missing_column, NO_INDICATOR])
