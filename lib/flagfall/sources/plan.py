"""Share the input out into portions, from the input alone, so that no result depends on the cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, first_line, suggest
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.layout import Recipe, folded, partition_columns, plain_layout
from flagfall.sources.table import FRAME_FOLDER, Span, Table
from flagfall.sources.tlc import ZONE_COLUMNS, is_tlc, tlc_layout

Plan = list[list[tuple[int, int, int, int]]]  # for each portion: its pieces, as a table's number and a span
SECONDS_PER_ROW = 5e-8
Result = TypeVar("Result")


class Piece(NamedTuple):
    table: Table
    recipes: dict[str, Recipe]
    span: Span

    def batches(self) -> Iterator[Batch]:
        needs = list(dict.fromkeys(need for recipe in self.recipes.values() for need in recipe.needs))
        for raw in self.table.read(self.span, needs):
            yield Batch(
                self.table.file.path, raw.num_rows, {name: self._cook(name, raw) for name in self.recipes}
            )

    def _cook(self, name: str, raw: pa.RecordBatch) -> pa.Array:
        try:
            return self.recipes[name].cook(raw)
        except pa.ArrowException as error:
            raise UserError(
                f"Column {name!r} of {self.table.file.path} does not hold what TLC files do: {first_line(error)}. "
                "Correct the file, or --set data.layout=plain."
            ) from error


@dataclass(frozen=True)
class Portion:
    """What one task reads: part of a large file, or several small ones."""

    index: int
    pieces: list[Piece]

    @property
    def rows(self) -> int:
        return sum(piece.span.rows for piece in self.pieces)

    def batches(self) -> Iterator[Batch]:
        for piece in self.pieces:
            yield from piece.batches()


class Input:
    """Tables read as one. Columns are matched by name, file by file."""

    def __init__(self, tables: Sequence[Table], layout: str | None, first_test: int | None = None) -> None:
        self.tables, self.first_test = tables, len(tables) if first_test is None else first_test
        self.is_tlc = layout == "tlc" or (not layout and all(is_tlc(table.columns) for table in tables))
        lay_out = tlc_layout if self.is_tlc else plain_layout
        self._recipes = [lay_out(table.columns) for table in tables]
        for table, recipes in zip(tables, self._recipes, strict=True):
            recipes |= {
                name: each for name, each in partition_columns(table.file.path).items() if name not in recipes
            }

    @property
    def about(self) -> dict[str, Any]:
        return {"name": self.label, "synthetic": any(table.synthetic for table in self.tables)}

    @property
    def training_portions(self) -> int:
        """How many portions come before the test input's."""
        return sum(pieces[0][0] < self.first_test for pieces in self.plan)

    @property
    def notes(self) -> list[str]:
        notes = [table.note for table in self.tables if table.note]
        return notes[:3] + [f"The same goes for {len(notes) - 3:,} more files."] * (len(notes) > 3)

    @cached_property
    def plan(self) -> Plan:
        """Small spans and files are packed together, up to a portion's worth of rows."""
        plan: Plan = []
        room = 0.0
        for number, table in enumerate(self.tables):
            room = -1 if number == self.first_test else room
            for start, stop, rows in table.spans():
                if rows / table.portion_rows > room or not plan:
                    plan.append([])
                    room = 1
                room -= rows / table.portion_rows
                if plan[-1] and plan[-1][-1][0] == number:
                    _, start, _, earlier = plan[-1].pop()
                    rows += earlier
                plan[-1].append((number, start, stop, rows))
        return plan

    @property
    def label(self) -> str:
        """The input, short enough for a message."""
        first, others = self.tables[0].file.path, len(self.tables) - 1
        if Path(first).parent.name.startswith(".") and Path(first).parent.name.endswith(FRAME_FOLDER):
            return "a data frame"
        return first + (f" and {others:,} more file{'s' * (others > 1)}" if others else "")

    @cached_property
    def names(self) -> list[str]:
        """Every column, as the first file that has it spells it."""
        names: dict[str, None] = {}
        for spellings in dict.fromkeys(
            tuple(name for name, each in recipes.items() if not each.on_request) for recipes in self._recipes
        ):
            known = {folded(name) for name in names}
            names.update(dict.fromkeys(name for name in spellings if folded(name) not in known))
        return list(names)

    def check_unchanged(self) -> None:
        """Refuse an input that is no longer what was surveyed."""
        for table in self.tables:
            table.check_unchanged()

    def types(self, name: str) -> list[pa.DataType]:
        """The column's type in each file that has it."""
        return [recipes[name].type for recipes in self._select([name]) if recipes]

    def common_type(self, name: str) -> pa.DataType:
        types = {arrays.value_type(type_) for type_ in self.types(name)} - {pa.null()}
        if len(types) == 1 and not any(map(arrays.is_text, types)):
            return types.pop()
        for fits, wide in (
            (pa.types.is_integer, pa.int64()),
            (arrays.is_number, pa.float64()),
            (arrays.is_time, pa.timestamp("us")),
        ):
            if types and all(map(fits, types)):
                return wide
        return pa.string()

    def require(self, names: Sequence[str], in_every_file: bool = True) -> list[str]:
        """Refuse a column that no file has. Returns a note for each that only some files have."""
        selected, notes = self._select(names), []
        for name in names:
            lacking = [table for table, found in zip(self.tables, selected, strict=True) if name not in found]
            if len(lacking) == len(self.tables):
                raise UserError(
                    f"There is no column {name!r} in {self.label}. {suggest(name, [*self.names, *self._recipes[0]])}"
                )
            if lacking and not (self.is_tlc and name in ZONE_COLUMNS):
                notes.append(
                    f"{name} counts as missing in {len(lacking):,} of {len(self.tables):,} files that do not "
                    f"have it, such as {Path(lacking[0].file.path).name}."
                )
        for table, found in zip(self.tables, selected, strict=True):
            if in_every_file and names and not found:
                raise UserError(
                    f"{table.file.path} has none of the columns that the job reads, such as {names[0]!r}. "
                    "Leave it out of the input."
                )
        return notes

    def portions(self, names: Sequence[str]) -> list[Portion]:
        selected = [
            {name: recipe.prepare() if recipe.prepare else recipe for name, recipe in recipes.items()}
            for recipes in self._select(names)
        ]
        return [
            Portion(
                index,
                [Piece(self.tables[n].only(Span(*span)), selected[n], Span(*span)) for n, *span in pieces],
            )
            for index, pieces in enumerate(self.plan)
        ]

    def _select(self, names: Iterable[str]) -> list[dict[str, Recipe]]:
        selected = []
        for recipes in self._recipes:
            found = {name: recipes.get(name) for name in names}
            if not all(found.values()):
                loosely = {folded(name): recipe for name, recipe in recipes.items()}
                found = {name: recipe or loosely.get(folded(name)) for name, recipe in found.items()}
            selected.append({name: recipe for name, recipe in found.items() if recipe})
        return selected


def read_portions(
    stage: str,
    function: Callable[[Portion], Result],
    portions: list[Portion],
    engine: Engine,
    listener: Listener,
) -> Iterator[Result]:
    """One pass over the input files."""
    rows = sum(portion.rows for portion in portions)
    listener(PassStarted(stage, rows))
    results = engine.map(stage, function, portions, rows * SECONDS_PER_ROW)
    for result, portion in zip(results, portions, strict=True):
        listener(Advanced(portion.rows))
        yield result
