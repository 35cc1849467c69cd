"""Find a text table's separator and header line."""

import csv
import re
from collections import Counter
from itertools import islice, pairwise
from statistics import median_low
from typing import Any, NamedTuple

from flagfall.errors import UserError

SEPARATORS = ",;\t|"
ROWS_LOOKED_AT = 200
LONGEST_LINE = 16 << 20
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


class Header(NamedTuple):
    separator: str
    names: list[str]
    width: int  # fields in a row: old TLC files end each with more separators than the header has
    end: int  # the offset of the first byte after it
    titles: int  # lines above it that hold something


class Row(NamedTuple):
    cells: list[str]
    end_line: int

    @property
    def length(self) -> int:
        """Up to the last cell that holds something."""
        return next((place for place in range(len(self.cells), 0, -1) if self.cells[place - 1]), 0)

    @property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if NUMBER.fullmatch(cell)]


def find_header(path: str, head: bytes) -> Header:
    """`head` is the file's first whole lines."""
    lines = head.splitlines(keepends=True)[: 20 * ROWS_LOOKED_AT]
    texts = [decode(path, line) for line in lines]
    splits = {separator: _rows(texts, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda each: _regularity(splits[each]))
    rows = splits[separator]
    if not rows:
        raise UserError(f"{path} is empty. Leave it out of the input.")
    place = _header_place(rows)
    header, body = rows[place], rows[place + 1 :]
    labels = header.numbers
    are_years = (
        all(map(str.isdigit, labels))
        and all(int(a) < int(b) for a, b in pairwise(labels))
        and len(labels) > 1
    )
    if 2 * len(labels) >= header.length and not are_years:
        raise UserError(
            f"{path} has no header: line {header.end_line} holds numbers. Add a line of column names."
        )
    width = Counter(len(row.cells) for row in body or [header]).most_common(1)[0][0]
    names = _distinct(header.cells[: header.length])
    return Header(separator, names, max(width, len(names)), sum(map(len, lines[: header.end_line])), place)


def decode(path: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        around = content[max(error.start - 20, 0) : error.end + 20]
        raise UserError(
            f"{path} is not UTF-8 text, near {around!r}. Save it as CSV UTF-8, or as Parquet."
        ) from None


def reader(lines: list[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(lines: list[str], separator: str) -> list[Row]:
    parsed = reader(lines, separator)
    rows = (Row([cell.strip() for cell in cells], parsed.line_num) for cells in parsed)
    return list(islice((row for row in rows if row.length), ROWS_LOOKED_AT))


def _regularity(rows: list[Row]) -> tuple[bool, float, int]:
    """The right separator cuts most rows into the same number of cells, and leaves no other between them."""
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
    share = count / len(rows) if rows and width > 1 else 0
    is_headed = bool(rows) and not rows[_header_place(rows)].numbers
    return share >= 0.5 and is_headed, round(share, 1) if share >= 0.5 else 0, width if share >= 0.5 else 0


def _header_place(rows: list[Row]) -> int:
    """The first row that is as long as the others and mostly filled. Titles are shorter."""
    usual = median_low(row.length for row in rows[len(rows) // 2 :])
    full = [
        place
        for place, row in enumerate(rows)
        if row.length >= usual and 2 * sum(map(bool, row.cells)) >= row.length + (usual > 2)
    ]
    # A full row that is not words alone is data, so the header is above it, even if it is too short.
    first = full[0] if full else 0
    if first and rows[first].numbers and 2 * rows[first - 1].length > usual and not rows[first - 1].numbers:
        return first - 1
    # In a narrow table, a title with a separator in it is as long as the header.
    if (
        usual <= 3
        and len(rows) > first + 2
        and not rows[first + 1].numbers
        and all(row.numbers for row in rows[first + 2 :])
    ):
        return first + (sum(map(bool, rows[first + 1].cells)) >= usual and "NA" not in rows[first + 1].cells)
    return first


def _distinct(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells):
        name = cell or f"Unnamed: {place}"
        names[f"{name}.{place}" if name in names else name] = None
    return list(names)
