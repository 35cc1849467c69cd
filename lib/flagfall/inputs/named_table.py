"""One file of an input, with its columns under the names that the whole input uses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flagfall.io import arrays
from flagfall.io.table import Span, Table, record_batch

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True)
class NamedTable:
    """A table's raw columns, and those in its folders' names, under the input's names.

    Attributes:
        table: The file.
        own_names: For each of the input's names, what this file calls the column.
        hive_columns: Columns from folder names like `year=2024`, each with its one value.
    """

    table: Table
    own_names: dict[str, str]
    hive_columns: dict[str, str | None]

    def __contains__(self, name: str) -> bool:
        return name in self.own_names or name in self.hive_columns

    def type(self, name: str) -> pa.DataType:
        """The type that the column `name` is stored as."""
        return pa.string() if name in self.hive_columns else self.table.columns[self.own_names[name]]

    def states_type(self, name: str) -> bool:
        """Whether the type of the column `name` is the writer's choice, and not all that the format has."""
        return name not in self.hive_columns and not self.table.separator

    def for_span(self, span: Span) -> "NamedTable":
        """The table to send to a worker, without what reading `span` does not need."""
        part = self.table.for_span(span)
        return self if part is self.table else replace(self, table=part)

    def read(self, span: Span, names: Sequence[str]) -> Iterator[tuple[int, Columns]]:
        """Yield the size and the raw columns `names` of each batch in `span`."""
        for raw in self.table.read(span, self.own_names_of(names)):
            yield len(raw), self._named(raw, names)

    def head(self, names: Sequence[str]) -> Columns:
        """The first rows of the raw columns `names`. A table with no rows gives no columns."""
        stored = self.own_names_of(names)
        raw = self.table.head(stored) if stored else record_batch(1, {})
        return {} if raw is None else self._named(raw, names)

    def own_names_of(self, names: Sequence[str]) -> list[str]:
        """What the file calls those of the columns `names` that it stores."""
        return [self.own_names[name] for name in names if name in self.own_names]

    def _named(self, raw: pa.RecordBatch, names: Sequence[str]) -> Columns:
        columns = {}
        for name in names:
            if name in self.hive_columns:
                columns[name] = _repeated(self.hive_columns[name], len(raw))
            else:
                columns[name] = raw.column(self.own_names[name])
        return columns


def _repeated(value: str | None, size: int) -> pa.Array:
    return pa.nulls(size) if value is None else arrays.from_levels(np.zeros(size, np.int32), [value])
