"""`Input`: several tables read as one, with one name and one type for each column."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, counted, some_of, suggest
from flagfall.events import Listener, ignore
from flagfall.expressions.expression import Expression
from flagfall.inputs.columns import FileColumns
from flagfall.inputs.config import Reading
from flagfall.inputs.conversion.column_type import Expectation, Holding, NeedsSurvey, Purpose, holding
from flagfall.inputs.conversion.input_types import InputTypes
from flagfall.inputs.derived import Derivation, DerivedColumns
from flagfall.inputs.layout import ColumnDefinition, Layout, plain_definitions
from flagfall.inputs.leakage import leaking_columns
from flagfall.inputs.partitions import Fragment, Partition, Selection
from flagfall.inputs.planning import Plan, count_training_partitions, cut_tables, plan_partitions
from flagfall.io.file_tree import ListObjects, listed_now
from flagfall.io.many_files import for_each_file
from flagfall.io.table import Span, Table, is_frame

_MAX_TABLE_NOTES = 6
Result = TypeVar("Result")


class Input:
    """The tables of a job. Columns are matched by name, file by file, and converted to one type.

    A column is stored in the files, computed by their layout, or derived by `data.derive`. Methods take any
    spelling that `find` knows, and a batch has each column under the spelling that was asked for.

    Attributes:
        tables: The training tables, followed by any test tables.
        first_test: The index of the first test table, or the number of tables if there is none.
        layout: What is known about this family of files.
        is_new_data: Whether the input is for a saved model.
        column_types: The types and conversions of the stored columns.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        reading: Reading,
        layout: Layout,
        first_test: int | None = None,
        skipped: Sequence[str] = (),
        listings: Sequence[ListObjects] = (),
    ) -> None:
        """Join `tables` as `reading` says.

        `skipped` holds notes on files that were found and are not read, and `listings` are those that found
        the files in object stores.
        """
        self.tables = tables
        self.first_test = len(tables) if first_test is None else first_test
        self.layout = layout
        self.is_new_data = reading.options.is_fitted
        self._skipped = skipped
        self._listings = listings
        self._files = FileColumns(tables, layout, reading.exact_names)
        self._derived = DerivedColumns(reading, self._files, self.label)
        self._expected = self._expectations(reading)
        self.column_types = InputTypes(self._files.named_tables, self._expected, reading.options)

    def read_as(self, reading: Reading, layout: Layout) -> "Input":
        """The same tables under another `reading` and `layout`. The reading's options must be the same."""
        return Input(self.tables, reading, layout, self.first_test, self._skipped, self._listings)

    def _expectations(self, reading: Reading) -> dict[str, Expectation]:
        expected = {self.find(name) or name: expectation for name, expectation in reading.expected}
        for name, role in self.layout.roles.items():
            expected[name] = expected.get(name, Expectation())._replace(role=role)
        return expected

    # The input as a whole

    @property
    def label(self) -> str:
        """The input's name, short enough for a message."""
        first = self.tables[0].file.path
        if is_frame(first):
            return "a data frame"
        if len(self.tables) == 1:
            return first
        return f"{first} and {counted(len(self.tables) - 1, 'more file')}"

    @property
    def about(self) -> dict[str, Any]:
        """The input's entry in a result."""
        return {"name": self.label, "synthetic": any(table.synthetic for table in self.tables)}

    @property
    def paths(self) -> list[str]:
        """The files that are read."""
        return [table.file.path for table in self.tables if not table.synthetic]

    @property
    def notes(self) -> list[str]:
        """How the input has been read, where the user may not expect it."""
        table_notes = [note for table in self.tables for note in table.notes]
        if len(table_notes) > _MAX_TABLE_NOTES:
            more = f"There are {len(table_notes) - _MAX_TABLE_NOTES:,} more notes like these on other files."
            table_notes = [*table_notes[:_MAX_TABLE_NOTES], more]
        return [
            *self._skipped,
            *table_notes,
            *self._files.notes,
            *self._derived.notes,
            *self.column_types.notes,
        ]

    @cached_property
    def plan(self) -> Plan:
        """How the rows are divided into partitions. Assign a run's plan to read its input as the run did."""
        return plan_partitions(self.tables, self.first_test)

    @property
    def training_partitions(self) -> int:
        """How many partitions come before the test input's."""
        return count_training_partitions(self.plan, self.first_test)

    def check_unchanged(self) -> None:
        """Raise `UserError` if a file has changed since the input was opened."""
        listed = listed_now(self._listings)
        in_doubt = {table.file.path: table for table in self.tables if table.file not in listed}
        for_each_file("check", lambda path: in_doubt[path].check_unchanged(), list(in_doubt))

    # Its columns

    @property
    def layout_name(self) -> str:
        """The layout's name in `data.layout`."""
        return self.layout.name

    @property
    def code_columns(self) -> Sequence[str]:
        """Columns that the layout knows to be categories."""
        return self.layout.code_columns

    @property
    def units(self) -> Mapping[str, str]:
        """Columns whose unit the layout knows, each with that unit."""
        return self.layout.units

    @cached_property
    def names(self) -> list[str]:
        """The files' columns, as the first file that has each spells it, and then the derived ones."""
        return list(dict.fromkeys([*self._files.listed, *self._derived.names]))

    def find(self, name: str) -> str | None:
        """The input's own spelling of the column `name`, or None if it has no such column."""
        return self._derived.find(name)

    def with_sources(self, names: Sequence[str]) -> list[str]:
        """The columns `names`, followed by all that `data.derive` computes them from."""
        return self._derived.with_sources(names)

    def leaking_columns(self, targets: Sequence[str]) -> dict[str, str]:
        """The columns that would leak one of `targets` to a model, each with the reason."""
        return leaking_columns(targets, self.layout, self._files, self._derived)

    def require(self, names: Sequence[str], in_every_file: bool = True) -> list[str]:
        """Check that the input has some columns.

        Args:
            names: The columns. For a derived one, its sources are checked.
            in_every_file: Whether to refuse a file that has none of them.

        Returns:
            A note for each column that only some files have.

        Raises:
            UserError: If no file has one of the columns.
        """
        for name in names:
            if self.find(name) is None:
                self._derived.check_sources(name)
                raise UserError(f"There is no column {name!r} in {self.label}. {self._suggest(name)}")
        file_columns = self._derived.file_columns(names)
        by_header = self._files.select(file_columns)
        headers = self._files.header_indices
        selected = [(table, by_header[header]) for table, header in zip(self.tables, headers, strict=True)]
        for table, definitions in selected:
            if in_every_file and file_columns and not definitions:
                raise UserError(
                    f"{table.file.path} has none of the columns that the job reads, such as "
                    f"{file_columns[0]!r}. Leave it out of the input."
                )
        notes = []
        for name in file_columns:
            lacking = [table for table, definitions in selected if name not in definitions]
            if lacking and name not in self.layout.optional_columns:
                notes.append(self._lacking_note(name, lacking))
        return notes

    def require_columns_of(self, expression: Expression) -> None:
        """Raise `UserError`, naming `expression`, if it uses a column that the input does not have."""
        for name in expression.columns:
            if self.find(name) is None:
                raise expression.error(self.label, f"there is no column {name!r}. {self._suggest(name)}")

    def _suggest(self, name: str) -> str:
        return suggest(name, [*self._files.all, *self._derived.names])

    def _lacking_note(self, name: str, lacking: Sequence[Table]) -> str:
        files = some_of([Path(table.file.path).name for table in lacking])
        return (
            f"{name} counts as missing in {len(lacking):,} of {len(self.tables):,} files that do not "
            f"have it: {files}."
        )

    # Settling the types that are guessed from the first rows

    def with_settled_types(self, work: Callable[[], Result], engine: Engine, listener: Listener) -> Result:
        """Return the result of `work`, which reads the input.

        If a guessed type proves wrong, `engine` surveys all rows, `listener` hears of it, and `work` is
        called again. Before the work, `engine` also cuts long CSV files into spans.
        """
        has_plan = "plan" in vars(self)
        if not has_plan:
            cut_tables(self.tables, engine, listener)
        while True:
            try:
                return work()
            except NeedsSurvey:
                self._survey(engine, listener)

    def settled_partitions(self, names: Sequence[str], engine: Engine) -> list[Partition]:
        """Partitions with the columns `names`, for work that is done later and so cannot be done again.

        If any of their types is a guess, `engine` first surveys all rows.
        """

        def without_guesses() -> list[Partition]:
            partitions = self.partitions(names)
            if self._has_guesses(names):
                raise NeedsSurvey
            return partitions

        return self.with_settled_types(without_guesses, engine, ignore)

    def _has_guesses(self, names: Sequence[str]) -> bool:
        stored_names = self._files.needs(self._derived.file_columns(names))
        return any(
            converter.is_guess
            for name in stored_names
            for converter in self.column_types.converters(name, "model").values()
        )

    def _survey(self, engine: Engine, listener: Listener) -> None:
        """Settle from all rows the types of the columns that have been asked for."""
        from flagfall.inputs.survey import survey  # it loads pyarrow.compute

        resolver = self.column_types.resolver
        names = resolver.unsurveyed
        assert names, "only a guess can need a survey"
        unconverted = [
            Selection(plain_definitions(name for name in names if name in table))
            for table in self._files.named_tables
        ]
        partitions = self._partitions(unconverted, [Selection()] * len(self.tables))
        resolver.add_survey(names, survey(partitions, resolver.options, engine, listener))
        self.column_types.forget()

    # Reading. All that follows may raise NeedsSurvey, and so belongs in work that is done `with_settled_types`.

    def resolve(self, names: Sequence[str], purpose: Purpose = "model") -> None:
        """Find the types of the columns `names` for a `purpose` together, reading the first rows only once."""
        if purpose == "model":
            self.column_types.resolve(self._files.needs(self._derived.file_columns(names)), purpose)
            return
        derived, others = self._split_derived(names)
        self.column_types.resolve(self._files.needs(others), purpose)
        self.resolve(derived, "model")  # a derived column has the same values wherever it goes

    def holds(self, name: str) -> Holding:
        """What the column `name` holds, when it is read for a model."""
        if self._derived.is_derived(name):
            return self._derivation(name).type
        computed_type = self._computed_type(name)
        if computed_type is not None:
            return holding(computed_type)
        return self.column_types.column_type(self.find(name) or name).holds

    def output_types(self, names: Sequence[str], purpose: Purpose) -> dict[str, pa.DataType]:
        """For each of the columns `names`, a type that suits every file when it is written for `purpose`."""
        self.resolve(names, purpose)
        return {name: self._output_type(name, purpose) for name in names}

    def partitions(
        self,
        names: Sequence[str],
        copied: Sequence[str] = (),
        purpose: Purpose = "copy",
        shows_unreadable: bool = False,
    ) -> list[Partition]:
        """Describe the tasks of one pass over the input.

        Args:
            names: The columns that their batches have in `Batch.columns`.
            copied: The columns that they have in `Batch.copies`, for the output.
            purpose: What the copies are for, which decides how far they are converted.
            shows_unreadable: Whether to hand on values that cannot be converted, and not stop at them.

        Returns:
            One partition for each entry of `plan`.
        """
        derived_copies, file_copies = self._split_derived(copied)
        model_columns = [*names, *derived_copies]
        return self._partitions(
            self._selections(self._derived.file_columns(model_columns), "model"),
            self._selections(file_copies, purpose),
            self._derivations(model_columns),
            derived_copies,
            shows_unreadable,
        )

    def _split_derived(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        derived = [name for name in names if self._derived.is_derived(name)]
        return derived, [name for name in names if name not in derived]

    def _selections(self, file_columns: Sequence[str], purpose: Purpose) -> list[Selection]:
        """One for each table. Tables that are read alike share one, which a task then carries only once."""
        self.resolve(file_columns, purpose)
        by_header = [Selection(_loaded(definitions)) for definitions in self._files.select(file_columns)]
        needs = dict.fromkeys(need for selection in by_header for need in selection.needs)
        converters = {need: self.column_types.converters(need, purpose) for need in needs}
        converters = {need: by_table for need, by_table in converters.items() if by_table}
        shared: dict[tuple[int, ...], Selection] = {}
        selections = []
        for index, header in enumerate(self._files.header_indices):
            key = (header, *(id(by_table.get(index)) for by_table in converters.values()))
            if key not in shared:
                needed = [need for need in by_header[header].needs if index in converters.get(need, ())]
                own_converters = {need: converters[need][index] for need in needed}
                shared[key] = Selection(by_header[header].definitions, own_converters)
            selections.append(shared[key])
        return selections

    def _partitions(
        self,
        columns: list[Selection],
        copies: list[Selection],
        derivations: Sequence[Derivation] = (),
        derived_copies: Sequence[str] = (),
        shows_unreadable: bool = False,
    ) -> list[Partition]:
        def fragment(index: int, span: Span) -> Fragment:
            table = self._files.named_tables[index].for_span(span)
            return Fragment(
                index,
                table,
                span,
                columns[index],
                copies[index],
                derivations,
                derived_copies,
                shows_unreadable,
            )

        return [
            Partition(index, [fragment(table_index, Span(*span)) for table_index, *span in fragments])
            for index, fragments in enumerate(self.plan)
        ]

    def _derivations(self, names: Sequence[str]) -> list[Derivation]:
        derived, _ = self._split_derived(names)
        self.resolve(derived)
        try:
            return self._derived.derivations(derived, self._source_type)
        except UserError:
            if self._has_guesses(derived):  # later rows may show that the types do fit
                raise NeedsSurvey from None
            raise

    def _derivation(self, name: str) -> Derivation:
        return self._derivations([name])[-1]  # it comes after its sources

    def _source_type(self, name: str) -> Holding:
        """The type that an expression sees. For new data it is training's, however the files store the column."""
        saved = self._expected.get(self.find(name) or name, Expectation()).saved
        if saved and saved.holds != "nothing" and self._computed_type(name) is None:
            return saved.holds
        return self.holds(name)

    def _output_type(self, name: str, purpose: Purpose) -> pa.DataType:
        if self._derived.is_derived(name):
            return self._derivation(name).output_type
        computed_type = self._computed_type(name)
        if computed_type is not None:
            return computed_type
        return self.column_types.output_type(self.find(name) or name, purpose)

    def _computed_type(self, name: str) -> pa.DataType | None:
        """The type of a column that the layout computes, or None for one that is taken as it is stored."""
        for definitions in self._files.select([name]):
            if definitions and definitions[name].type is not None:
                return definitions[name].type
        return None


def _loaded(definitions: dict[str, ColumnDefinition]) -> dict[str, ColumnDefinition]:
    return {
        name: definition.load() if definition.load else definition for name, definition in definitions.items()
    }
