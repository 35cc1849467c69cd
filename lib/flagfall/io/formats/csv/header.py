"""Find a text table's separator and header line."""

import codecs
import csv
import re
from collections import Counter
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

from flagfall.errors import UserError
from flagfall.io.formats.csv.syntax import LONGEST_LINE, decode, single_spaced, wrong_encoding

SEPARATORS = ",;\t|\x01"  # the last is Hive's
ROWS_LOOKED_AT = 200
ROW_NAMES = "row_names"
YEARS = range(1800, 2200)
NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?")


class Header(NamedTuple):
    separator: str
    names: list[str]
    width: int  # fields in a row: old TLC files end each with more separators than the header has
    end: int  # the offset of the first byte after it
    titles: int = 0  # lines above it that hold something
    is_quoted: bool = False  # so the writer quotes all text, and a bare NA is no text
    is_padded: bool = False  # spaces surround the separators
    is_aligned: bool = False  # runs of spaces line the columns up
    has_row_names: bool = False  # as R writes them: the header has no name for the first field
    renamed: tuple[str, ...] = ()  # new names for those that the header repeats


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


def find_header(path: str, head: bytes, has_header: bool | None) -> Header:
    """`head` is the file's first whole lines. `has_header` is what the user said, if anything."""
    lines = head.splitlines(keepends=True)[: 20 * ROWS_LOOKED_AT]
    if lines and b"\0" in lines[0]:  # as in UTF-16
        raise wrong_encoding(path, UnicodeError(), "UTF-8")
    separator, rows = _split([decode(path, line) for line in lines], has_header)
    is_aligned = False
    if rows and _usual_width(rows) == 1 and b'"' not in head:
        closed_up = _split([decode(path, single_spaced(line)) for line in lines], has_header)
        if is_aligned := closed_up[0] == " ":
            separator, rows = closed_up
    if not rows:
        raise UserError(f"{path} is empty. Leave it out of the input.")
    if has_header is False:
        width = _usual_width(rows)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        return Header(separator, [f"x{place}" for place in range(width)], width, start, is_aligned=is_aligned)

    has_row_names = _has_row_names(rows)
    place = 0 if has_row_names else _header_place(rows)
    header, body = rows[place], rows[place + 1 :]
    if has_header is None and _is_data(header, body):
        raise UserError(
            f"{path} seems to have no header: line {header.end_line} holds numbers. Add a line of column names, "
            "or --set data.header=false. If these are the names, --set data.header=true."
        )
    cells = [ROW_NAMES, *header.cells] if has_row_names else header.cells[: header.length]
    names = _distinct(cells)
    line = decode(path, lines[header.end_line - 1]).strip()
    return Header(
        separator,
        names,
        width=max(_usual_width(body or [header]), len(names)),
        end=sum(map(len, lines[: header.end_line])),
        titles=place,
        is_quoted=line.startswith('"') and line.endswith('"'),
        is_padded=separator != " " and (f"{separator} " in line or f" {separator}" in line),
        is_aligned=is_aligned,
        has_row_names=has_row_names,
        renamed=tuple(name for name, cell in zip(names, cells, strict=True) if cell and name != cell),
    )


def _split(lines: list[str], has_header: bool | None) -> tuple[str, list[Row]]:
    """The separator, and the rows that it gives."""
    splits = {separator: _rows(lines, separator) for separator in SEPARATORS}
    if has_header is False:
        # Commas may be decimal marks, so any other separator that fits is likelier.
        best = max(SEPARATORS, key=lambda each: (_regularity(splits[each])[1], each != ","))
        best = best if _regularity(splits[best])[1] else ","
    else:
        best = max(SEPARATORS, key=lambda each: _regularity(splits[each]))
    is_headed, share, _ = _regularity(splits[best])
    if not (is_headed or (share and has_header is not None)):
        spaced = _rows(lines, " ")
        if _is_spaced_table(spaced, lines):
            return " ", spaced
    return best, splits[best]


def _rows(lines: list[str], separator: str) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    parsed = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = (Row([cell.strip() for cell in cells], parsed.line_num) for cells in parsed)
    return list(islice((row for row in rows if row.length), ROWS_LOOKED_AT))


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def _regularity(rows: list[Row]) -> tuple[bool, float, int]:
    """The right separator cuts most rows into the same number of cells, and leaves no other between them."""
    width = _usual_width(rows) if rows else 0
    share = sum(len(row.cells) == width for row in rows) / len(rows) if width > 1 else 0
    if share < 0.5:
        return False, 0, 0
    return not rows[_header_place(rows)].numbers, round(share, 1), width


def _is_spaced_table(rows: list[Row], lines: list[str]) -> bool:
    """One column of text has spaces too, so every row must fit, and there must be numbers or quotes."""
    widths = {len(row.cells) for row in rows[1:]}
    if len(widths) != 1 or min(widths) < 2:
        return False
    if lines[0].startswith('"') and _has_row_names(rows):
        return True
    fits_header = len(rows[0].cells) > 1 and (len(rows[0].cells) in widths or _has_row_names(rows))
    return fits_header and (lines[0].startswith('"') or any(row.numbers for row in rows[1:]))


def _has_row_names(rows: list[Row]) -> bool:
    """R leaves their column out of the header. Each row then has one more field, and begins differently."""
    header, *body = rows
    return (
        len(body) > 1
        and all(header.cells)
        and not header.numbers
        and all(len(row.cells) == len(header.cells) + 1 for row in body)
        and any(row.cells[-1] for row in body)
        and len({row.cells[0] for row in body}) == len(body)
        and (len(header.cells) > 1 or body[0].cells[0] in ("0", "1"))  # or else it is a title
    )


def _is_data(header: Row, body: list[Row]) -> bool:
    """Whether the would-be header has numbers as the rows do."""
    if not header.numbers or _are_labels(header.numbers):
        return False
    if 2 * len(header.numbers) >= header.length:
        return True
    columns = zip(header.cells, *(row.cells for row in body), strict=False)
    above_numbers = [name for name, *cells in columns if any(map(NUMBER.fullmatch, cells))]
    return bool(above_numbers) and all(map(NUMBER.fullmatch, above_numbers))


def _are_labels(numbers: list[str]) -> bool:
    """Years and counted-off columns make names."""
    if not all(map(str.isdigit, numbers)):
        return False
    values = list(map(int, numbers))
    steps = {later - earlier for earlier, later in pairwise(values)}
    if min(steps, default=1) <= 0:
        return False
    return all(value in YEARS for value in values) or (
        len(steps) == 1 and (len(values) > 2 or values == [0, 1])
    )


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
