"""Where a CSV file's rows and fields end. Arrow parses regular text; this finds what it would misread."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array

QUOTE = ord('"')
NEWLINE = ord("\n")
RETURN = ord("\r")
LIKE_A_NUMBER = re.compile(rb" *[+-]?\d[\d.,:/ T-]*")  # or a date
MIN_ROWS_OF_WORDS = 20  # without numbers, a few lines of a long text can look like rows by chance


class MalformedLine(Exception):
    """A line of a chunk cannot be a row. The reader, which knows where the chunk lies, words the error.

    Attributes:
        line: The line's number within the chunk, from 1.
        fault: The rest of a message that begins "Line 7 of FILE".
    """

    def __init__(self, line: int, fault: str) -> None:
        super().__init__(line, fault)
        self.line = line
        self.fault = fault


class Record(NamedTuple):
    """One row of a chunk, as it is written."""

    line: int  # where it begins within the chunk, from 1
    fields: list[bytes]  # with their quotes


class Syntax:
    """The grammar of a file whose rows have `width` fields, with `separator` between them.

    A quote opens a field only at the field's start. Elsewhere, as in `5" pipe`, it is text.
    """

    def __init__(self, separator: str, width: int) -> None:
        self._separator = separator.encode()
        self._width = width

        # The quantifiers are possessive (`*+`, `++`), so that a stray quote causes no backtracking.
        escaped = re.escape(separator)
        padding = "" if separator == " " else " *+"
        quoted_field = rf'{padding}"(?:[^"]++|"")*+"{padding}'
        bare_field = rf'(?!{padding}")[^{escaped}\r\n]*+'
        field = rf"(?:{quoted_field}|{bare_field})"
        record = rf"{field}(?:{escaped}{field})*+"
        line_break = r"(?:\r\n|\n|\r)"
        self._field = _compile(rf"({field}){escaped}")
        self._record = _compile(rf"({record})(?:{line_break}|\Z)")
        self._whole_records = _compile(rf"(?:{record}{line_break})*+")

        blank_fields = rf"[{escaped} \t]+"
        empty_quoted_fields = rf'""(?:{escaped}"")+'
        self._empty_row = _compile(rf"(?:^|[\r\n])(?:{blank_fields}|{empty_quoted_fields})(?:[\r\n]|$)")

        # An odd run of quotes with a field's edge on one side and text on the other opens or closes the field.
        edge = rf'{escaped}\r\n"'
        odd_quotes = r'"(?:"")*+'
        self._opening_quote = _compile(rf"(?<=[{escaped}\n]){odd_quotes}[^{edge}]")
        self._closing_quote = _compile(rf"(?<=[^{edge} ]){odd_quotes}(?=[{escaped}\r\n])")

    def rows_end(self, content: bytes) -> int:
        """The offset after the last whole row in `content`, which begins with a row, or 0 if there is none."""
        end = last_line_end(content)
        if QUOTE not in content:
            return end
        quotes = _Quotes(content[:end], self._separator)
        if quotes.are_regular:
            if quotes.are_balanced:
                return end
            row_breaks = quotes.line_breaks[~quotes.break_is_quoted]
            if len(row_breaks):
                return int(row_breaks[-1]) + 1
        return self._well_formed_end(content)

    def next_row(self, window: bytes) -> int:
        """The offset of a row's start in `window`, cut from the middle of a file, or 0 if it shows none."""
        quote_edge = self._first_quote_edge(window)
        if quote_edge is None:
            return window.find(b"\n") + 1
        rest_of_row = self._record.match(window, quote_edge)
        if rest_of_row and rest_of_row.end() < len(window):
            return rest_of_row.end()
        return 0

    def _first_quote_edge(self, window: bytes) -> int | None:
        """An offset that is surely outside quotes: before an opening quote, or else after a closing one."""
        if QUOTE not in window:
            return None
        if opening := self._opening_quote.search(window):
            return opening.start()
        if closing := self._closing_quote.search(window):
            return closing.end()
        return None

    def estimate_rows(self, content: bytes) -> int:
        """Roughly how many rows `content` holds."""
        quotes = _Quotes(content, self._separator)
        rows = len(quotes.line_breaks)
        if quotes.are_regular:
            rows -= int(np.count_nonzero(quotes.break_is_quoted))
        return rows or content.count(b"\r")

    def suits_arrow(self, content: bytes) -> bool:
        """Whether Arrow would read the quotes in `content` rightly.

        It forgives a stray quote, and keeps the quotes of a field that has spaces round it.
        """
        if QUOTE not in content:
            return True
        quotes = _Quotes(content, self._separator)
        if self._width > 1 and quotes.may_swallow_rows(self._width):
            return False
        if quotes.are_regular:
            return quotes.are_balanced
        if b' "' in content or b'" ' in content:
            return False
        return self._well_formed_end(content + b"\n") > len(content)

    def has_empty_row(self, content: bytes) -> bool:
        """Whether a line of `content` holds nothing but separators, spaces or empty quotes."""
        return self._empty_row.search(content) is not None

    def records(self, content: bytes) -> Iterator[Record]:
        """Yield the rows of `content` that hold something. This is slow, and exact.

        Raises:
            MalformedLine: A quote is astray.
        """
        offset = 0
        line = 1
        while offset < len(content):
            match = self._record.match(content, offset)
            if not match:
                raise _stray_quote(line, "it is never closed, or text follows it")
            text = match[1]
            if NEWLINE in text:
                self._refuse_swallowed_rows(line, text.splitlines())
            fields = self._split_fields(text)
            if not self._is_empty(fields):
                yield Record(line, fields)
            offset = match.end()
            line += 1 + text.count(b"\n")

    def _split_fields(self, text: bytes) -> list[bytes]:
        if QUOTE not in text:
            return text.split(self._separator)
        return [_unpadded(field) for field in self._field.findall(text + self._separator)]

    def _is_empty(self, fields: list[bytes]) -> bool:
        if not any(field.strip() for field in fields):
            return True
        # In a file of one column, "" is how a missing value is written.
        return self._width > 1 and set(fields) == {b'""'}

    def _refuse_swallowed_rows(self, line: int, lines: list[bytes]) -> None:
        """Two stray quotes make one valid record of all the rows between them."""
        if self._look_like_rows(lines):
            raise _stray_quote(
                line, f"with another it makes one row of {len(lines):,} lines that look like rows"
            )

    def _look_like_rows(self, lines: list[bytes]) -> bool:
        """Whether each line has the fields of a whole row, with numbers in the same column."""
        rows = [line.split(self._separator) for line in lines if line]
        if any(len(row) != self._width for row in rows):
            return False
        quoted_separators = (len(rows) - 1) * (self._width - 1)
        if quoted_separators < 2:  # one is common in real text
            return False
        columns = zip(*rows, strict=True)
        has_numeric_column = any(all(map(LIKE_A_NUMBER.fullmatch, column)) for column in columns)
        return has_numeric_column or len(rows) >= MIN_ROWS_OF_WORDS

    def _well_formed_end(self, content: bytes) -> int:
        """The offset after the whole rows that come before any stray quote."""
        match = self._whole_records.match(content)
        return match.end() if match else 0


