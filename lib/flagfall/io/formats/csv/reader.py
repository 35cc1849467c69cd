"""CSV and TSV files, as columns of text. Arrow parses a chunk at a time; an irregular one is tidied first."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, islice, pairwise
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flagfall.errors import UserError, some_of
from flagfall.io import arrays
from flagfall.io.formats.csv.header import ROW_NAMES, find_header
from flagfall.io.formats.csv.syntax import (
    LONGEST_LINE,
    Record,
    StrayQuote,
    Syntax,
    decode,
    single_spaced,
    unquoted,
    wrong_encoding,
)
from flagfall.io.formats.csv.totals import is_row_of_totals
from flagfall.io.names import folded
from flagfall.io.streams import open_bytes, split_name
from flagfall.io.table import NA_WORDS, InputFile, ReadOptions, Span, Table, record_batch
from flagfall.io.writers.spreadsheet import without_guard

CHUNK_BYTES = 4 << 20
BLOCK_BYTES = 1 << 20  # that Arrow parses at once, within the processor's cache
HEAD_BYTES = 1 << 17
CUT_BYTES = (
    1 << 18
)  # looked at to find a row's start. A longer field that has line breaks needs a quote in it.
SPAN_FILL = (
    0.97  # of a partition's rows, so that a span slightly longer than estimated needs no further block
)
FOOTER_LINES = 8
USUAL_COMPRESSION = 5
END = -1


class CsvTable(Table):
    """Spans count bytes of UTF-8. A file that is compressed, or in another encoding, is one span."""

    counts_rows = False

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        self._options = options
        self._compressed = bool(split_name(file.path)[1])
        self._encoding = _other_encoding(options.encoding)
        with self._open() as stream:
            head = self._first_lines(stream)
            self.header = find_header(
                file.path, head, True if options.was_checked and options.header is None else options.header
            )
            self.separator = self.header.separator
            self._syntax = Syntax(self.separator, self.header.width)
            self._names = self.header.names
            if self.header.is_quoted:
                self._names = without_guard(arrays.from_texts(self._names)).to_pylist()
            self.columns = dict.fromkeys(self._names, pa.string())
            body = head[self.header.end :]
            self._row_bytes = max(len(body), 1) / max(self._syntax.count_rows(body), 1)
            self._cuts = [self.header.end, *(self._cut(stream) if self._can_seek else ()), END]
        self.not_features = {ROW_NAMES: "row index"} if self.header.has_row_names else {}
        self.notes = list(self._notes())

    def _notes(self) -> Iterator[str]:
        name = PurePosixPath(self.file.path).name
        if self.header.titles:
            yield f"{name} has {self.header.titles} lines of titles above its header, which are not rows."
        if self.header.has_row_names:
            yield f"The rows of {name} have one more field than its header. The first is read as {ROW_NAMES}."
        if self.header.renamed:
            yield f"The header of {name} repeats names. The later ones are read as {some_of(self.header.renamed)}."

    def spans(self) -> list[Span]:
        size = self.file.size * (USUAL_COMPRESSION if self._compressed else 1)
        return [
            Span(start, stop, round(max((size if stop == END else stop) - start, 0) / self._row_bytes) + 1)
            for start, stop in pairwise(self._cuts)
        ]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        checks = not self._options.was_checked
        last = (0, b"")
        for offset, chunk in self._chunks(span, CHUNK_BYTES):
            if checks and offset == self.header.end:
                self._refuse_totals(offset, chunk, [0])
            if len(texts := self._parse(offset, chunk, columns)):
                last = (offset, chunk)
                yield texts
        if checks and span.stop == END:
            self._refuse_totals(*last, _last_line_starts(last[1]))

    def head(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        batches = (self._parse(*chunk, columns) for chunk in self._chunks(self._whole, HEAD_BYTES))
        return next(filter(len, batches), None)

    def place(self, span: Span, row: int) -> str:
        for offset, chunk in self._chunks(span, CHUNK_BYTES):
            if row < (rows := len(self._parse(offset, chunk, []))):
                return self._place(offset, next(islice(self._syntax.records(chunk), row, None)).line)
            row -= rows
        return self.file.path

    @property
    def _can_seek(self) -> bool:
        return not (self._compressed or self._encoding)

    @property
    def _whole(self) -> Span:
        return Span(self.header.end, END, 0)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with open_bytes(self.file.path, "CSV file") as stream:
                yield (
                    pa.transcoding_input_stream(_as_arrow(stream), self._encoding, "utf-8")
                    if self._encoding
                    else stream
                )
        except UnicodeError as error:
            raise wrong_encoding(self.file.path, error, self._encoding or "UTF-8") from None

    def _first_lines(self, stream: Any) -> bytes:
        """Enough for a header and some rows, however long they are."""
        head = b""
        while more := stream.read(max(HEAD_BYTES, len(head))):
            head += more
            end = head.rfind(b"\n") + 1 or head.rfind(b"\r") + 1
            has_rows = max(head.count(b"\n"), head.count(b"\r")) > 8
            if len(head) >= HEAD_BYTES and (has_rows or (end and len(head) > LONGEST_LINE)):
                return head[:end]
            if len(head) > LONGEST_LINE:
                raise self._line_too_long()
        return head

    def _cut(self, stream: Any) -> Iterator[int]:
        """Where the spans after the first begin."""
        step = int(SPAN_FILL * self.partition_rows * self._row_bytes) + 1
        offset = self.header.end + step
        while offset < self.file.size:
            stream.seek(offset)
            start = self._syntax.next_row(stream.read(CUT_BYTES))
            if start and offset + start < self.file.size:
                yield offset + start
            offset += start + step

    def _chunks(self, span: Span, size: int) -> Iterator[tuple[int, bytes]]:
        """Whole rows, each lot with its offset."""
        offset, held = span.start, b""
        with self._open() as stream:
            stream.seek(offset) if self._can_seek else stream.read(offset)
            while more := stream.read(
                size if span.stop == END else min(size, span.stop - offset - len(held))
            ):
                held += more
                end = self._syntax.rows_end(held) if len(more) == size else 0
                if not end and len(held) > LONGEST_LINE:
                    end = held.rfind(b"\n") + 1  # a stray quote hides it, and parsing will say where
                    if not end:
                        raise self._line_too_long()
                if end:
                    yield offset, held[:end]
                    offset, held = offset + end, held[end:]
        if held:
            yield offset, held

    def _line_too_long(self) -> UserError:
        return UserError(
            f"{self.file.path} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. "
            "Check that it is a CSV file."
        )

    def _parse(self, offset: int, chunk: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        chunk = self._unaligned(chunk)
        wanted = list(columns) or self._names[:1]
        texts = self._parse_regular(chunk, wanted)
        if texts is None:
            tidied = b"".join(
                self.separator.encode().join(row) + b"\n" for row in self._tidy_rows(offset, chunk)
            )
            texts = self._by_arrow(tidied, self._names, wanted, len(tidied))  # no row can outgrow it
        return record_batch(len(texts), {name: self._as_written(name, texts[name]) for name in columns})

    def _parse_regular(self, chunk: bytes, wanted: list[str]) -> pa.RecordBatch | None:
        """None if the chunk needs tidying, or has a fault."""
        surplus = [f"\0{place}" for place in range(len(self._names), self.header.width)]
        if not self._syntax.suits_arrow(chunk):
            return None
        try:
            texts = self._by_arrow(chunk, self._names + surplus, wanted + surplus, BLOCK_BYTES)
        except pa.ArrowInvalid:
            return None
        if any(texts[name].null_count < len(texts) for name in surplus):
            return None
        may_have_empty_rows = all(column.null_count or _has_blanks(column) for column in texts.columns)
        return None if may_have_empty_rows and self._syntax.has_empty_row(chunk) else texts

    def _tidy_rows(self, offset: int, chunk: bytes) -> Iterator[list[bytes]]:
        """One field for each name."""
        decode(self.file.path, chunk)
        count = len(self._names)
        try:
            for line, fields in self._syntax.records(chunk):
                if len(fields) < count or any(unquoted(field).strip() for field in fields[count:]):
                    raise UserError(
                        f"{self._place(offset, line)} has {len(fields)} fields, but the table has {count} columns. "
                        "Correct or remove the line; text that holds the separator needs quotes."
                    )
                yield fields[:count]
        except StrayQuote as error:
            raise UserError(
                f"{self._place(offset, error.line)} has a stray quote: {error}. Remove it, or put the whole "
                "field in quotes and double the quotes inside."
            ) from None

    def _by_arrow(
        self, chunk: bytes, names: list[str], columns: Sequence[str], block_bytes: int
    ) -> pa.RecordBatch:
        if not chunk:
            return record_batch(0, dict.fromkeys(columns, pa.nulls(0, pa.string())))
        words = self._missing_words - {word for _, word in self._known_words}
        table = pyarrow.csv.read_csv(
            pa.py_buffer(chunk),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                column_names=names,
                block_size=block_bytes,
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in chunk),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=columns,
                null_values=[
                    "",
                    *(form for word in words for form in (word, f" {word}", f"{word} ", f" {word} ")),
                ],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        empty = pa.nulls(0, pa.string())
        return record_batch(
            len(table), {name: pa.concat_arrays(table[name].chunks or [empty]) for name in columns}
        )

    @property
    def _missing_words(self) -> set[str]:
        return set(NA_WORDS if self._options.na_values is None else self._options.na_values)

    @property
    def _known_words(self) -> tuple[tuple[str, str], ...]:
        """A file that quotes its text would have quoted these too, if it meant them as values."""
        return () if self.header.is_quoted else self._options.known_words

    def _as_written(self, name: str, texts: pa.Array) -> pa.Array:
        """Without what the writer added to the values."""
        if self.header.is_padded:
            texts = pc.utf8_trim_whitespace(texts)
        if self.header.is_quoted:
            texts = without_guard(texts)
        known = {word for _, word in self._known_words} & self._missing_words
        if missing := known - {word for column, word in self._known_words if folded(column) == folded(name)}:
            texts = arrays.null_unless(
                texts, ~arrays.to_flags(pc.is_in(texts, arrays.from_texts(list(missing))))
            )
        return (
            arrays.null_unless(texts, arrays.to_values(pc.binary_length(texts)) > 0)
            if _has_blanks(texts)
            else texts
        )

    def _refuse_totals(self, offset: int, chunk: bytes, line_starts: list[int]) -> None:
        def near(columns: Sequence[str]) -> list[pa.RecordBatch]:
            return [self._parse(offset, chunk, columns)]

        for start in line_starts:
            line = self._unaligned(chunk[start : start + HEAD_BYTES])
            with suppress(StrayQuote):  # the line is then part of a longer text
                record = next(self._syntax.records(line), Record(0, []))
                cells = [unquoted(field).decode(errors="replace") for field in record.fields]
                if is_row_of_totals(dict(zip(self._names, cells, strict=False)), near, self._all_rows):
                    raise UserError(
                        f"{self._place(offset + start, record.line)} is a row of totals: it holds the sums of "
                        "the other rows. Remove it, or it would count as one more row."
                    )

    def _unaligned(self, chunk: bytes) -> bytes:
        return single_spaced(chunk) if self.header.is_aligned else chunk

    def _all_rows(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (self._parse(*chunk, columns) for chunk in self._chunks(self._whole, CHUNK_BYTES))

    def _place(self, offset: int, line: int) -> str:
        """Of a line of the chunk that begins at `offset`."""
        with self._open() as stream:
            while offset and (before := stream.read(min(offset, CHUNK_BYTES))):
                line += before.count(b"\n")
                offset -= len(before)
        return f"Line {line:,} of {self.file.path}"


def _last_line_starts(chunk: bytes) -> list[int]:
    """Notes and empty rows may follow a row of totals."""
    lines = chunk[-HEAD_BYTES:].splitlines(keepends=True)[-FOOTER_LINES:]
    return [len(chunk) - size for size in accumulate(map(len, reversed(lines)))]


def _has_blanks(texts: pa.Array) -> bool:
    """Whether a value is empty without being null, as a quoted one is."""
    return pc.min(pc.binary_length(texts)).as_py() == 0


def _as_arrow(stream: Any) -> pa.NativeFile:
    return stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")


def _other_encoding(encoding: str | None) -> str | None:
    """The encoding, unless it is UTF-8."""
    try:
        "".encode(encoding or "utf-8")
        name = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise UserError(
            f"data.encoding cannot be {encoding!r}. Give one like cp1252, latin-1 or utf-16."
        ) from None
    return None if name.startswith("utf-8") else name
