"""One pass that measures columns, for `describe` and for guessing what each column is."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.inputs.conversion.column_type import holding
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.categories import Categories, merge_spellings
from flagfall.schema.quantile_sketch import QuantileSketch
from flagfall.schema.unfamiliar import Finding

if TYPE_CHECKING:
    from flagfall.inputs.row_filter import RowFilter

MAX_CATEGORIES = 10_000
MAX_ROWS_EXACT = 250_000  # up to here, every value of every column is counted
TALLIES_HELD = 32


@dataclass
class ColumnProfile:
    """A column. Its files may differ, so it can hold numbers or times as well as text. Times are seconds."""

    most: int  # values counted one by one
    rows: int = 0
    present: int = 0
    holds: set[str] = field(default_factory=set)
    moments: Moments = field(default_factory=lambda: Moments.empty(1))
    tallies: list[QuantileSketch] = field(default_factory=list)
    texts: Counter[str] = field(default_factory=Counter)
    whole: bool = True
    has_long_numbers: bool = False  # stored exactly, and too long for a float, so `texts` counts them
    unreadable: Finding = field(default_factory=Finding)  # values that are not what the column holds
    shape: tuple[int, ...] = ()

    @property
    def sketch(self) -> QuantileSketch | None:
        if len(self.tallies) > 1:
            self.tallies = [QuantileSketch.merged(self.tallies, self.most)]
        return self.tallies[0] if self.tallies else None

    @property
    def countable(self) -> bool:
        sketch = self.sketch
        return (not sketch or sketch.exact) and len(self.texts) + len(self._tallied()[0]) <= MAX_CATEGORIES

    @property
    def distinct(self) -> int:
        """At least the limit, if there are more."""
        if not self.countable:
            return MAX_CATEGORIES + 1
        return len(self.categories().counts) if self.texts else len(self._tallied()[0])

    def categories(self) -> Categories:
        counts = self.texts.copy()
        for value, count in zip(*(each.tolist() for each in self._tallied()), strict=True):
            counts[arrays.number_level(value) or ""] += int(count)
        return merge_spellings(counts)

    def _tallied(self) -> tuple[Doubles, Doubles]:
        """The numbers that `texts` does not count, and their counts."""
        if not (sketch := self.sketch):
            return np.empty(0), np.empty(0)
        only_here = np.abs(sketch.values) < (LONG_NUMBER if self.has_long_numbers else np.inf)
        return sketch.values[only_here], sketch.counts[only_here]

    def add(self, batch: Batch, name: str, kept: Array | slice) -> None:
        type_ = batch.arrow(name).type
        before = self.present
        if arrays.is_image(type_):
            self._add_images(batch.pixels(name)[kept])
        elif arrays.is_time(type_) or (arrays.is_number(type_) and not pa.types.is_boolean(type_)):
            self._add_numbers(batch.numbers(name)[kept])
            self._add_long_numbers(batch, name, kept)
        elif arrays.is_text(type_) or pa.types.is_boolean(type_):
            self._add_texts(batch, name, kept)
        else:
            self.present += int(np.count_nonzero(batch.present(name)[kept]))
        if self.present > before:
            self.holds.add(_holding(type_))
        if (values := batch.unreadable.get(name)) is not None:
            examples = arrays.to_texts(values.slice(0, 1000)) if arrays.is_text(values.type) else values[:1]
            self.unreadable.add(len(values), [repr(str(value)[:40]) for value in examples.to_pylist()])

    def merge(self, other: Self) -> None:
        self.rows, self.present = self.rows + other.rows, self.present + other.present
        self.holds |= other.holds
        self.moments, self.shape = self.moments.merge(other.moments), self.shape or other.shape
        self.whole = self.whole and other.whole
        self.has_long_numbers |= other.has_long_numbers
        self.unreadable.add(other.unreadable.rows, other.unreadable.examples)
        self._hold(other.tallies)
        if len(self.texts) <= MAX_CATEGORIES:
            self.texts.update(other.texts)

    def _add_numbers(self, values: Doubles) -> None:
        ordered = np.sort(values)
        ordered = ordered[np.searchsorted(ordered, -np.inf, "right") : np.searchsorted(ordered, np.inf)]
        if len(ordered):
            sketch = QuantileSketch.of(ordered, self.most)
            self._add_moments(*(sketch[:2] if sketch.exact else (ordered, None)))
            values = sketch.values if sketch.exact else ordered
            self.whole = self.whole and bool((values == np.floor(values)).all())
            self.present += len(ordered)
            self._hold([sketch])

    def _add_long_numbers(self, batch: Batch, name: str, kept: Array | slice) -> None:
        type_ = arrays.value_type(batch.arrow(name).type)
        is_exact = pa.types.is_integer(type_) or (pa.types.is_decimal(type_) and self.whole)
        if is_exact and max(-self.moments.low[0], self.moments.high[0]) >= LONG_NUMBER:
            is_long = np.abs(batch.numbers(name)[kept]) >= LONG_NUMBER
            self.has_long_numbers = True
            self._count_levels(batch, name, np.arange(batch.size)[kept][is_long])

    def _add_moments(self, ordered: Doubles, counts: Doubles | None) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            size, middle = len(ordered) if counts is None else counts.sum(), ordered[len(ordered) // 2]
            gaps = ordered - middle
            weighted = gaps if counts is None else gaps * counts
            sums = [size, weighted.sum(), np.einsum("i,i", weighted, gaps), ordered[0], ordered[-1]]
            self.moments = self.moments.merge(Moments.from_sums(np.array([sums], float), np.array([middle])))

    def _add_texts(self, batch: Batch, name: str, kept: Array | slice) -> None:
        if len(self.texts) > MAX_CATEGORIES:
            self.present += int(np.count_nonzero(arrays.has_text(batch.arrow(name))[kept]))
        else:
            self.present += self._count_levels(batch, name, kept)

    def _count_levels(self, batch: Batch, name: str, rows: Array | slice) -> int:
        """Returns how many of the rows have a value. Counting stops past the limit."""
        if len(self.texts) > MAX_CATEGORIES:
            return 0
        places, levels = batch.levels(name)
        counts = np.bincount(places[rows], minlength=len(levels))
        counts[[place for place, level in enumerate(levels) if not level]] = 0
        for place in np.flatnonzero(counts)[: MAX_CATEGORIES + 1].tolist():
            self.texts[levels[place] or ""] += int(counts[place])
        return int(counts.sum())

    def _add_images(self, pixels: Array) -> None:
        self.shape, self.present = pixels.shape[1:], self.present + len(pixels)
        if pixels.dtype == np.uint8 and len(pixels):
            counts = np.bincount(pixels.ravel()).astype(float)
            self._add_moments(np.flatnonzero(counts).astype(float), counts[counts > 0])
        elif len(finite := np.sort(pixels[np.isfinite(pixels)]).astype(float)):
            self._add_moments(finite, None)

    def _hold(self, tallies: list[QuantileSketch]) -> None:
        self.tallies += tallies
        if len(self.tallies) >= TALLIES_HELD:
            self.tallies = [QuantileSketch.merged(self.tallies, self.most)]


def _holding(type_: pa.DataType) -> str:
    if arrays.is_image(type_):
        return "images"
    return str(type_) if holding(type_) == "other" else holding(type_)


def profile_columns(
    source: Input,
    names: Sequence[str],
    row_filter: "RowFilter | None",
    engine: Engine,
    listener: Listener,
    shows_unreadable: bool = False,
) -> dict[str, ColumnProfile]:
    """Of the rows that `row_filter` keeps, outside any test input."""
    partitions = source.partitions(
        [*names, *(row_filter.columns if row_filter else [])], shows_unreadable=shows_unreadable
    )
    partitions = partitions[: source.training_partitions]
    most = (
        2 * MAX_ROWS_EXACT
        if sum(partition.rows for partition in partitions) <= MAX_ROWS_EXACT
        else MAX_CATEGORIES
    )
    profiles = {name: ColumnProfile(most) for name in names}
    for found in read_partitions(
        "profile", partial(_profile, names, row_filter, most), partitions, engine, listener
    ):
        for name, profile in profiles.items():
            profile.merge(found[name])
    return profiles


def _profile(
    names: Sequence[str], row_filter: "RowFilter | None", most: int, partition: Partition
) -> dict[str, ColumnProfile]:
    profiles = {name: ColumnProfile(most) for name in names}
    for batch in partition.batches():
        kept = np.flatnonzero(row_filter.apply(batch)[0]) if row_filter else slice(None)
        for name, profile in profiles.items():
            profile.rows += batch.size if isinstance(kept, slice) else len(kept)
            profile.add(batch, name, kept)
    for profile in profiles.values():
        profile.tallies = [sketch] if (sketch := profile.sketch) else []
    return profiles
