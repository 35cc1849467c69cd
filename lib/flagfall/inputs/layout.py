"""How a file's stored columns become the columns that a job names.

A `Layout` holds what is known about one family of files: their columns' standard names and types, and the
columns and keep rules that come with them. `PlainLayout` knows nothing, and suits any file.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa

from flagfall.expressions.rules import Rule
from flagfall.io import arrays
from flagfall.io.table import Span, Table, record_batch

Columns = Mapping[str, pa.Array]
FindColumn = Callable[
    [str], str | None
]  # from any spelling to the input's own, or None if it has no such column
KnownRole = Literal["numbers", "times", "text"]


@dataclass(frozen=True)
class ColumnDefinition:
    """How a layout makes one column from a file's stored columns.

    Attributes:
        needs: The stored columns that it is made from.
        compute: Makes it from those, once they are converted. None takes the one stored column as it is.
        type: The type of what `compute` gives.
        on_request: Whether it is left out of the input's list of columns, and so is used only if it is named.
        load: Gives the real definition, for one that needs a download. It is called only if the column is read.
    """

    needs: tuple[str, ...]
    compute: Callable[[Columns], pa.Array] | None = None
    type: pa.DataType | None = None
    on_request: bool = False
    load: "Callable[[], ColumnDefinition] | None" = None

    def evaluate(self, columns: Columns) -> pa.Array:
        """The column's values, from a batch's converted `columns`."""
        if self.compute is None:
            return columns[self.needs[0]]
        return self.compute(columns)


def plain_definitions(names: Iterable[str]) -> dict[str, ColumnDefinition]:
    """For each of `names`, the definition that takes the stored column as it is."""
    return {name: ColumnDefinition((name,)) for name in names}


class Layout(Protocol):
    """What is known about the columns of one family of files.

    Attributes:
        name: Its name in `data.layout`.
        roles: Each standard column, with the type that it is read as whatever the job's hints say.
        code_columns: Columns that are categories, though they may hold numbers.
        optional_columns: Columns that some files can lack without a note.
        units: Columns, each with the unit that reports show.
    """

    name: str
    roles: Mapping[str, KnownRole]
    code_columns: Sequence[str]
    optional_columns: Sequence[str]
    units: Mapping[str, str]

    def standard_name(self, spelling: str) -> str:
        """The layout's name for the column that a file or a job calls `spelling`."""

    def define_columns(self, stored: Sequence[str]) -> dict[str, ColumnDefinition]:
        """Every column that can be made from a file's `stored` ones, which have their standard names."""

    def keep_rules(self, job_rules: list[Rule], find: FindColumn) -> list[Rule]:
        """The rules to apply: `job_rules`, with the layout's own. `find` looks up the input's columns."""

    def leaking_columns(self, targets: Iterable[str]) -> dict[str, str]:
        """The columns that would leak one of `targets` to a model, each with the reason."""


class PlainLayout:
    """The layout of any table: each column is taken as it is stored."""

    name = "plain"
    roles: Mapping[str, KnownRole] = MappingProxyType({})
    code_columns: Sequence[str] = ()
    optional_columns: Sequence[str] = ()
    units: Mapping[str, str] = MappingProxyType({})

    def standard_name(self, spelling: str) -> str:
        """See `Layout.standard_name`."""
        return spelling

    def define_columns(self, stored: Sequence[str]) -> dict[str, ColumnDefinition]:
        """See `Layout.define_columns`."""
        return plain_definitions(stored)

    def keep_rules(self, job_rules: list[Rule], find: FindColumn) -> list[Rule]:
        """See `Layout.keep_rules`."""
        return job_rules

    def leaking_columns(self, targets: Iterable[str]) -> dict[str, str]:
        """See `Layout.leaking_columns`."""
        return {}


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

    def only(self, span: Span, names: Sequence[str]) -> "NamedTable":
        """A copy to send to a worker, with only what reading the columns `names` of `span` needs."""
        own_names = {name: self.own_names[name] for name in names if name in self.own_names}
        return replace(self, table=self.table.only(span), own_names=own_names)

    def read(self, span: Span, names: Sequence[str]) -> Iterator[tuple[int, Columns]]:
        """Yield the size and the raw columns `names` of each batch in `span`."""
        for raw in self.table.read(span, self._stored(names)):
            yield len(raw), self._named(raw, names)

    def head(self, names: Sequence[str]) -> Columns:
        """The first rows of the raw columns `names`. A table with no rows gives no columns."""
        stored = self._stored(names)
        raw = self.table.head(stored) if stored else record_batch(1, {})
        return {} if raw is None else self._named(raw, names)

    def _stored(self, names: Sequence[str]) -> list[str]:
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
