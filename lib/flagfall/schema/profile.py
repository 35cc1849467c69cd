"""One pass that measures columns, for `describe` and for inferring each column's kind."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener, ignore
from flagfall.inputs.conversion.column_type import holding
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.names import ID_NAME
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles
from flagfall.kernels.columns.moments import Moments
from flagfall.schema.categories import Categories, merge_spellings
from flagfall.schema.distinct_sketch import DistinctSketch
from flagfall.schema.quantile_sketch import QuantileSketch
from flagfall.schema.unfamiliar import EXAMPLE_LENGTH, Finding

MAX_CATEGORIES = 10_000
MAX_ROWS_EXACT = 250_000  # up to here, quantiles are exact
MAX_UNMERGED_SKETCHES = 32
MAX_SKETCHES_SENT = 3  # unmerged, from one task to the next
MAX_UNREADABLE_EXAMINED = 1000  # of a batch, in looking for distinct examples
FIRST_ROWS = 1024


@dataclass
class ColumnProfile:
    """What some rows show of one column. Files may differ, so it can hold numbers or times as well as text.

    Attributes:
        max_distinct: How many distinct numbers are counted exactly.
        with_quantiles: Whether `sketch` goes on following the numbers once they are too many to count.
        rows: The rows seen.
        present: How many of them have a value.
        holds: What those values are: "numbers", "times", "text", "booleans", "images" or an Arrow type.
        moments: Of the numbers, the pixels, or the times as seconds since 1970.
        texts: The rows of each level of text. Counting stops just past MAX_CATEGORIES levels.
        whole: Whether every number is whole.
        has_long_numbers: Whether some numbers are stored exactly but too long for a float. `texts` counts those.
        unreadable: The values that are not what the column holds.
        shape: Of one image.
    """

    max_distinct: int
    with_quantiles: bool = True
    rows: int = 0
    present: int = 0
    holds: set[str] = field(default_factory=set)
    moments: Moments = field(default_factory=lambda: Moments.empty(1))
    texts: Counter[str] = field(default_factory=Counter)
    whole: bool = True
    has_long_numbers: bool = False
    unreadable: Finding = field(default_factory=Finding)
    shape: tuple[int, ...] = ()
    _sketches: list[QuantileSketch] = field(default_factory=list)  # merged lazily, since each merge sorts
    _distinct_texts: DistinctSketch | None = None  # once `texts` has stopped counting
    _distinct_numbers: DistinctSketch = field(default_factory=DistinctSketch)  # of a column named like an id

    @property
    def sketch(self) -> QuantileSketch | None:
        """The distribution of the numbers or times, if there are any."""
        self.merge_sketches()
        return self._sketches[0] if self._sketches else None

    @property
    def countable(self) -> bool:
        """Whether there are at most MAX_CATEGORIES distinct values, so that each has been counted."""
        sketch = self.sketch
        if sketch and not sketch.exact:
            return False
        numbers, _ = self._number_counts()
        return len(self.texts) + len(numbers) <= MAX_CATEGORIES

    @property
    def distinct(self) -> int:
        """The number of distinct values, or MAX_CATEGORIES + 1 if there are more."""
        if not self.countable:
            return MAX_CATEGORIES + 1
        if self.texts:
            return len(self.categories().counts)
        numbers, _ = self._number_counts()
        return len(numbers)

    @property
    def estimated_distinct(self) -> int:
        """The number of distinct values, within a few percent if it is not `countable`.

        Beyond that, numbers count only if they are long or the column is named like an id.
        """
        if self.countable:
            return self.distinct
        return min(self._text_sketch().estimate() + self._distinct_numbers.estimate(), self.present)

    def categories(self) -> Categories:
        """The values of a countable column as categories."""
        counts = self.texts.copy()
        numbers, number_counts = self._number_counts()
        for number, count in zip(numbers.tolist(), number_counts.tolist(), strict=True):
            counts[arrays.number_level(number) or ""] += int(count)
        return merge_spellings(counts)

    def add(self, batch: Batch, name: str, kept: Array | slice) -> None:
        """Add the column `name` of `batch`. `kept` holds the indices of the rows to add, or is `slice(None)`."""
        type_ = batch.arrow(name).type
        present_before = self.present
        self.rows += batch.size if isinstance(kept, slice) else len(kept)
        if arrays.is_image(type_):
            self._add_images(batch.pixels(name)[kept])
        elif arrays.is_text(type_) or pa.types.is_boolean(type_):
            self._add_texts(batch, name, kept)
        elif arrays.is_time(type_) or arrays.is_number(type_):
            self._add_numbers(batch.numbers(name)[kept])
            self._add_long_numbers(batch, name, kept)
            if ID_NAME.fullmatch(name):
                self._add_distinct_numbers(batch.numbers(name)[kept])
        else:
            self.present += int(np.count_nonzero(batch.present(name)[kept]))
        if self.present > present_before:
            self.holds.add(_holding_name(type_))
        if name in batch.unreadable:
            self._add_unreadable(batch.unreadable[name])

    def merge(self, other: Self) -> Self:
        """The profile of these rows and of those that `other` has seen of the same column."""
        total = replace(
            self,
            rows=self.rows + other.rows,
            present=self.present + other.present,
            holds=self.holds | other.holds,
            moments=self.moments.merge(other.moments),
            texts=self.texts if self._has_too_many_texts else self.texts + other.texts,
            whole=self.whole and other.whole,
            has_long_numbers=self.has_long_numbers or other.has_long_numbers,
            unreadable=copy(self.unreadable),
            shape=self.shape or other.shape,
            _sketches=list(self._sketches),
            _distinct_numbers=self._distinct_numbers.merge(other._distinct_numbers),
        )
        if self._has_too_many_texts or other._has_too_many_texts:
            total._distinct_texts = self._text_sketch().merge(other._text_sketch())
        total.unreadable.add(other.unreadable.rows, other.unreadable.examples)
        total._add_sketches(other._sketches)
        if len(total._sketches) > MAX_SKETCHES_SENT:
            total.merge_sketches()
        return total

    def merge_sketches(self) -> None:
        """Reduce the sketches of the batches so far to one, which makes the profile small enough to send."""
        if len(self._sketches) > 1:
            self._sketches = [QuantileSketch.merged(self._sketches, self.max_distinct)]

    @property
    def _has_too_many_texts(self) -> bool:
        return len(self.texts) > MAX_CATEGORIES

    @property
    def _needs_sketches(self) -> bool:
        return self.with_quantiles or all(sketch.exact for sketch in self._sketches)

    def _text_sketch(self) -> DistinctSketch:
        """No text is hashed until there are too many to count, and most columns never have."""
        if self._distinct_texts is not None:
            return self._distinct_texts
        if not self.texts:
            return DistinctSketch()
        return DistinctSketch().with_texts(arrays.from_texts(list(self.texts)))

    def _add_distinct_texts(self, batch: Batch, name: str, rows: Array | slice) -> None:
        column = batch.arrow(name)
        if not isinstance(rows, slice):
            column = column.take(arrays.from_numpy(rows))
        self._distinct_texts = self._text_sketch().with_texts(column)

    def _add_distinct_numbers(self, values: Doubles) -> None:
        limit = LONG_NUMBER if self.has_long_numbers else np.inf  # long numbers count as texts
        self._distinct_numbers = self._distinct_numbers.with_numbers(values[np.abs(values) < limit])

    def _number_counts(self) -> tuple[Doubles, Doubles]:
        """The numbers that `texts` does not count, and their counts."""
        sketch = self.sketch
        if not sketch:
            return np.empty(0), np.empty(0)
        if not self.has_long_numbers:
            return sketch.values, sketch.counts
        is_short = np.abs(sketch.values) < LONG_NUMBER
        return sketch.values[is_short], sketch.counts[is_short]

    def _add_sketches(self, sketches: list[QuantileSketch]) -> None:
        if not self._needs_sketches:
            return
        self._sketches += sketches
        if len(self._sketches) >= MAX_UNMERGED_SKETCHES:
            self.merge_sketches()

    def _add_numbers(self, values: Doubles) -> None:
        values = _sorted_finite(values) if self._needs_sketches else values[np.isfinite(values)]
        if not len(values):
            return
        self.present += len(values)
        counts = None
        if self._needs_sketches:
            sketch = QuantileSketch.of(values, self.max_distinct)
            self._add_sketches([sketch])
            if sketch.exact:  # the distinct values say the same with less work
                values = sketch.values
                counts = sketch.counts
        self._add_moments(values, counts)
        self.whole = self.whole and bool((values == np.floor(values)).all())

    def _add_long_numbers(self, batch: Batch, name: str, kept: Array | slice) -> None:
        type_ = arrays.value_type(batch.arrow(name).type)
        is_exact = pa.types.is_integer(type_) or (pa.types.is_decimal(type_) and self.whole)
        if is_exact and max(-self.moments.low[0], self.moments.high[0]) >= LONG_NUMBER:
            self.has_long_numbers = True
            is_long = np.abs(batch.numbers(name)[kept]) >= LONG_NUMBER
            self._count_levels(batch, name, np.arange(batch.size)[kept][is_long])

    def _add_moments(self, values: Doubles, counts: Doubles | None = None) -> None:
        """Each of the finite `values` stands for one row, or for its entry in `counts`."""
        offset = values[len(values) // 2]  # sums about one of the values lose little to cancellation
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = values - offset
            if counts is None:
                rows = len(values)
                weighted_gaps = gaps
            else:
                rows = counts.sum()
                weighted_gaps = gaps * counts
            squares = np.einsum("i,i", weighted_gaps, gaps)
            sums = np.array([[rows, weighted_gaps.sum(), squares, values.min(), values.max()]], float)
            self.moments = self.moments.merge(Moments.from_sums(sums, np.array([offset])))

    def _add_texts(self, batch: Batch, name: str, kept: Array | slice) -> None:
        if self._has_too_many_texts:
            self.present += int(np.count_nonzero(arrays.has_text(batch.arrow(name))[kept]))
            self._add_distinct_texts(batch, name, kept)
        else:
            self.present += self._count_levels(batch, name, kept)

    def _count_levels(self, batch: Batch, name: str, rows: Array | slice) -> int:
        """Add `rows` to `texts`, and return how many of them have a value."""
        if self._has_too_many_texts:
            self._add_distinct_texts(batch, name, rows)
            return 0
        indices, levels = batch.levels(name)
        counts = np.bincount(indices[rows], minlength=len(levels))
        blanks = [index for index, level in enumerate(levels) if not level]
        counts[blanks] = 0
        for index in np.flatnonzero(counts).tolist():
            self.texts[levels[index] or ""] += int(counts[index])
            if len(self.texts) > MAX_CATEGORIES:
                self._add_distinct_texts(batch, name, rows)
                break
        return int(counts.sum())

    def _add_images(self, pixels: Array) -> None:
        self.shape = pixels.shape[1:]
        self.present += len(pixels)
        if pixels.dtype == np.uint8 and len(pixels):
            counts = np.bincount(pixels.ravel()).astype(float)
            self._add_moments(np.flatnonzero(counts).astype(float), counts[counts > 0])
            return
        finite = np.sort(pixels[np.isfinite(pixels)]).astype(float)
        if len(finite):
            self._add_moments(finite)

    def _add_unreadable(self, values: pa.Array) -> None:
        if arrays.is_text(values.type):
            examined = arrays.to_texts(values.slice(0, MAX_UNREADABLE_EXAMINED))
        else:
            examined = values[:1]
        examples = [repr(str(value)[:EXAMPLE_LENGTH]) for value in examined.to_pylist()]
        self.unreadable.add(len(values), examples)


def _sorted_finite(values: Doubles) -> Doubles:
    ordered = np.sort(values)  # NaN goes last, after infinity
    return ordered[np.searchsorted(ordered, -np.inf, "right") : np.searchsorted(ordered, np.inf)]


def _holding_name(type_: pa.DataType) -> str:
    if arrays.is_image(type_):
        return "images"
    return str(type_) if holding(type_) == "other" else holding(type_)


def profile_columns(
    source: Input,
    names: Sequence[str],
    row_filter: RowFilter | None,
    engine: Engine,
    listener: Listener,
    shows_unreadable: bool = False,
    with_quantiles: bool = True,
) -> dict[str, ColumnProfile]:
    """Profile some columns in one pass over the training input.

    Args:
        source: The input. Its test files are not read.
        names: The columns.
        row_filter: If there is one, only the rows that it keeps count.
        engine: Runs the pass.
        listener: Is told of its progress.
        shows_unreadable: Record a value that does not fit its column's type, where it would be an error.
        with_quantiles: Without this, the sketch of a column that is not countable means nothing, and
            the column is not sorted.

    Returns:
        The profiles by name.
    """
    partitions = _training_partitions(source, names, row_filter, shows_unreadable)
    max_distinct = MAX_CATEGORIES
    if with_quantiles and sum(partition.rows for partition in partitions) <= MAX_ROWS_EXACT:
        max_distinct = 2 * MAX_ROWS_EXACT  # the count of rows may be an estimate
    profiler = _Profiler(names, row_filter, max_distinct, with_quantiles)
    return profiler.run(partitions, engine, listener)


def profile_first_rows(
    source: Input, names: Sequence[str], row_filter: RowFilter, engine: Engine
) -> dict[str, ColumnProfile]:
    """Profile the columns `names` on those of the first rows of `source` that `row_filter` keeps.

    It takes one task on `engine`. The rows are among those that `profile_columns` would count.
    """
    partitions = _training_partitions(source, names, row_filter)
    first = [replace(partition, batch_rows=FIRST_ROWS) for partition in partitions[:1]]
    profiler = _Profiler(names, row_filter, MAX_CATEGORIES, with_quantiles=False, max_batches=1)
    return profiler.run(first, engine, ignore)


def _training_partitions(
    source: Input, names: Sequence[str], row_filter: RowFilter | None, shows_unreadable: bool = False
) -> list[Partition]:
    columns = list(names)
    if row_filter:
        columns += row_filter.columns
    return source.partitions(columns, shows_unreadable=shows_unreadable)[: source.training_partitions]


_Profiles = dict[str, ColumnProfile]


def _merge_profiles(left: _Profiles, right: _Profiles) -> _Profiles:
    return {name: profile.merge(right[name]) for name, profile in left.items()}


@dataclass(frozen=True)
class _Profiler:
    """The pass, with its task for each partition."""

    names: Sequence[str]
    row_filter: RowFilter | None
    max_distinct: int
    with_quantiles: bool
    max_batches: int | None = None  # of a partition

    def run(self, partitions: list[Partition], engine: Engine, listener: Listener) -> _Profiles:
        if not partitions:
            return self._empty()
        return reduce_partitions("profile", self._of_partition, _merge_profiles, partitions, engine, listener)

    def _of_partition(self, partition: Partition) -> _Profiles:
        profiles = self._empty()
        for batch in islice(partition.batches(), self.max_batches):
            kept = self._kept_rows(batch)
            for name, profile in profiles.items():
                profile.add(batch, name, kept)
        for profile in profiles.values():
            profile.merge_sketches()
        return profiles

    def _empty(self) -> dict[str, ColumnProfile]:
        return {name: ColumnProfile(self.max_distinct, self.with_quantiles) for name in self.names}

    def _kept_rows(self, batch: Batch) -> Array | slice:
        if not self.row_filter:
            return slice(None)
        kept, _ = self.row_filter.apply(batch)
        return slice(None) if kept.all() else np.flatnonzero(kept)
