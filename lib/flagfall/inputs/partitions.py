"""What one task reads: raw batches, converted and laid out under the job's column names."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.inputs.conversion.column_type import NeedsSurvey
from flagfall.inputs.layout import Columns, NamedTable, Recipe
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.table import Span, Table

if TYPE_CHECKING:
    from flagfall.inputs.conversion.converter import Converter

SECONDS_PER_ROW = 5e-8
MAX_BYTES_COUNTED = 1 << 20
Result = TypeVar("Result")


@dataclass(frozen=True)
class Selection:
    """Some columns of one table, and the conversions of the stored columns that they need."""

    recipes: dict[str, Recipe] = field(default_factory=dict)
    converters: "dict[str, Converter]" = field(default_factory=dict)

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(need for recipe in self.recipes.values() for need in recipe.needs))


@dataclass(frozen=True)
class Fragment:
    number: int  # of its table in the input
    source: NamedTable
    span: Span
    columns: Selection
    copies: Selection  # for the output
    shows_unreadable: bool = False  # such values are handed on, and do not stop the pass

    @property
    def table(self) -> Table:
        return self.source.table

    def batches(self) -> Iterator[Batch]:
        start = 0
        with self._watching_for_change():
            for size, raw in self.source.read(
                self.span, list(dict.fromkeys(self.columns.needs + self.copies.needs))
            ):
                batch = Batch(self.table.file.path, size, {})
                batch.columns = self._select(self.columns, raw, start, batch)
                batch.copies = self._select(self.copies, raw, start, batch)
                yield batch
                start += size

    @contextmanager
    def _watching_for_change(self) -> Iterator[None]:
        """A file that changes is the cause of whatever else goes wrong with it."""
        try:
            yield
        except UserError:
            self.table.check_unchanged()
            raise
        self.table.check_unchanged()

    def _select(self, selection: Selection, raw: Columns, start: int, batch: Batch) -> dict[str, pa.Array]:
        converted = dict(raw)
        for name, converter in selection.converters.items():
            converted[name], unreadable = converter(raw[name])
            if unreadable is None:
                continue
            rows = np.flatnonzero(unreadable)
            values = raw[name].take(arrays.from_numpy(rows))
            if not self.shows_unreadable or converter.doubt(values[:1]):
                raise UserError(
                    f"{self.table.place(self.span, start + rows[0])}: {str(values[0])[:60]!r} in column "
                    f"{name!r} {converter.why_unreadable(values[:1])}."
                )
            batch.unreadable[name] = values
        return {name: recipe.cook(converted) for name, recipe in selection.recipes.items()}


@dataclass(frozen=True)
class Partition:
    """Part of a large file, or several small ones."""

    index: int
    fragments: list[Fragment]
    batch_rows: int | None = None  # at most, for work that makes far more of a row than it reads

    @property
    def rows(self) -> int:
        return sum(fragment.span.rows for fragment in self.fragments)

    def exact_rows(self) -> int | None:
        """`rows` may be an estimate. None if counting would take long."""
        uncounted = [fragment for fragment in self.fragments if not fragment.table.counts_rows]
        if sum(fragment.table.file.size for fragment in uncounted) > MAX_BYTES_COUNTED:
            return None
        counted = sum(
            len(batch) for fragment in uncounted for batch in fragment.table.read(fragment.span, [])
        )
        return counted + sum(fragment.span.rows for fragment in self.fragments if fragment.table.counts_rows)

    def batches(self) -> Iterator[Batch]:
        for fragment in self.fragments:
            for batch in fragment.batches():
                yield from batch.split(self.batch_rows or batch.size)


def read_partitions(
    stage: str,
    function: Callable[[Partition], Result],
    partitions: list[Partition],
    engine: Engine,
    listener: Listener,
) -> Generator[Result, None, None]:
    """One pass over the input files."""
    rows = sum(partition.rows for partition in partitions)
    listener(PassStarted(stage, rows))
    results = engine.map(stage, partial(_unless_misfit, function), partitions, rows * SECONDS_PER_ROW)
    try:
        for result, partition in zip(results, partitions, strict=True):
            if isinstance(result, NeedsSurvey):
                raise result
            listener(Advanced(partition.rows))
            yield result
    finally:
        if isinstance(results, Generator):
            results.close()  # waits for its tasks, so that none still writes when the caller cleans up


def _unless_misfit(function: Callable[[Partition], Result], partition: Partition) -> Result | NeedsSurvey:
    try:
        return function(partition)
    except NeedsSurvey:
        return NeedsSurvey()  # raised, a worker would log it as a failure
