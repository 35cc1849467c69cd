"""The columns of an input's files, matched by name from file to file."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from flagfall.inputs.layout import ColumnDefinition, Layout
from flagfall.inputs.named_table import NamedTable
from flagfall.io.hive import hive_values
from flagfall.io.names import ColumnNames
from flagfall.io.table import Table


class FileColumns:
    """The columns that the files store, and those that their layout computes.

    Attributes:
        named_tables: Each table, with its stored columns under the input's names.
    """

    def __init__(self, tables: Sequence[Table], layout: Layout, exact_names: Sequence[str]) -> None:
        """Match the columns of `tables`, as `layout` names them. `exact_names` match only letter for letter."""
        self._layout = layout
        spellings = [_standard_names(table, layout) for table in tables]
        stored_names = ColumnNames([list(of_table) for of_table in spellings], exact_names)
        self.named_tables = [
            _name_columns(table, of_table, stored_names)
            for table, of_table in zip(tables, spellings, strict=True)
        ]
        self._definitions = [
            layout.define_columns([*table.own_names, *table.hive_columns]) for table in self.named_tables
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
        """For each table, the definitions of those of `spellings` that it has."""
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
            for table in self.named_tables
            for name, own_name in table.own_names.items()
            if own_name != name and name not in self._layout.roles
        )
        if not merges:
            return []
        return [f"Some files spell a column's name another way. These are read as one: {', '.join(merges)}."]


def _standard_names(table: Table, layout: Layout) -> dict[str, str]:
    """The table's own names, each under its standard one. Of two that have the same, one keeps its own."""
    own_names = dict.fromkeys([*table.columns, *hive_values(table.file.path)])
    names: dict[str, str] = {}
    for own_name in own_names:
        name = layout.standard_name(own_name)
        is_taken = name in names or (name != own_name and name in own_names)
        names[own_name if is_taken else name] = own_name
    return names


def _name_columns(table: Table, spellings: Mapping[str, str], stored_names: ColumnNames) -> NamedTable:
    from_folders = hive_values(table.file.path)
    own_names = {stored_names.find(name) or name: own_name for name, own_name in spellings.items()}
    return NamedTable(
        table,
        {name: own_name for name, own_name in own_names.items() if own_name in table.columns},
        {
            name: from_folders[own_name]
            for name, own_name in own_names.items()
            if own_name not in table.columns
        },
    )
