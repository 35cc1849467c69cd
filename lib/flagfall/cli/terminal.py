"""Results on standard output. `flagfall --help` imports this module, so it imports nothing slow."""

import json
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flagfall.report.tables import TextTable, dropped_table
from flagfall.tasks.baseline import split_notes

if TYPE_CHECKING:
    from flagfall.pipeline.applying.table_output import Written  # it loads NumPy and Arrow

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
WIDTH_WHEN_PIPED = 1000  # so that no row is folded


def printable(text: str) -> str:
    """`text` with spaces for its control characters, because a user's file must not steer the terminal."""
    return CONTROL_CHARACTER.sub(" ", text)


def show_table(table: TextTable, whole_columns: int = 0) -> None:
    """Print `table` between its title and its footnote. Its first `whole_columns` are never folded."""
    import rich.box
    import rich.console
    import rich.table

    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(table.headers):
        is_text = index < table.text_columns
        is_whole = index < whole_columns
        drawn.add_column(
            printable(header), justify="left" if is_text else "right", overflow="fold", no_wrap=is_whole
        )
    for row in table.rows:
        drawn.add_row(*map(printable, row))

    width = None if sys.stdout.isatty() else WIDTH_WHEN_PIPED
    console = rich.console.Console(markup=False, highlight=False, emoji=False, width=width)
    if table.title:
        console.print(printable(table.title), style="bold")
    console.print(drawn)
    if table.footnote:
        console.print(printable(table.footnote), style="dim")


def show_tables(tables: list[TextTable], notes: list[str], heading: Sequence[str] = ()) -> None:
    """Print any warning among `notes`, the lines of `heading`, the `tables`, and then the other notes."""
    warnings, other_notes = split_notes(notes)
    for warning in warnings:
        print(f"Warning: {printable(warning)}", end="\n\n")
    if heading:
        print("\n".join(map(printable, heading)), end="\n\n")
    for table in tables:
        show_table(table)
        print()
    for note in other_notes:
        print(f"Note: {printable(note)}")


def show_written(written: "Written", title: str) -> None:
    """Say what was `written`. Any rows that were dropped or got no prediction are counted under `title`."""
    if any(written.counts.values()):
        show_tables([dropped_table(written.read, written.counts, title)], [])
    show_tables([], written.notes)
    print(f"Wrote {written.rows:,} rows to {written.path}")


def show_json(content: object) -> None:
    """Print `content` as indented JSON."""
    import msgspec  # `--help` does without it

    # msgspec writes NaN as null, and json escapes what the terminal's encoding may lack.
    print(json.dumps(json.loads(msgspec.json.encode(content)), indent=1))
