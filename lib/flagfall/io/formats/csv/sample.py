"""The first rows of a CSV file, split on a trial separator, from which its dialect is judged."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from flagfall.io.formats.chunks import MAX_LINE_BYTES

SAMPLE_ROWS = 200
SAMPLE_LINES = 20 * SAMPLE_ROWS  # a row may have line breaks in its text
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


class SampleRow(NamedTuple):
    """A row that holds something."""

    cells: list[str]  # without quotes and surrounding spaces
    end_line: int  # the number of its last line, from 1

    @property
    def length(self) -> int:
        """The number of cells up to the last that holds something."""
        length = len(self.cells)
        while length and not self.cells[length - 1]:
            length -= 1
        return length

    @property
    def filled(self) -> int:
        """The number of cells that hold something."""
        return len(self.cells) - self.cells.count("")

    @property
    def numbers(self) -> list[str]:
        """The cells that look like numbers, with either decimal mark."""
        return [cell for cell in self.cells if NUMBER.fullmatch(cell)]


def sample_rows(lines: list[str], separator: str) -> list[SampleRow]:
    """Split `lines` on `separator`, and return the first `SAMPLE_ROWS` rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = (SampleRow([cell.strip() for cell in cells], reader.line_num) for cells in reader)
    return list(islice((row for row in rows if row.length), SAMPLE_ROWS))


def commonest_width(rows: list[SampleRow]) -> int:
    """The commonest number of cells in `rows`, of which there must be one or more."""
    widths = Counter(len(row.cells) for row in rows)
    return widths.most_common(1)[0][0]
