"""Results on standard output."""

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flagfall.report.result_tables import headline, result_tables
from flagfall.report.tables import TextTable, ignored_columns, split_notes

if TYPE_CHECKING:
    from flagfall.api.finished_run import Run
    from flagfall.report.description import Example

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
WIDTH_WHEN_PIPED = 1000
SHADES, IMAGE_SIZE, IMAGES_SHOWN = " .:-=+*#%@", (12, 24), 3


def printable(text: str) -> str:
    """Text from a user's file must not steer the terminal."""
    return CONTROL.sub(" ", text)


def show_table(table: TextTable) -> None:
    import rich.box
    import rich.console
    import rich.table

    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, header in enumerate(table.headers):
        drawn.add_column(
            printable(header), justify="left" if place < table.text_columns else "right", overflow="fold"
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
    """Any warning, the lines of the heading, the tables, and then the other notes."""
    warnings, notes = split_notes(notes)
    for warning in warnings:
        print(f"Warning: {printable(warning)}", end="\n\n")
    if heading:
        print("\n".join(map(printable, heading)), end="\n\n")
    for table in tables:
        show_table(table)
        print()
    for note in notes:
        print(f"Note: {printable(note)}")


def show_json(content: object) -> None:
    import json

    import msgspec

    # msgspec writes NaN as null, and json escapes what the terminal's encoding may lack.
    print(json.dumps(json.loads(msgspec.json.encode(content)), indent=1))


def show_images(examples: "list[Example]") -> None:
    """As characters, darkest first, so that they also show in a log."""
    import numpy as np

    from flagfall.report.colours import displayable

    drawn = []
    for pixels, label in examples[:IMAGES_SHOWN]:
        grey = displayable(pixels).reshape(*displayable(pixels).shape[:2], -1).mean(2)
        lines, columns = (
            np.linspace(0, side - 1, count).astype(int)
            for side, count in zip(grey.shape, IMAGE_SIZE, strict=True)
        )
        shades = (grey[np.ix_(lines, columns)] * len(SHADES) / 256).astype(int)
        drawn.append(
            ["".join(SHADES[shade] for shade in line) for line in shades]
            + [printable(label)[: IMAGE_SIZE[1]].center(IMAGE_SIZE[1])]
        )
    for line in zip(*drawn, strict=True):
        print("  ".join(line).rstrip())


def show_run(run: "Run") -> None:
    heading = [headline(run.result), *ignored_columns(run.result["features"])]
    show_tables(result_tables(run.result), run.result["notes"], heading)
    print(f"Report: {run.report}" if run.report else f"Run: {run.path}")