class _Quotes:
    """The quotes of some whole rows, found at NumPy's speed."""

    def __init__(self, content: bytes, separator: bytes) -> None:
        self._bytes = np.frombuffer(content, np.uint8)
        self._separator = separator[0]
        self._offsets = np.flatnonzero(self._bytes == QUOTE)

    @property
    def are_balanced(self) -> bool:
        return len(self._offsets) % 2 == 0

    @cached_property
    def are_regular(self) -> bool:
        """Whether they open and close fields in turn, so that counting them tells inside from outside."""
        is_edge = np.zeros(256, bool)
        is_edge[[self._separator, NEWLINE, RETURN, QUOTE]] = True
        before_opening = self._bytes.take(self._offsets[0::2] - 1, mode="clip")
        after_closing = self._bytes.take(self._offsets[1::2] + 1, mode="clip")
        return bool(is_edge[before_opening].all() and is_edge[after_closing].all())

    @cached_property
    def line_breaks(self) -> Array:
        """The offset of each line feed."""
        return np.flatnonzero(self._bytes == NEWLINE)

    @property
    def break_is_quoted(self) -> Array:
        """Whether each line break is inside a field, provided that the quotes are regular."""
        return self._quotes_before_breaks % 2 == 1

    @cached_property
    def _quotes_before_breaks(self) -> Array:
        return np.searchsorted(self._offsets, self.line_breaks)

    def may_swallow_rows(self, width: int) -> bool:
        """Whether a line leaves a quote open, though both it and the next have a whole row's separators."""
        quotes_per_line = np.diff(self._quotes_before_breaks, prepend=0)
        leaves_quote_open = quotes_per_line % 2 == 1
        if not leaves_quote_open.any():
            return False
        if self.are_regular:
            leaves_quote_open &= self.break_is_quoted
        separators = np.flatnonzero(self._bytes == self._separator)
        line_ends = np.append(self.line_breaks, len(self._bytes))
        separators_per_line = np.diff(np.searchsorted(separators, line_ends), prepend=0)
        is_whole_row = separators_per_line == width - 1
        return bool((leaves_quote_open & is_whole_row[:-1] & is_whole_row[1:]).any())


def last_line_end(content: bytes) -> int:
    """The offset after the last line break in `content`, or 0. A bare CR counts only where there is no LF."""
    if NEWLINE in content:
        return content.rfind(b"\n") + 1
    return content.rfind(b"\r") + 1


def single_spaced(content: bytes) -> bytes:
    """The lines of `content` with each run of spaces cut to one, and with none at their ends."""
    return re.sub(rb"(?m)^ +| +(?=[ \r\n]|\Z)", b"", content)


def unquoted(field: bytes) -> bytes:
    """The value of a record's `field`: without its quotes, and with doubled quotes made single."""
    if not field.startswith(b'"'):
        return field
    return field[1:-1].replace(b'""', b'"')


def _unpadded(field: bytes) -> bytes:
    """Spaces round quotes are padding. Those of a bare field may be part of its value."""
    stripped = field.strip(b" ")
    return stripped if stripped.startswith(b'"') else field


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def _stray_quote(line: int, cause: str) -> MalformedLine:
    return MalformedLine(
        line,
        f"has a stray quote: {cause}. Remove it, or put the whole field in quotes and double the quotes inside.",
    )
