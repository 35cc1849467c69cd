"""From stored columns to a model's columns: impute, scale and one-hot, as blocks are read."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, read_only
from flagfall.kernels.columns.encoding import look_up, scale_columns
from flagfall.schema.features import MAX_INDICATORS, Schema

WINDOW_VALUES = 4_000_000  # encoded at once: one-hot columns make rows far wider than they are stored
NO_TARGETS = (0, 0)


class OneHot(NamedTuple):
    source: int
    start: int
    columns: Array  # for each code: its model column, or -1. The last two are missing and unseen.

    @property
    def indicators(self) -> range:
        """Its model columns."""
        return range(self.start, max(self.start, int(self.columns.max()) + 1))

    def through(self, table: Array, values: Array, part: slice) -> Array:
        """Each row's entry in a table that is laid out like `columns`. Stored codes have no offset."""
        found = np.empty(part.stop - part.start, table.dtype)
        look_up(read_only(values), part.start, self.source, table, found)
        return found


@dataclass(frozen=True)
class Encoding:
    """Model column `j` is `(value - centre[j]) / spread[j]`. Scaled columns come before indicators."""

    names: list[str]
    owners: list[str]  # the feature behind each column
    centre: Doubles
    spread: Doubles
    sources: Array  # the stored column behind each scaled column
    fill: Doubles  # what stands in for a missing value of each scaled column
    flagged: list[int]  # stored columns with an indicator for missing values
    one_hots: list[OneHot]
    targets: tuple[int, int] = NO_TARGETS  # the stored columns from and before which they lie
    by_codes: bool = False  # the model never fills the indicators in, so blocks need no windows

    @classmethod
    def plain(cls, centre: Doubles, spread: Doubles) -> Self:
        """For columns that are all numbers."""
        names = [f"x{column}" for column in range(len(centre))]
        return cls(names, names, centre, spread, np.arange(len(centre)), centre, [], [])

    @classmethod
    def of(cls, schema: Schema) -> Self:
        slots = list(schema.slots())[: len(schema.inputs)]
        names: list[str] = []
        owners: list[str] = []
        sources: list[int] = []
        fill: list[float] = []
        centre: list[float] = []
        spread: list[float] = []
        for feature, slot in slots:
            if feature.kind == "categorical":
                continue
            moments = list(feature.parts.values()) or [(feature.mean or 0.0, feature.std or 0.0)]
            names += feature.stored_names
            owners += [feature.name] * feature.stored_width
            sources += range(slot.start, slot.stop)
            alike = feature.stored_width // len(moments)  # all of an image's pixels share one mean
            for mean, std in moments:
                scaling = (mean, std or 1.0) if schema.scale == "standard" else (0.0, 1.0)
                if feature.shape and schema.scale == "standard":
                    scaling = (0.0, feature.brightest)
                fill += [mean] * alike
                centre += [scaling[0]] * alike
                spread += [scaling[1]] * alike
        flagged, one_hots = [], []
        for feature, slot in slots:
            if feature.missing and feature.kind != "categorical":
                flagged.append(slot.start)
                names.append(f"{feature.name} is missing")
                owners.append(feature.name)
        for feature, slot in slots:
            if feature.kind == "categorical":
                levels, columns = _levels(feature.categories, bool(feature.missing), schema.most_indicators)
                one_hots.append(
                    OneHot(slot.start, len(names), np.where(columns < 0, -1, len(names) + columns))
                )
                names += [f"{feature.name}={level}" for level in levels]
                owners += [feature.name] * len(levels)
        indicators = len(names) - len(sources)
        return cls(
            names,
            owners,
            np.array(centre + [0.0] * indicators),
            np.array(spread + [1.0] * indicators),
            np.array(sources, int),
            np.array(fill),
            flagged,
            one_hots,
            (schema.target_columns.start, schema.target_columns.stop),
            # Only a model that reads codes can afford more indicators than usual.
            by_codes=schema.most_indicators > MAX_INDICATORS,
        )

    @property
    def width(self) -> int:
        return len(self.centre)

    @property
    def only_scales(self) -> bool:
        return self.width == len(self.sources)

    @property
    def numbers(self) -> int:
        """How many columns come before the categories' indicators."""
        return len(self.sources) + len(self.flagged)

    @property
    def is_sparse(self) -> bool:
        """Whether most of a row is indicators that are zero."""
        return self.width > 3 * (self.numbers + len(self.one_hots))

    def without_names(self) -> Self:
        """For a block, which is sent with every task: thousands of levels' names would outweigh the rest."""
        return replace(self, names=[], owners=[])

    def window(self, rows: int) -> int:
        """How many of `rows` to encode at once."""
        return max(rows if self.only_scales or self.by_codes else WINDOW_VALUES // self.width, 256)

    def encode(self, values: Array, offsets: Doubles, part: slice, dtype: Any) -> Array:
        """Some rows as a (model column, row) array, from a (stored column, row) array that lacks its `offsets`."""
        encoded = np.empty((self.width, part.stop - part.start), dtype)
        encoded[self.numbers :] = 0
        for places in self.indicators(values, part):
            rows = np.flatnonzero(places >= 0)
            encoded[places[rows], rows] = 1
        self.fill_numbers(values, offsets, part, encoded[: self.numbers])
        return encoded

    def fill_numbers(self, values: Array, offsets: Doubles, part: slice, numbers: Array) -> None:
        count = len(self.sources)
        centre, scale = self.centre[:count], 1 / self.spread[:count]
        shift, fill = offsets[self.sources] - centre, (self.fill - centre) * scale
        scale_columns(read_only(values), part.start, self.sources, shift, scale, fill, numbers)
        if self.flagged:
            numbers[count:] = np.isnan(values[self.flagged, part])

    def indicators(self, values: Array, part: slice) -> Array:
        """A (category column, row) array of the model column that is 1, or -1 for none."""
        places = [each.through(each.columns, values, part) for each in self.one_hots]
        return np.array(places, np.intp).reshape(len(places), part.stop - part.start)

    def to_own_units(self, points: Array) -> Doubles:
        return points * self.spread + self.centre

    def to_scaled(self, points: Array) -> Doubles:
        return (points - self.centre) / self.spread


def _levels(categories: list[str], any_missing: bool, most: int) -> tuple[list[str], Array]:
    """The names of a column's indicators, and the indicator of each code, laid out like `OneHot.columns`."""
    levels = categories[:most]
    if len(categories) > most:
        levels.append("(other)")
    missing_column = -1
    if any_missing:
        missing_column = len(levels)
        levels.append("(missing)")
    columns = np.minimum(np.arange(len(categories)), most)
    return levels, np.append(columns, [missing_column, -1])
