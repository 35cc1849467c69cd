"""The types of an input's columns. Most typed files need no conversion, and then no row is read for it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from flagfall.inputs.conversion.column_type import ColumnType, Expectation, Purpose, holding
from flagfall.inputs.layout import NamedTable
from flagfall.io import arrays
from flagfall.io.table import ReadOptions

if TYPE_CHECKING:
    from flagfall.inputs.conversion.converter import Converter
    from flagfall.inputs.conversion.resolver import Resolver

# The roles that typed values already fill as they are stored.
SUITED = {
    "numbers": ("infer", "codes", "number codes", "numbers", "text"),
    "booleans": ("infer", "codes", "booleans", "text"),
    "times": ("infer", "times"),
    "other": ("infer", "codes"),
}


class InputTypes:
    def __init__(
        self, tables: Sequence[NamedTable], expected: Mapping[str, Expectation], options: ReadOptions
    ) -> None:
        self.tables = tables
        self.expected = expected
        self.options = options
        self._converters: dict[tuple[str, Purpose], dict[int, Converter]] = {}

    @cached_property
    def resolver(self) -> "Resolver":
        from flagfall.inputs.conversion.resolver import Resolver  # it loads Arrow's compute functions

        return Resolver(self.tables, self.expected, self.options)

    def resolve(self, names: Sequence[str], purpose: Purpose) -> None:
        """Raises NeedsSurvey if the first rows do not settle these columns."""
        new = [name for name in dict.fromkeys(names) if (name, purpose) not in self._converters]
        converted = dict.fromkeys(name for name in new if not self._is_ready(name, purpose))
        if converted:
            self.resolver.ask_for(converted)
        for name in new:
            self._converters[name, purpose] = (
                self.resolver.converters(name, purpose) if name in converted else {}
            )

    def forget(self) -> None:
        """After a survey."""
        self._converters.clear()

    def converters(self, name: str, purpose: Purpose) -> "dict[int, Converter]":
        """By table. There are none for a column that is right as it is stored."""
        self.resolve([name], purpose)
        return self._converters[name, purpose]

    def column_type(self, name: str) -> ColumnType:
        """As the first file that spells the column out has it."""
        if not (converters := self.converters(name, "model")):
            stored = self._stored(name)
            zones = {type_.tz for type_ in stored if getattr(type_, "tz", None)}
            return ColumnType(holding(stored[0]) if stored else "nothing", zones=tuple(zones))
        types = [converter.type for converter in converters.values()]
        return next((each for each in types if each.date_order or each.decimal == ","), types[0])

    def output_type(self, name: str, purpose: Purpose) -> pa.DataType:
        """One Arrow type that holds the column's values from every file."""
        stored = self._stored(name)
        types = [converter.type for converter in self.converters(name, purpose).values()]
        holds = types[0].holds if types else holding(stored[0]) if stored else "nothing"
        if not types and len(stored) == 1 and holds != "text":
            return stored[0]
        if holds == "numbers":
            are_whole = all(each.whole for each in types) if types else all(map(pa.types.is_integer, stored))
            return pa.int64() if are_whole else pa.float64()
        return {"booleans": pa.bool_(), "times": pa.timestamp("us")}.get(holds, pa.string())

    @property
    def in_use(self) -> dict[str, ColumnType]:
        """The columns that have been read for a model."""
        return {
            name: self.column_type(name) for name, purpose in list(self._converters) if purpose == "model"
        }

    @property
    def readings(self) -> list[tuple[str, list[ColumnType]]]:
        """How each file's columns are converted. Rows that were converted otherwise cannot be used again."""
        return [
            (name, [each.type for each in found.values()]) for (name, _), found in self._converters.items()
        ]

    @property
    def notes(self) -> list[str]:
        notes: list[str] = []
        for (name, _), converters in self._converters.items():
            if converters:
                notes += self.resolver.notes(name, next(iter(converters.values())).type)
        return list(dict.fromkeys(notes))

    def _stored(self, name: str) -> list[pa.DataType]:
        types = (arrays.value_type(table.type(name)) for table in self.tables if name in table)
        return [type_ for type_ in dict.fromkeys(types) if not pa.types.is_null(type_)]

    def _is_ready(self, name: str, purpose: Purpose) -> bool:
        stored = self._stored(name)
        kinds = set(map(holding, stored))
        if len(kinds) != 1:
            return not kinds
        holds = kinds.pop()
        role, saved = self.expected.get(name, Expectation())
        if holds == "text":
            return self._stays_text(name, role, purpose)
        zones = {getattr(type_, "tz", None) for type_ in stored}
        if holds == "times" and purpose == "model" and saved:
            zones.update(saved.zones)
        if len(zones - {None}) > 1:
            return False
        is_image = role == "numbers" and all(map(arrays.is_image, stored))
        return purpose == "copy" or role in SUITED[holds] or is_image

    def _stays_text(self, name: str, role: str, purpose: Purpose) -> bool:
        tables = [table for table in self.tables if name in table]
        types = [table.type(name) for table in tables]
        if any(pa.types.is_time(type_) or pa.types.is_string_view(type_) for type_ in types):
            return False
        if role == "text":
            return True
        if purpose == "copy" or (purpose == "clean" and role in ("infer", "codes")):
            return all(table.states_type(name) for table in tables)
        return role in ("infer", "codes") and all(map(pa.types.is_dictionary, types))  # pandas' categories
