"""Detect how a CSV file is written: its separator, its header, and the habits of its writer."""

import codecs
from typing import NamedTuple

from flagfall.errors import UserError
from flagfall.io.formats.csv.encoding import decode, wrong_encoding
from flagfall.io.formats.csv.header import distinct_names, has_row_names, header_index, looks_like_data
from flagfall.io.formats.csv.sample import SAMPLE_LINES, SampleRow, commonest_width
from flagfall.io.formats.csv.separator import find_separator
from flagfall.io.formats.csv.syntax import single_spaced

ROW_NAMES = "row_names"


class Dialect(NamedTuple):
    """How a CSV file is written.

    Attributes:
        separator: The character between fields.
        names: A distinct name for each column.
        width: The fields in a row. It exceeds the number of names if rows end with surplus separators.
        body_start: The offset of the first byte after the header.
        title_lines: The lines above the header that hold something.
        is_quoted: The header is in quotes. The writer then quotes all text, so a bare NA is a missing value.
        is_padded: Spaces surround the separators.
        is_aligned: Runs of spaces line the columns up.
        has_row_names: The header has no name for the first field, as in R's files. It is named `ROW_NAMES`.
        renamed: The new names of the columns whose names the header repeats.
    """

    separator: str
    names: list[str]
    width: int
    body_start: int
    title_lines: int = 0
    is_quoted: bool = False
    is_padded: bool = False
    is_aligned: bool = False
    has_row_names: bool = False
    renamed: tuple[str, ...] = ()


class _Split(NamedTuple):
    separator: str
    rows: list[SampleRow]
    is_aligned: bool


def detect_dialect(path: str, head: bytes, has_header: bool | None) -> Dialect:
    """Judge how a file is written from its beginning.

    Args:
        path: The file's name, for messages.
        head: The file's first whole lines, in UTF-8.
        has_header: What the user said about a header, or None.

    Raises:
        UserError: The file is empty, is not UTF-8, or seems to have no header and the user did not say.
    """
    lines = head.splitlines(keepends=True)[:SAMPLE_LINES]
    if lines and b"\0" in lines[0]:  # as in UTF-16, which can be valid UTF-8 too
        raise wrong_encoding(path, "UTF-8")
    split = _split(path, lines, has_header, has_quotes=b'"' in head)
    if not split.rows:
        raise UserError(f"{path} is empty. Leave it out of the input.")
    if has_header is False:
        return _without_header(head, split)
    return _with_header(path, lines, split, is_sure=has_header is True)


def _split(path: str, lines: list[bytes], has_header: bool | None, has_quotes: bool) -> _Split:
    separator, rows = find_separator([decode(path, line) for line in lines], has_header)
    # What seems to be one column may be several that spaces line up.
    if rows and commonest_width(rows) == 1 and not has_quotes:
        closed_up = [decode(path, single_spaced(line)) for line in lines]
        aligned_separator, aligned_rows = find_separator(closed_up, has_header)
        if aligned_separator == " ":
            return _Split(" ", aligned_rows, is_aligned=True)
    return _Split(separator, rows, is_aligned=False)


def _without_header(head: bytes, split: _Split) -> Dialect:
    width = commonest_width(split.rows)
    names = [f"x{index}" for index in range(width)]
    body_start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    return Dialect(split.separator, names, width, body_start, is_aligned=split.is_aligned)


def _with_header(path: str, lines: list[bytes], split: _Split, is_sure: bool) -> Dialect:
    separator, rows, is_aligned = split
    with_row_names = has_row_names(rows)
    title_lines = 0 if with_row_names else header_index(rows)
    header, *body = rows[title_lines:]
    if not is_sure and looks_like_data(header, body):
        raise UserError(
            f"{path} seems to have no header: line {header.end_line} holds numbers. Add a line of column names, "
            "or --set data.header=false. If these are the names, --set data.header=true."
        )

    cells = [ROW_NAMES, *header.cells] if with_row_names else header.cells[: header.length]
    names = distinct_names(cells)
    header_line = decode(path, lines[header.end_line - 1]).strip()
    has_padding = f"{separator} " in header_line or f" {separator}" in header_line
    return Dialect(
        separator,
        names,
        width=max(commonest_width(body or [header]), len(names)),
        body_start=sum(len(line) for line in lines[: header.end_line]),
        title_lines=title_lines,
        is_quoted=header_line.startswith('"') and header_line.endswith('"'),
        is_padded=has_padding and separator != " ",
        is_aligned=is_aligned,
        has_row_names=with_row_names,
        renamed=tuple(name for name, cell in zip(names, cells, strict=True) if cell and name != cell),
    )
