"""Tables of text, which the terminal, the report and a notebook all show.

`flagfall --help` imports this module, so it imports nothing slow.
"""

from collections.abc import Mapping
from typing import NamedTuple

# A table of clusters or components is cut to this size. `result.json` has the rest.
MAX_ROWS = 24
MAX_COLUMNS = 7


class TextTable(NamedTuple):
    """A table whose cells are already written as text. Whatever shows it must escape that text."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these come first and are aligned left. The rest hold numbers.
    footnote: str = ""


def dropped_table(rows_read: int, dropped: Mapping[str, int], title: str = "Rows dropped") -> TextTable:
    """A table with this `title` of the rows `dropped` for each reason, also as shares of `rows_read`."""
    rows = [[reason, f"{count:,}", f"{count / rows_read:.2%}"] for reason, count in dropped.items()]
    return TextTable(title, ["First rule failed", "Rows", "Share"], rows)
