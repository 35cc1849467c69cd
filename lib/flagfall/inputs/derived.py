"""The columns of `data.derive`, which are computed from the files' columns and from each other."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import pyarrow as pa

from flagfall.errors import UserError, some_of, suggest
from flagfall.expressions.expression import Expression
from flagfall.expressions.values import ValueType
from flagfall.inputs.columns import FileColumns
from flagfall.inputs.config import Reading
from flagfall.io.batch import Batch
from flagfall.io.names import ColumnNames

_OUTPUT_TYPES = {"numbers": pa.float64(), "booleans": pa.bool_(), "times": pa.timestamp("us")}


@dataclass(frozen=True)
class Derivation:
    """A derived column whose types have been checked, ready for a worker.

    Attributes:
        name: Its name in a batch.
        expression: What it is computed by.
        source_types: The type of each column of the expression. It is the same for every file.
        type: The type of its values.
    """

    name: str
    expression: Expression
    source_types: dict[str, ValueType]
    type: ValueType

    @property
    def output_type(self) -> pa.DataType:
        """The Arrow type that it is written as."""
        return _OUTPUT_TYPES.get(self.type, pa.string())

    def add_to(self, batch: Batch) -> None:
        """Compute the column and add it to `batch`, which must already have the derived columns that it uses."""
        batch.columns[self.name] = self.expression.evaluate(batch, self.source_types)


class DerivedColumns:
    """The derived columns of one input. One that is named exactly like a column of the files replaces it.

    In training, every definition must find its sources. New data for a saved model may lack some: a target's,
    for one. Such a derived column is then read from the files if they have it, and is otherwise absent.
    """

    def __init__(self, reading: Reading, files: FileColumns, label: str) -> None:
        """Parse the definitions in `reading`, and look up their sources in the `files` of the input `label`."""
        self._files = files
        self._label = label
        self._expressions = {name: _parse(name, text) for name, text in reading.derive.items()}
        self._names = ColumnNames([list(self._expressions)], reading.exact_names)
        self._computed: list[str] = []  # each comes after those that it uses
        self._absent: dict[str, str] = {}  # each with a source that the input lacks
        self._read_instead: list[str] = []
        for name in self._dependency_order():
            self._admit(name, reading.options.is_fitted)

    @property
    def names(self) -> list[str]:
        """The columns that are computed, in the job's order."""
        return [name for name in self._expressions if name in self._computed]

    @property
    def notes(self) -> list[str]:
        """Which columns of the files are replaced by a definition, and which are read in place of one."""
        notes = []
        replaced = [name for name in self.names if name in self._files.listed]
        if replaced:
            notes.append(f"data.derive replaces the input's own {some_of(replaced)}.")
        if self._read_instead:
            notes.append(
                f"The input lacks the sources of {some_of(self._read_instead)}, so its own values are used."
            )
        return notes

    def find(self, spelling: str) -> str | None:
        """The name of the column, derived or not, that `spelling` means. None if the input does not have it."""
        name = self._definition_of(spelling)
        if name in self._absent:
            return None
        return name if name in self._computed else self._files.find(spelling)

    def is_derived(self, spelling: str) -> bool:
        """Whether the column `spelling` is computed by a definition."""
        return self._definition_of(spelling) in self._computed

    def with_sources(self, spellings: Iterable[str]) -> list[str]:
        """The columns `spellings`, followed by all that they are derived from, directly or not."""
        columns = list(dict.fromkeys(spellings))
        for spelling in columns:  # the list grows as it is walked
            if self.is_derived(spelling):
                columns += [source for source in self._expression(spelling).columns if source not in columns]
        return columns

    def file_columns(self, spellings: Iterable[str]) -> list[str]:
        """The columns that must be read from the files in order to have the columns `spellings`."""
        return [spelling for spelling in self.with_sources(spellings) if not self.is_derived(spelling)]

    def derivations(
        self, spellings: Iterable[str], type_in_files: Callable[[str], ValueType]
    ) -> list[Derivation]:
        """Check the types of the derived columns that some columns need.

        Args:
            spellings: The columns, derived or not.
            type_in_files: Gives the type of a column that is not derived.

        Returns:
            The derivations, in the order in which to compute them.
        """
        needed = [spelling for spelling in self.with_sources(spellings) if self.is_derived(spelling)]
        needed.sort(key=lambda spelling: self._computed.index(self.find(spelling) or spelling))
        derivations: dict[str, Derivation] = {}
        for spelling in needed:
            expression = self._expression(spelling)
            source_types = {
                source: derivations[source].type if source in derivations else type_in_files(source)
                for source in expression.columns
            }
            result_type = expression.result_type(source_types, self._label)
            derivations[spelling] = Derivation(spelling, expression, source_types, result_type)
        return list(derivations.values())

    def check_sources(self, spelling: str) -> None:
        """Raise `UserError` if `spelling` is a derived column whose sources the input lacks."""
        name = self._definition_of(spelling)
        if name is None or name not in self._absent:
            return
        source = self._absent[name]
        while (absent := self._definition_of(source)) in self._absent:
            name = absent
            source = self._absent[name]
        advice = suggest(source, [*self._files.all, *self.names])
        raise self._expressions[name].error(self._label, f"there is no column {source!r}. {advice}")

    def _definition_of(self, spelling: str) -> str | None:
        """The key of `data.derive` that a name means. Only an exact spelling takes precedence over the files."""
        if spelling in self._expressions:
            return spelling
        in_files = self._files.find(spelling)
        if in_files is None:
            return self._names.find(spelling)
        return in_files if in_files in self._expressions else None

    def _expression(self, spelling: str) -> Expression:
        return self._expressions[self._definition_of(spelling) or spelling]

    def _dependency_order(self) -> list[str]:
        dependencies = {
            name: list(filter(None, map(self._definition_of, expression.columns)))
            for name, expression in self._expressions.items()
        }
        try:
            return list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            raise self._circular(error.args[1][::-1]) from None

    def _circular(self, cycle: Sequence[str]) -> UserError:
        return self._expressions[cycle[0]].error(
            self._label,
            f"it is circular, because {cycle[0]} uses {', which uses '.join(cycle[1:])}. "
            "Give a derived column a name that its sources do not have.",
        )

    def _admit(self, name: str, is_new_data: bool) -> None:
        """Decide whether the column is computed, read from the files or absent."""
        lacking = [source for source in self._expressions[name].columns if self.find(source) is None]
        if not lacking:
            self._computed.append(name)
        elif is_new_data and self._files.find(name) in self._files.listed:
            self._read_instead.append(name)
        else:
            self._absent[name] = lacking[0]
            if not is_new_data:
                self.check_sources(name)


def _parse(name: str, text: str) -> Expression:
    if not name.strip():
        raise UserError(f"The derived column {text[:100]!r} has no name in data.derive. Give it one.")
    return Expression.parse(text, f"data.derive.{name} =")
