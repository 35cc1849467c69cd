"""Where a CSV file's rows and fields end. Arrow parses regular text; this finds what it would misread."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flagfall.errors import UserError
from flagfall.kernels.arrays import Array

LONGEST_LINE = 16 << 20
QUOTE, NEWLINE, RETURN = b'"\n\r'
LIKE_A_NUMBER = re.compile(rb" *[+-]?\d[\d.,:/ T-]*")
MIN_ROWS_OF_WORDS = 20  # without numbers, a few lines of a long text can look like rows by chance


class StrayQuote(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Record(NamedTuple):
    line: int  # where it begins, from 1
    fields: list[bytes]  # with their quotes


class Syntax:
    """A quote opens a field only at its start. Elsewhere, as in `5" pipe`, it is text."""

    def __init__(self, separator: str, width: int) -> None:
        self.separator = separator.encode()
        self.width = width
        mark = re.escape(self.separator)
        padding = b"" if separator == " " else b" *+"
        field = rb'%s"(?:[^"]++|"")*+"%s|(?!%s")[^%s\r\n]*+' % (padding, padding, padding, mark)
        record = rb"(?:%s)(?:%s(?:%s))*+" % (field, mark, field)
        self._field = re.compile(rb"(%s)%s" % (field, mark))
        self._record = re.compile(rb"(%s)(?:\r\n|\n|\r|\Z)" % record)
        self._whole_records = re.compile(rb"(?:%s(?:\r\n|\n|\r))*+" % record)
        self._empty_row = re.compile(rb'(?:^|\n)(?:[%s ]+|""(?:%s"")+)\r?(?:\n|$)' % (mark, mark))
        edge = rb'%s\r\n"' % mark
        odd_quotes = rb'"(?:"")*+'
        self._opening = re.compile(rb"(?<=[%s\n])%s[^%s]" % (mark, odd_quotes, edge))
        self._closing = re.compile(rb"(?<=[^%s ])%s(?=[%s\r\n])" % (edge, odd_quotes, mark))

    def rows_end(self, content: bytes) -> int:
        """The offset after the last whole row, or 0. The content begins with a row."""
        end = content.rfind(b"\n") + 1 or content.rfind(b"\r") + 1
        if QUOTE not in content:
            return end
        quotes = _Quotes(content[:end], self.separator)
        if quotes.are_regular and len(quotes.places) % 2 == 0:
            return end
        if quotes.are_regular and len(outside := quotes.breaks[quotes.before_breaks % 2 == 0]):
            return int(outside[-1]) + 1
        return self._regular_end(content)

    def next_row(self, window: bytes) -> int:
        """The offset of a row's start in a stretch from the middle of a file, or 0 if it shows none."""
        # Only a quote that surely opens or closes a field says which line breaks are inside quotes.
        opening = self._opening.search(window) if QUOTE in window else None
        closing = self._closing.search(window) if QUOTE in window and not opening else None
        if opening:
            record = self._record.match(window, opening.start())
        elif closing:
            record = self._record.match(window, closing.end())
        else:
            return window.find(b"\n") + 1
        return record.end() if record and record.end() < len(window) else 0

    def count_rows(self, content: bytes) -> int:
        """Roughly."""
        quotes = _Quotes(content, self.separator)
        rows = np.count_nonzero(quotes.before_breaks % 2 == 0) if quotes.are_regular else len(quotes.breaks)
        return int(rows) or content.count(b"\r")

    def suits_arrow(self, content: bytes) -> bool:
        """Arrow forgives a stray quote, and keeps the quotes of a field that has spaces round it."""
        if QUOTE not in content:
            return True
        quotes = _Quotes(content, self.separator)
        if self.width > 1 and quotes.may_swallow_rows(self.width):
            return False
        if quotes.are_regular:
            return len(quotes.places) % 2 == 0
        is_padded = b' "' in content or b'" ' in content
        return not is_padded and self._regular_end(content + b"\n") > len(content)

    def has_empty_row(self, content: bytes) -> bool:
        return self._empty_row.search(content) is not None

    def records(self, content: bytes) -> Iterator[Record]:
        """The rows that hold something. Slow, and exact."""
        position, line = 0, 1
        while position < len(content):
            if not (found := self._record.match(content, position)):
                raise StrayQuote(line, "it is never closed, or text follows it")
            text = found[1]
            if QUOTE in text:
                fields = [_unpadded(field) for field in self._field.findall(text + self.separator)]
            else:
                fields = text.split(self.separator)
            if NEWLINE in text and self._are_rows(lines := text.splitlines()):
                raise StrayQuote(
                    line, f"with another it makes one row of {len(lines):,} lines that look like rows"
                )
            if any(field.strip() for field in fields) and (self.width == 1 or set(fields) != {b'""'}):
                yield Record(line, fields)
            position = found.end()
            line += 1 + text.count(b"\n")

    def _are_rows(self, lines: list[bytes]) -> bool:
        """Whether each line of one record has the fields of a whole row, with numbers in the same place."""
        rows = [line.split(self.separator) for line in lines if line]
        if any(len(row) != self.width for row in rows) or (len(rows) - 1) * (self.width - 1) < 2:
            return False
        has_numbers = any(all(map(LIKE_A_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True))
        return has_numbers or len(rows) >= MIN_ROWS_OF_WORDS

    def _regular_end(self, content: bytes) -> int:
        """The offset after the whole rows that come before any stray quote."""
        found = self._whole_records.match(content)
        return found.end() if found else 0


class _Quotes:
    """The quotes of some whole rows, found at NumPy's speed."""

    def __init__(self, content: bytes, separator: bytes) -> None:
        self._octets = np.frombuffer(content, np.uint8)
        self._separator = separator[0]
        self.places = np.flatnonzero(self._octets == QUOTE)

    @cached_property
    def breaks(self) -> Array:
        return np.flatnonzero(self._octets == NEWLINE)

    @cached_property
    def before_breaks(self) -> Array:
        """How many quotes come before each line break."""
        return np.searchsorted(self.places, self.breaks)

    @cached_property
    def are_regular(self) -> bool:
        """Whether they open and close fields in turn, so that counting them tells inside from outside."""
        is_edge = np.zeros(256, bool)
        is_edge[[self._separator, NEWLINE, RETURN, QUOTE]] = True
        before_opening = self._octets.take(self.places[0::2] - 1, mode="clip")
        after_closing = self._octets.take(self.places[1::2] + 1, mode="clip")
        return bool(is_edge[before_opening].all() and is_edge[after_closing].all())

    def may_swallow_rows(self, width: int) -> bool:
        """Whether a line leaves a quote open, though both it and the next have a whole row's separators."""
        is_odd = np.diff(self.before_breaks, prepend=0) % 2 == 1
        if not is_odd.any():
            return False
        separators = np.flatnonzero(self._octets == self._separator)
        ends = np.append(self.breaks, len(self._octets))
        is_row = np.diff(np.searchsorted(separators, ends), prepend=0) == width - 1
        if self.are_regular:
            is_odd &= self.before_breaks % 2 == 1
        return bool((is_odd & is_row[:-1] & is_row[1:]).any())


def single_spaced(content: bytes) -> bytes:
    """Columns that spaces line up, with one space between them."""
    return re.sub(rb"(?m)^ +| +(?=[ \r\n]|\Z)", b"", content)


def _unpadded(field: bytes) -> bytes:
    stripped = field.strip(b" ")
    return stripped if stripped.startswith(b'"') else field


def unquoted(field: bytes) -> bytes:
    return field[1:-1].replace(b'""', b'"') if field.startswith(b'"') else field


def decode(path: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise wrong_encoding(path, error, "UTF-8") from None


def wrong_encoding(path: str, error: UnicodeError, encoding: str) -> UserError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f", near {bytes(error.object[max(error.start - 20, 0) : error.end + 20])!r}"
    return UserError(
        f"{path} is not {encoding} text{near}. Name its encoding, as in --set data.encoding=cp1252 or utf-16, "
        "or save it as CSV UTF-8."
    )
