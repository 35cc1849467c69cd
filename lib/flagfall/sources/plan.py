"""Share the input out into portions, from the input alone, so that no result depends on the cluster."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, suggest
from flagfall.events import Advanced, Listener, PassStarted
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.layout import Recipe, folded, plain_layout
from flagfall.sources.table import Span, Table
from flagfall.sources.tlc import tlc_layout

PORTION_ROWS = 1 << 20
SECONDS_PER_ROW = 5e-8
Result = TypeVar("Result")


class Piece(NamedTuple):
    table: Table
    recipes: dict[str, Recipe]
    span: Span

    def batches(self) -> Iterator[Batch]:
        needs = list(dict.fromkeys(need for recipe in self.recipes.values() for need in recipe.needs))
        for raw in self.table.read(self.span, needs):
            columns = {name: recipe.cook(raw) for name, recipe in self.recipes.items()}
            yield Batch(self.table.file.path, raw.num_rows, columns)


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

    def __init__(self, tables: Sequence[Table], layout: str | None) -> None:
        self.tables = tables
        lay_out = tlc_layout if layout == "tlc" else plain_layout
        self._recipes = [lay_out(table.columns) for table in tables]

    @property
    def label(self) -> str:
        """The input, short enough for a message."""
        first, others = self.tables[0].file.path, len(self.tables) - 1
        return first + (f" and {others:,} more file{'s' * (others > 1)}" if others else "")

    @property
    def names(self) -> list[str]:
        """Every column, as the first file that has it spells it."""
        names: dict[str, None] = {}
        for spellings in dict.fromkeys(tuple(recipes) for recipes in self._recipes):
            known = {folded(name) for name in names}
            names.update(dict.fromkeys(name for name in spellings if folded(name) not in known))
        return list(names)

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
                raise UserError(f"There is no column {name!r} in {self.label}. {suggest(name, self.names)}")
            if lacking:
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
        groups: list[list[Piece]] = []
        room = 0
        for table, recipes in zip(self.tables, self._select(names), strict=True):
            for span in table.spans():
                if span.rows > room or not groups:
                    groups.append([])
                    room = PORTION_ROWS
                room -= span.rows
                pieces = groups[-1]
                if pieces and pieces[-1].table is table:
                    earlier = pieces.pop().span
                    span = Span(earlier.start, span.stop, earlier.rows + span.rows)
                pieces.append(Piece(table, recipes, span))
        return [Portion(index, pieces) for index, pieces in enumerate(groups)]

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
