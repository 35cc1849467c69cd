"""The types of an input's columns. Most typed files need no conversion, and then no row is read for it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from flagfall.inputs.conversion.column_type import (
    INFERRED_ROLES,
    ColumnType,
    Expectation,
    Holding,
    Purpose,
    Role,
    holding,
)
from flagfall.inputs.named_table import NamedTable
from flagfall.io import arrays
from flagfall.io.table import ReadOptions
from flagfall.kernels.arrays import LONG_NUMBER

if TYPE_CHECKING:
    from flagfall.inputs.conversion.converter import Converter
    from flagfall.inputs.conversion.resolver import Resolver

# By what a typed column holds, the roles that it fills without conversion.
SUITED_ROLES = {
    "numbers": ("infer", "codes", "number codes", "numbers", "text"),
    "booleans": ("infer", "codes", "booleans", "text"),
    "times": ("infer", "times"),
    "other": ("infer", "codes"),
}


class InputTypes:
    """The type of each column of an input, and the converters that give it. Each is found on first use.

    Attributes:
        tables: The input's files.
        expected: What the job or a saved model expects of some columns, by name.
        options: What the job says about how values are written.
    """

    def __init__(
        self, tables: Sequence[NamedTable], expected: Mapping[str, Expectation], options: ReadOptions
    ) -> None:
        self.tables = tables
        self.expected = expected
        self.options = options
        self._converters: dict[tuple[str, Purpose], dict[int, Converter]] = {}
        self._stored: dict[str, list[pa.DataType]] = {}  # a cache

    @cached_property
    def resolver(self) -> "Resolver":
        """What finds the types of the columns that need conversion."""
        from flagfall.inputs.conversion.resolver import Resolver  # it loads pyarrow.compute

        return Resolver(self.tables, self.expected, self.options)

    def resolve(self, names: Sequence[str], purpose: Purpose) -> None:
        """Find the converters of the columns `names` for `purpose`, reading the first rows only once.

        Raises:
            NeedsSurvey: The first rows do not settle one of them.
        """
        new = [name for name in dict.fromkeys(names) if (name, purpose) not in self._converters]
        to_convert = dict.fromkeys(name for name in new if not self._is_right_as_stored(name, purpose))
        if to_convert:
            self.resolver.ask_for(to_convert)
        for name in new:
            if name in to_convert:
                self._converters[name, purpose] = self.resolver.converters(name, purpose)
            else:
                self._converters[name, purpose] = {}

    def forget(self) -> None:
        """Drop the converters found so far, because a survey has brought new evidence."""
        self._converters.clear()

    def converters(self, name: str, purpose: Purpose) -> "dict[int, Converter]":
        """The converters of the column `name` for `purpose`, by table. None are needed if it is right as stored."""
        self.resolve([name], purpose)
        return self._converters[name, purpose]

    def column_type(self, name: str) -> ColumnType:
        """The type that a model saves for the column `name`.

        If files differ, it is that of the first with an order of dates or a decimal comma to remember.
        """
        types = self._converted_types(name, "model")
        if types:
            return next((type_ for type_ in types if type_.date_order or type_.decimal == ","), types[0])
        stored = self._stored_types(name)
        zones = {type_.tz for type_ in stored if getattr(type_, "tz", None)}
        return ColumnType(_stored_holding(stored), zones=tuple(zones))

    def fits_floats(self, name: str, holds: Holding) -> bool:
        """Whether files store the column `name`, it converts to `holds`, and no type of it allows long numbers.

        A long number is a whole one that would lose digits as a float. Text with one converts to text.
        """
        stored = self._stored_types(name)
        if not stored or any(map(_allows_long_numbers, stored)):
            return False
        return self.column_type(name).holds == holds

    def output_type(self, name: str, purpose: Purpose) -> pa.DataType:
        """One Arrow type that holds the values of the column `name` from every file, read for `purpose`."""
        converted = self._converted_types(name, purpose)
        if converted:
            holds = converted[0].holds
            are_whole = all(type_.whole for type_ in converted)
        else:
            stored = self._stored_types(name)
            holds = _stored_holding(stored)
            if len(stored) == 1 and holds != "text":
                return stored[0]
            are_whole = all(map(pa.types.is_integer, stored))
        if holds == "numbers":
            return pa.int64() if are_whole else pa.float64()
        return {"booleans": pa.bool_(), "times": pa.timestamp("us")}.get(holds, pa.string())

    @property
    def in_use(self) -> dict[str, ColumnType]:
        """The types of the columns that have been read for a model, by name."""
        names = [name for name, purpose in self._converters if purpose == "model"]
        return {name: self.column_type(name) for name in names}

    @property
    def readings(self) -> list[tuple[str, list[ColumnType]]]:
        """Each resolved column with its type in each file. Rows converted otherwise cannot be used again."""
        return [(name, self._converted_types(name, purpose)) for name, purpose in self._converters]

    @property
    def notes(self) -> list[str]:
        """What was assumed in converting the columns, where the user may not expect it."""
        notes: list[str] = []
        for name, types in self.readings:
            if types:
                notes += self.resolver.notes(name, types[0])
        return list(dict.fromkeys(notes))

    def _converted_types(self, name: str, purpose: Purpose) -> list[ColumnType]:
        return [converter.type for converter in self.converters(name, purpose).values()]

    def _stored_types(self, name: str) -> list[pa.DataType]:
        """The distinct Arrow types that the files give the column, other than null."""
        if name not in self._stored:
            as_stored = dict.fromkeys(table.type(name) for table in self._unlike_tables if name in table)
            types = dict.fromkeys(map(arrays.value_type, as_stored))
            self._stored[name] = [type_ for type_ in types if not pa.types.is_null(type_)]
        return self._stored[name]

    @cached_property
    def _unlike_tables(self) -> list[NamedTable]:
        """The tables, without those that share their columns with an earlier one and so have nothing to add."""
        first_by_columns: dict[tuple[int, int, str], NamedTable] = {}
        for table in self.tables:
            key = (id(table.table.columns), id(table.own_names), table.table.separator)
            first_by_columns.setdefault(key, table)
        return list(first_by_columns.values())

    def _is_right_as_stored(self, name: str, purpose: Purpose) -> bool:
        """Whether the column needs no conversion in any file."""
        stored = self._stored_types(name)
        if not stored:
            return True
        if len(set(map(holding, stored))) > 1:
            return False
        holds = _stored_holding(stored)
        role, saved = self.expected.get(name, Expectation())
        if holds == "text":
            return self._stays_text(name, role, purpose)
        zones = {getattr(type_, "tz", None) for type_ in stored}
        if holds == "times" and purpose == "model" and saved:
            zones.update(saved.zones)
        if len(zones - {None}) > 1:
            return False
        is_image = role == "numbers" and all(map(arrays.is_image, stored))
        return purpose == "copy" or role in SUITED_ROLES[holds] or is_image

    def _stays_text(self, name: str, role: Role, purpose: Purpose) -> bool:
        tables = [table for table in self._unlike_tables if name in table]
        types = [table.type(name) for table in tables]
        if any(pa.types.is_time(type_) or pa.types.is_string_view(type_) for type_ in types):
            return False
        if role == "text":
            return True
        if purpose == "copy" or (purpose == "clean" and role in INFERRED_ROLES):
            return all(table.states_type(name) for table in tables)
        return role in INFERRED_ROLES and all(map(pa.types.is_dictionary, types))  # pandas' categories


def _stored_holding(stored: list[pa.DataType]) -> Holding:
    return holding(stored[0]) if stored else "nothing"


def _allows_long_numbers(type_: pa.DataType) -> bool:
    if pa.types.is_decimal(type_):
        return 10 ** (type_.precision - type_.scale) >= LONG_NUMBER
    return pa.types.is_integer(type_) and 2**type_.bit_width >= LONG_NUMBER
