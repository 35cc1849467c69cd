"""What one task reads: raw batches, converted and laid out under the job's column names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError
from flagfall.inputs.derived import Derivation
from flagfall.inputs.layout import ColumnDefinition
from flagfall.inputs.named_table import Columns, NamedTable
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.table import Span, Table, prefetching

if TYPE_CHECKING:
    from flagfall.inputs.conversion.converter import Converter  # it loads pyarrow.compute

_MAX_BYTES_COUNTED = 1 << 20


@dataclass(frozen=True)
class Selection:
    """Some columns of one table.

    Attributes:
        definitions: The columns, under the names that they get in a batch.
        converters: For each stored column that they need and that is not right as it is, its conversion.
    """

    definitions: dict[str, ColumnDefinition] = field(default_factory=dict)
    converters: "dict[str, Converter]" = field(default_factory=dict)

    @property
    def needs(self) -> list[str]:
        """The stored columns that must be read."""
        needs = (need for definition in self.definitions.values() for need in definition.needs)
        return list(dict.fromkeys(needs))


@dataclass(frozen=True)
class Fragment:
    """A span of one table, and the columns to make from it.

    Attributes:
        table_index: The table's index in the input.
        source: The table, under the input's column names.
        span: The rows to read.
        columns: What goes into `Batch.columns`, for models, rules and derived columns.
        copies: What goes into `Batch.copies`, for the output.
        derivations: The derived columns to add to `Batch.columns`, in order.
        derived_copies: Those of them that also go into `Batch.copies`.
        shows_unreadable: Whether values that cannot be converted go into `Batch.unreadable`, or are an error.
    """

    table_index: int
    source: NamedTable
    span: Span
    columns: Selection
    copies: Selection
    derivations: Sequence[Derivation] = ()
    derived_copies: Sequence[str] = ()
    shows_unreadable: bool = False

    @property
    def table(self) -> Table:
        """The file that is read."""
        return self.source.table

    @property
    def stored_names(self) -> list[str]:
        """The stored columns that must be read, under the input's names."""
        return list(dict.fromkeys(self.columns.needs + self.copies.needs))

    def batches(self) -> Iterator[Batch]:
        """Yield the span's rows, a batch at a time. Raises `NeedsSurvey` if one contradicts a guessed type."""
        first_row = 0
        with self._watching_for_change():
            for fragment in _prefetching([self]):
                for size, raw in fragment.source.read(self.span, self.stored_names):
                    yield self._batch(size, raw, first_row)
                    first_row += size

    @contextmanager
    def _watching_for_change(self) -> Iterator[None]:
        """If the file has changed, report that in place of any other error, since it is the likely cause."""
        try:
            yield
        except UserError:
            self.table.check_unchanged()
            raise
        if not self.table.reads_notice_changes:
            self.table.check_unchanged()

    def _batch(self, size: int, raw: Columns, first_row: int) -> Batch:
        batch = Batch(self.table.file.path, size, {})
        batch.columns = self._select(self.columns, raw, first_row, batch)
        batch.copies = self._select(self.copies, raw, first_row, batch)
        for derivation in self.derivations:
            derivation.add_to(batch)
        for name in self.derived_copies:
            batch.copies[name] = batch.columns[name]
        return batch

    def _select(
        self, selection: Selection, raw: Columns, first_row: int, batch: Batch
    ) -> dict[str, pa.Array]:
        converted = dict(raw)
        for name, converter in selection.converters.items():
            converted[name], unreadable = converter(raw[name])
            if unreadable is None:
                continue
            rows = np.flatnonzero(unreadable)
            values = raw[name].take(arrays.from_numpy(rows))
            if not self.shows_unreadable or converter.ambiguity_settings(values[:1]):
                raise self._unreadable_error(name, converter, values[:1], first_row + rows[0])
            batch.unreadable[name] = values
        return {name: definition.evaluate(converted) for name, definition in selection.definitions.items()}

    def _unreadable_error(self, name: str, converter: "Converter", value: pa.Array, row: int) -> UserError:
        return UserError(
            f"{self.table.describe_row(self.span, row)}: {str(value[0])[:60]!r} in column "
            f"{name!r} {converter.why_unreadable(value)}."
        )


@dataclass(frozen=True)
class Partition:
    """One task's share of the input: part of a large file, or several small ones.

    Attributes:
        index: Its index in the input's plan.
        fragments: Its rows, in order.
        batch_rows: The most rows in a batch, for work that makes far more of a row than it reads.
    """

    index: int
    fragments: list[Fragment]
    batch_rows: int | None = None

    @property
    def rows(self) -> int:
        """How many rows it has. For a format like CSV, this is an estimate."""
        return sum(fragment.span.rows for fragment in self.fragments)

    def exact_rows(self) -> int | None:
        """How many rows it really has, or None if counting them would take long."""
        uncounted = [fragment for fragment in self.fragments if not fragment.table.has_exact_rows]
        if sum(fragment.table.file.size for fragment in uncounted) > _MAX_BYTES_COUNTED:
            return None
        rows = sum(fragment.span.rows for fragment in self.fragments if fragment.table.has_exact_rows)
        for fragment in _prefetching(uncounted):
            rows += sum(len(batch) for batch in fragment.table.read(fragment.span, []))
        return rows

    def prefetched_fragments(self) -> Iterator[Fragment]:
        """Yield its fragments, each to be read before the next is taken. Remote bytes are fetched ahead."""
        return _prefetching(self.fragments)

    def batches(self) -> Iterator[Batch]:
        """Yield its rows in order, a batch at a time."""
        for fragment in self.prefetched_fragments():
            for batch in fragment.batches():
                yield from batch.split(self.batch_rows or batch.size)


def _prefetching(fragments: list[Fragment]) -> Iterator[Fragment]:
    reads = ((each.table, each.span, each.source.own_names_of(each.stored_names)) for each in fragments)
    for table, fragment in zip(prefetching(reads), fragments, strict=True):
        if table is fragment.table:
            yield fragment
        else:
            yield replace(fragment, source=replace(fragment.source, table=table))
