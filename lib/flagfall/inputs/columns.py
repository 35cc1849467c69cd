"""The columns of an input's files, matched by name from file to file."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from flagfall.inputs.layout import ColumnDefinition, Layout
from flagfall.inputs.named_table import NamedTable
from flagfall.io.hive import hive_values
from flagfall.io.names import ColumnNames
from flagfall.io.table import Table


class _Header(NamedTuple):
    """The names of a table's stored columns."""

    in_file: tuple[str, ...]
    in_folders: tuple[str, ...]  # like year, for year=2024


class _Naming(NamedTuple):
    """For each of the input's names, what the tables with one header call the column."""

    in_file: dict[str, str]
    in_folders: dict[str, str]

    def apply(self, table: Table, from_folders: Mapping[str, str | None]) -> NamedTable:
        hive_columns = {name: from_folders[own_name] for name, own_name in self.in_folders.items()}
        return NamedTable(table, self.in_file, hive_columns)


class FileColumns:
    """The columns that the files store, and those that their layout computes.

    Attributes:
        named_tables: Each table, with its stored columns under the input's names.
        header_indices: For each table, the index of its header, which is the list of its stored columns' names.
            Thousands of files have few headers, so all that follows from one is worked out once.
    """

    def __init__(self, tables: Sequence[Table], layout: Layout, exact_names: Sequence[str]) -> None:
        """Match the columns of `tables`, as `layout` names them. `exact_names` match only letter for letter."""
        self._layout = layout
        from_folders = [hive_values(table.file.path) for table in tables]
        indices: dict[_Header, int] = {}
        self.header_indices = [
            indices.setdefault(_Header(tuple(table.columns), tuple(values)), len(indices))
            for table, values in zip(tables, from_folders, strict=True)
        ]
        spellings = [_standard_names(header, layout) for header in indices]
        stored_names = ColumnNames([list(of_header) for of_header in spellings], exact_names)
        self._namings = [
            _name_columns(header, of_header, stored_names)
            for header, of_header in zip(indices, spellings, strict=True)
        ]
        self.named_tables = [
            self._namings[index].apply(table, values)
            for table, values, index in zip(tables, from_folders, self.header_indices, strict=True)
        ]
        self._definitions = [
            layout.define_columns([*naming.in_file, *naming.in_folders]) for naming in self._namings
        ]
        self._names = ColumnNames([list(definitions) for definitions in self._definitions], exact_names)

    @cached_property
    def listed(self) -> list[str]:
        """Every column but those that come only on request, as the first file that has it spells it."""
        names = (
            self._names.find(name) or name
            for definitions in self._definitions
            for name, definition in definitions.items()
            if not definition.on_request
        )
        return list(dict.fromkeys(names))

    @property
    def all(self) -> list[str]:
        """Every column that can be named."""
        return self._names.all

    def find(self, spelling: str) -> str | None:
        """The input's own name for the column `spelling`, or None if no file has it."""
        name = self._names.find(spelling)
        if name is None:
            return self._names.find(self._layout.standard_name(spelling))
        return name

    def select(self, spellings: Iterable[str]) -> list[dict[str, ColumnDefinition]]:
        """For each header, the definitions of those of `spellings` that it has."""
        names = {spelling: self.find(spelling) for spelling in spellings}
        return [
            {spelling: definitions[name] for spelling, name in names.items() if name in definitions}
            for definitions in self._definitions
        ]

    def needs(self, spellings: Iterable[str]) -> list[str]:
        """The stored columns that the columns `spellings` are made from, in any file."""
        needs = (
            need
            for definitions in self.select(spellings)
            for definition in definitions.values()
            for need in definition.needs
        )
        return list(dict.fromkeys(needs))

    @property
    def notes(self) -> list[str]:
        """A note on the different spellings that are read as one column, unless the layout expects them."""
        merges = dict.fromkeys(
            f"{own_name!r} as {name!r}"
            for naming in self._namings
            for name, own_name in naming.in_file.items()
            if own_name != name and name not in self._layout.roles
        )
        if not merges:
            return []
        return [f"Some files spell a column's name another way. These are read as one: {', '.join(merges)}."]


def _standard_names(header: _Header, layout: Layout) -> dict[str, str]:
    """The header's own names, each under its standard one. Of two that have the same, one keeps its own."""
    own_names = dict.fromkeys([*header.in_file, *header.in_folders])
    names: dict[str, str] = {}
    for own_name in own_names:
        name = layout.standard_name(own_name)
        is_taken = name in names or (name != own_name and name in own_names)
        names[own_name if is_taken else name] = own_name
    return names


def _name_columns(header: _Header, spellings: Mapping[str, str], stored_names: ColumnNames) -> _Naming:
    in_file = set(header.in_file)
    own_names = {stored_names.find(name) or name: own_name for name, own_name in spellings.items()}
    return _Naming(
        {name: own_name for name, own_name in own_names.items() if own_name in in_file},
        {name: own_name for name, own_name in own_names.items() if own_name not in in_file},
    )
