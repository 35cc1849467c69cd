"""How a file's own columns become the columns that a job names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from flagfall.io import arrays
from flagfall.io.table import Span, Table, record_batch

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True)
class Recipe:
    """A column made from the converted columns `needs`. Without `make`, it is the one column as it is."""

    needs: tuple[str, ...]
    make: Callable[[Columns], pa.Array] | None = None
    type: pa.DataType | None = None  # of what `make` gives
    on_request: bool = False  # it is not listed among the input's columns
    prepare: "Callable[[], Recipe] | None" = None  # for what should be fetched once, and only if it is used

    def cook(self, columns: Columns) -> pa.Array:
        return self.make(columns) if self.make else columns[self.needs[0]]


def plain_layout(names: Sequence[str]) -> dict[str, Recipe]:
    return {name: Recipe((name,)) for name in names}


@dataclass(frozen=True)
class NamedTable:
    """A table's raw columns, and those of its folders' names, under the input's names."""

    table: Table
    own_names: dict[str, str]
    hive_columns: dict[str, str | None]

    def __contains__(self, name: str) -> bool:
        return name in self.own_names or name in self.hive_columns

    def type(self, name: str) -> pa.DataType:
        return pa.string() if name in self.hive_columns else self.table.columns[self.own_names[name]]

    def states_type(self, name: str) -> bool:
        """Whether the column's type is the writer's choice, and not all that the format has."""
        return name not in self.hive_columns and not self.table.separator

    def only(self, span: Span, names: Sequence[str]) -> "NamedTable":
        own_names = {name: self.own_names[name] for name in names if name in self.own_names}
        return replace(self, table=self.table.only(span), own_names=own_names)

    def read(self, span: Span, names: Sequence[str]) -> Iterator[tuple[int, Columns]]:
        """Each batch's size and columns."""
        for raw in self.table.read(span, self._stored(names)):
            yield len(raw), self._named(raw, names)

    def head(self, names: Sequence[str]) -> Columns:
        stored = self._stored(names)
        raw = self.table.head(stored) if stored else record_batch(1, {})
        return {} if raw is None else self._named(raw, names)

    def _stored(self, names: Sequence[str]) -> list[str]:
        return [self.own_names[name] for name in names if name in self.own_names]

    def _named(self, raw: pa.RecordBatch, names: Sequence[str]) -> Columns:
        return {
            name: _repeated(self.hive_columns[name], len(raw))
            if name in self.hive_columns
            else raw.column(self.own_names[name])
            for name in names
        }


def _repeated(value: str | None, size: int) -> pa.Array:
    return pa.nulls(size) if value is None else arrays.from_levels(np.zeros(size, np.int32), [value])
