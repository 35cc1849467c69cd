"""Tables as one input, shared out into partitions by the input alone, so that no result depends on the cluster."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, some_of, suggest
from flagfall.events import Listener, ignore
from flagfall.inputs.conversion.column_type import Expectation, Holding, NeedsSurvey, Purpose, holding
from flagfall.inputs.conversion.input_types import InputTypes
from flagfall.inputs.layout import NamedTable, Recipe, plain_layout
from flagfall.inputs.partitions import Fragment, Partition, Selection
from flagfall.io.hive import hive_values
from flagfall.io.names import Names
from flagfall.io.table import ReadOptions, Span, Table, is_frame
from flagfall.taxi import layout as tlc

Plan = list[
    list[tuple[int, int, int, int]]
]  # for each partition: its fragments, as a table's number and a span
MAX_TABLE_NOTES = 6
Result = TypeVar("Result")


class Reading(NamedTuple):
    """All that a job or a saved model says about how to read an input."""

    options: ReadOptions = ReadOptions()
    layout: str | None = None
    expected: Sequence[tuple[str, Expectation]] = ()  # of two for one column, the later holds
    exact_names: Sequence[str] = ()


class Input:
    """Columns are matched by name, file by file, and converted to one type."""

    def __init__(
        self,
        tables: Sequence[Table],
        reading: Reading,
        first_test: int | None = None,
        skipped: Sequence[str] = (),
    ) -> None:
        """`skipped` holds notes on the files that were found and are not read."""
        self.tables = tables
        self.first_test = len(tables) if first_test is None else first_test
        self._skipped = skipped
        layout = reading.layout
        self.is_tlc = layout == "tlc" or (not layout and all(tlc.is_tlc(table.columns) for table in tables))

        spellings = [self._spellings(table) for table in tables]
        self._stored_names = Names([list(each) for each in spellings], reading.exact_names)
        self._named = [self._name_columns(*each) for each in zip(tables, spellings, strict=True)]
        lay_out = tlc.tlc_layout if self.is_tlc else plain_layout
        self._recipes = [lay_out([*each.own_names, *each.hive_columns]) for each in self._named]
        self._names = Names([list(recipes) for recipes in self._recipes], reading.exact_names)

        expected = {self.find(name) or name: expectation for name, expectation in reading.expected}
        self.column_types = InputTypes(
            self._named, tlc.expecting(expected) if self.is_tlc else expected, reading.options
        )

    def _spellings(self, table: Table) -> dict[str, str]:
        """The table's own names, each under the one that the layout gives it."""
        own = [
            *table.columns,
            *(key for key in hive_values(table.file.path) if key not in table.columns),
        ]
        return tlc.standard_names(own) if self.is_tlc else {name: name for name in own}

    def _name_columns(self, table: Table, spellings: Mapping[str, str]) -> NamedTable:
        values = hive_values(table.file.path)
        own_names = {self._stored_names.find(name) or name: own for name, own in spellings.items()}
        return NamedTable(
            table,
            {name: own for name, own in own_names.items() if own in table.columns},
            {name: values[own] for name, own in own_names.items() if own not in table.columns},
        )

    @property
    def layout_name(self) -> Literal["tlc", "plain"]:
        return "tlc" if self.is_tlc else "plain"

    @property
    def code_columns(self) -> list[str]:
        return tlc.CODES if self.is_tlc else []

    @property
    def units(self) -> dict[str, str]:
        return tlc.UNITS if self.is_tlc else {}

    def leaking_columns(self, targets: Sequence[str]) -> dict[str, str]:
        return tlc.leaking_columns(targets) if self.is_tlc else {}

    @property
    def about(self) -> dict[str, Any]:
        return {"name": self.label, "synthetic": any(table.synthetic for table in self.tables)}

    @property
    def paths(self) -> list[str]:
        return [table.file.path for table in self.tables if not table.synthetic]

    @property
    def training_partitions(self) -> int:
        """How many partitions come before the test input's."""
        return sum(fragments[0][0] < self.first_test for fragments in self.plan)

    @property
    def notes(self) -> list[str]:
        """How the input has been read, where the user may not expect it."""
        of_tables = [note for table in self.tables for note in table.notes]
        if len(of_tables) > MAX_TABLE_NOTES:
            more = f"There are {len(of_tables) - MAX_TABLE_NOTES:,} more notes like these on other files."
            of_tables = [*of_tables[:MAX_TABLE_NOTES], more]
        return [*self._skipped, *of_tables, *self._merged_name_notes(), *self.column_types.notes]

    def _merged_name_notes(self) -> list[str]:
        files = Counter(
            (own, name)
            for table in self._named
            for name, own in table.own_names.items()
            if own != name and not (self.is_tlc and name in tlc.SPELLINGS)
        )
        merges = ", ".join(f"{own!r} as {name!r}" for own, name in files)
        return (
            [f"Some files spell a column's name another way. These are read as one: {merges}."]
            if files
            else []
        )

    @cached_property
    def plan(self) -> Plan:
        """Small spans and files are packed together, up to a partition's worth of rows."""
        plan: Plan = []
        room = 0.0
        for number, table in enumerate(self.tables):
            room = -1 if number == self.first_test else room
            for start, stop, rows in table.spans():
                if rows / table.partition_rows > room or not plan:
                    plan.append([])
                    room = 1
                room -= rows / table.partition_rows
                if plan[-1] and plan[-1][-1][0] == number:
                    _, start, _, earlier = plan[-1].pop()
                    rows += earlier
                plan[-1].append((number, start, stop, rows))
        return plan

    @property
    def label(self) -> str:
        """The input, short enough for a message."""
        first, others = self.tables[0].file.path, len(self.tables) - 1
        if is_frame(first):
            return "a data frame"
        return first + (f" and {others:,} more file{'s' * (others > 1)}" if others else "")

    @cached_property
    def names(self) -> list[str]:
        """Every column, as the first file that has it spells it."""
        listed = (name for recipes in self._recipes for name, each in recipes.items() if not each.on_request)
        return list(dict.fromkeys(self._names.find(name) or name for name in listed))

    def find(self, name: str) -> str | None:
        """The input's own spelling of a column that a job names, if it has that column."""
        found = self._names.find(name)
        if found is None and self.is_tlc:
            return self._names.find(tlc.standard_name(name))
        return found

    def check_unchanged(self) -> None:
        """Refuse an input that is no longer what was surveyed."""
        for table in self.tables:
            table.check_unchanged()

    def require(self, names: Sequence[str], in_every_file: bool = True) -> list[str]:
        """Refuse a column that no file has. Returns a note for each that only some files have."""
        selected = self._select(names)
        notes = []
        for name in dict.fromkeys(names):
            lacking = [table for table, found in zip(self.tables, selected, strict=True) if name not in found]
            if len(lacking) == len(self.tables):
                raise UserError(
                    f"There is no column {name!r} in {self.label}. {suggest(name, self._names.all)}"
                )
            if lacking and not (self.is_tlc and name in tlc.ZONE_COLUMNS):
                files = some_of([Path(table.file.path).name for table in lacking])
                notes.append(
                    f"{name} counts as missing in {len(lacking):,} of {len(self.tables):,} files that do not "
                    f"have it: {files}."
                )
        for table, found in zip(self.tables, selected, strict=True):
            if in_every_file and names and not found:
                raise UserError(
                    f"{table.file.path} has none of the columns that the job reads, such as {names[0]!r}. "
                    "Leave it out of the input."
                )
        return notes

    def with_settled_types(self, work: Callable[[], Result], engine: Engine, listener: Listener) -> Result:
        """Do work that reads the input. If a guessed type proves wrong, survey all rows and do it again."""
        while True:
            try:
                return work()
            except NeedsSurvey:
                self.survey(engine, listener)

    def survey(self, engine: Engine, listener: Listener) -> None:
        """Settle from all rows the types of the columns that have been asked for."""
        from flagfall.inputs.conversion.survey import survey  # it loads Arrow's compute functions

        resolver = self.column_types.resolver
        names = resolver.unsurveyed
        assert names, "only a guess can need a survey"
        raw = [Selection(plain_layout([name for name in names if name in table])) for table in self._named]
        partitions = self._partitions(raw, [Selection()] * len(raw))
        resolver.add_survey(names, survey(partitions, resolver.options, engine, listener))
        self.column_types.forget()

    def settled_partitions(self, names: Sequence[str], engine: Engine) -> list[Partition]:
        """For work that is done later, and so cannot be done again."""

        def without_guesses() -> list[Partition]:
            partitions = self.partitions(names)
            fragments = (fragment for partition in partitions for fragment in partition.fragments)
            if any(
                converter.is_guess
                for fragment in fragments
                for converter in fragment.columns.converters.values()
            ):
                raise NeedsSurvey
            return partitions

        return self.with_settled_types(without_guesses, engine, ignore)

    # What follows may raise NeedsSurvey, and so belongs in work that is done `with_settled_types`.

    def resolve(self, names: Sequence[str], purpose: Purpose = "model") -> None:
        """Find these columns' types together, which reads the first rows only once."""
        recipes = (recipe for found in self._select(names) for recipe in found.values())
        self.column_types.resolve([need for recipe in recipes for need in recipe.needs], purpose)

    def holds(self, name: str) -> Holding:
        made = self._made_type(name)
        return self.column_types.column_type(self.find(name) or name).holds if made is None else holding(made)

    def output_types(self, names: Sequence[str], purpose: Purpose) -> dict[str, pa.DataType]:
        """For each column, a type that suits every file."""
        self.resolve(names, purpose)
        return {
            name: self._made_type(name) or self.column_types.output_type(self.find(name) or name, purpose)
            for name in names
        }

    def partitions(
        self,
        names: Sequence[str],
        copied: Sequence[str] = (),
        purpose: Purpose = "copy",
        shows_unreadable: bool = False,
    ) -> list[Partition]:
        """Their batches have the columns `names`, and those `copied` for the output with this `purpose`."""
        return self._partitions(
            self._selections(names, "model"), self._selections(copied, purpose), shows_unreadable
        )

    def _selections(self, names: Sequence[str], purpose: Purpose) -> list[Selection]:
        self.resolve(names, purpose)
        selections = []
        for number, recipes in enumerate(self._select(names)):
            selection = Selection(
                {name: each.prepare() if each.prepare else each for name, each in recipes.items()}
            )
            for need in selection.needs:
                if converter := self.column_types.converters(need, purpose).get(number):
                    selection.converters[need] = converter
            selections.append(selection)
        return selections

    def _partitions(
        self, columns: list[Selection], copies: list[Selection], shows_unreadable: bool = False
    ) -> list[Partition]:
        def fragment(number: int, span: Span) -> Fragment:
            source = self._named[number].only(span, columns[number].needs + copies[number].needs)
            return Fragment(number, source, span, columns[number], copies[number], shows_unreadable)

        return [
            Partition(index, [fragment(number, Span(*span)) for number, *span in fragments])
            for index, fragments in enumerate(self.plan)
        ]

    def _made_type(self, name: str) -> pa.DataType | None:
        """Of a column that the layout computes."""
        types = (found[name].type for found in self._select([name]) if found)
        return next((type_ for type_ in types if type_ is not None), None)

    def _select(self, names: Iterable[str]) -> list[dict[str, Recipe]]:
        """For each table, the recipes of those columns that it has."""
        found = {name: self.find(name) for name in names}
        return [
            {name: recipes[own] for name, own in found.items() if own in recipes} for recipes in self._recipes
        ]
