"""How a file's stored columns become the columns that a job names.

A `Layout` holds what is known about one family of files: their columns' standard names and types, and the
columns and keep rules that come with them. `PlainLayout` knows nothing, and suits any file.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, Protocol

import pyarrow as pa

from flagfall.expressions.rules import Rule
from flagfall.inputs.named_table import Columns

# From any spelling of a column's name to the input's own, or to None if it has no such column.
FindColumn = Callable[[str], str | None]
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
