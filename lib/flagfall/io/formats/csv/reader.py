"""A CSV or TSV file as a table of text, in spans that tasks can read alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import accumulate, islice, pairwise
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from flagfall.errors import UserError, counted, some_of
from flagfall.io.formats.chunks import MAX_LINE_BYTES, Chunk, line_too_long, read_chunks
from flagfall.io.formats.csv.dialect import ROW_NAMES, Dialect, detect_dialect
from flagfall.io.formats.csv.encoding import codec_unless_utf8, wrong_encoding
from flagfall.io.formats.csv.parser import ChunkParser
from flagfall.io.formats.csv.syntax import MalformedLine, last_line_end, unquoted
from flagfall.io.formats.csv.totals import is_row_of_totals
from flagfall.io.read_ahead import READ_AHEAD_BYTES, ByteRange, ReadAhead, RemoteFile
from flagfall.io.streams import is_compressed, open_bytes, stored_range
from flagfall.io.table import InputFile, ReadOptions, Span, Table
from flagfall.store.remote import is_remote

CHUNK_BYTES = 4 << 20
HEAD_BYTES = 1 << 17
MIN_HEAD_LINES = 9
FOOTER_LINES = 8  # searched for a row of totals, which notes and empty rows may follow
# Searched for a row's start. A longer field that has line breaks is cut wrongly, unless it holds a quote.
WINDOW_BYTES = 1 << 18
WINDOWS_AHEAD = 32  # fetched together from a remote file
# Fetched beyond each of those, since every cut moves the later ones on by part of a row.
DRIFT_BYTES = 1 << 16
# The share of a partition's rows that a span aims at, so that a slightly longer one needs no further block.
SPAN_FILL = 0.97
TYPICAL_COMPRESSION_RATIO = 5
END_OF_FILE = -1  # as a span's stop
LONG_LINE_REMEDY = "Check that it is a CSV file."


class CsvTable(Table):
    """A CSV or TSV `file`, read as `options` say.

    Spans count bytes of UTF-8. A file that is compressed, or in another encoding, is one span.
    """

    has_exact_rows = False
    reads_from_source = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        self._was_checked = options.was_checked
        self._encoding = codec_unless_utf8(options.encoding)
        self._can_seek = not (is_compressed(file.path) or self._encoding)
        has_header = options.header
        if has_header is None and options.was_checked:
            has_header = True  # the earlier run would have refused a file without one

        with self._open() as stream:
            head = _read_head(file.path, stream)
        dialect = detect_dialect(file.path, head, has_header)
        self._parser = ChunkParser(file.path, dialect, options)
        self.columns = dict.fromkeys(self._parser.names, pa.string())
        self._body_start = dialect.body_start
        body = head[dialect.body_start :]
        self._row_bytes = max(len(body), 1) / max(self._parser.syntax.estimate_rows(body), 1)
        self._span_bytes = int(SPAN_FILL * self.partition_rows * self._row_bytes) + 1
        self._span_starts: list[int] | None = None  # until the file has been cut

        self.separator = dialect.separator
        self.not_features = {ROW_NAMES: "row index"} if dialect.has_row_names else {}
        self.notes = _dialect_notes(file.path, dialect)

    @property
    def needs_cutting(self) -> bool:
        """See `Table.needs_cutting`."""
        is_long = self._body_start + self._span_bytes < self.file.size
        return self._can_seek and is_long and self._span_starts is None

    def use_spans(self, spans: list[Span]) -> None:
        """See `Table.use_spans`."""
        self._span_starts = [span.start for span in spans]

    def spans(self) -> list[Span]:
        """See `Table.spans`. Their rows are estimated from the length of the first ones."""
        if self.needs_cutting:
            self._span_starts = self._find_span_starts()
        starts = self._span_starts or [self._body_start]
        text_bytes = self.file.size
        if is_compressed(self.file.path):
            text_bytes *= TYPICAL_COMPRESSION_RATIO
        spans = []
        for start, stop in pairwise([*starts, END_OF_FILE]):
            end = text_bytes if stop == END_OF_FILE else stop
            rows = round(max(end - start, 0) / self._row_bytes) + 1
            spans.append(Span(start, stop, rows))
        return spans

    def for_span(self, span: Span) -> Table:
        """See `Table.for_span`. The result does not list the other spans."""
        if self._span_starts is None:
            return self
        part = copy(self)
        part._span_starts = None
        return part

    def byte_ranges(self, span: Span, columns: Sequence[str]) -> list[list[ByteRange]]:
        """See `Table.byte_ranges`."""
        start = span.start if self._can_seek else 0
        stop = self.file.size if span.stop == END_OF_FILE else span.stop
        return [[stored_range(self.file, start, stop)]]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`. A row of totals at the top or the bottom of the file is refused."""
        last_with_rows = None
        for chunk in self._chunks(span, CHUNK_BYTES):
            if chunk.offset == self._body_start:
                self._refuse_totals(chunk, [0])
            texts = self._parse(chunk, columns)
            if len(texts):
                last_with_rows = chunk
                yield texts
        if span.stop == END_OF_FILE and last_with_rows is not None:
            self._refuse_totals(last_with_rows, _footer_line_starts(last_with_rows.content))

    def head(self, columns: Sequence[str]) -> pa.RecordBatch | None:
        """See `Table.head`. It reads a smaller chunk than `read` would."""
        batches = self._parse_body(columns, HEAD_BYTES)
        return next((batch for batch in batches if len(batch)), None)

    def describe_row(self, span: Span, row: int) -> str:
        """See `Table.describe_row`. It names a line, and reads the file again to find it."""
        for chunk in self._chunks(span, CHUNK_BYTES):
            rows = len(self._parse(chunk, []))
            if row < rows:
                record = next(islice(self._parser.records(chunk.content), row, None))
                return self._name_line(chunk.offset, record.line)
            row -= rows
        return self.file.path

    @contextmanager
    def _open(self, prefetched: RemoteFile | None = None) -> Iterator[Any]:
        """The file as a stream of UTF-8."""
        try:
            with open_bytes(prefetched or self.source, "CSV file") as stream:
                if self._encoding:
                    yield pa.transcoding_input_stream(_as_arrow_file(stream), self._encoding, "utf-8")
                else:
                    yield stream
        except UnicodeError as error:
            raise wrong_encoding(self.file.path, self._encoding or "UTF-8", error) from None

    def _find_span_starts(self) -> list[int]:
        """Jump about a partition's rows at a time, and find the start of a row there."""
        starts = [self._body_start]
        offset = self._body_start + self._span_bytes
        while offset < self.file.size:
            with self._open_for_windows(offset) as stream:
                for _ in range(WINDOWS_AHEAD):
                    stream.seek(offset)
                    to_next_row = self._parser.syntax.next_row(stream.read(WINDOW_BYTES))
                    offset += to_next_row
                    if to_next_row and offset < self.file.size:
                        starts.append(offset)
                    offset += self._span_bytes
                    if offset >= self.file.size:
                        break
        return starts

    @contextmanager
    def _open_for_windows(self, offset: int) -> Iterator[Any]:
        """A stream from which the next windows, of which the first is at `offset`, can be read with little wait."""
        with ReadAhead(READ_AHEAD_BYTES) as read_ahead:
            prefetched = None
            if is_remote(self.file.path):
                guesses = range(offset, self.file.size, self._span_bytes)[:WINDOWS_AHEAD]
                windows = [[ByteRange(guess, guess + WINDOW_BYTES + DRIFT_BYTES)] for guess in guesses]
                prefetched = read_ahead.add(self.file, windows)
            with self._open(prefetched) as stream:
                yield stream

    def _chunks(self, span: Span, chunk_bytes: int) -> Iterator[Chunk]:
        with self._open() as stream:
            if self._can_seek:
                stream.seek(span.start)
            else:
                stream.read(span.start)
            yield from read_chunks(
                stream,
                span.start,
                None if span.stop == END_OF_FILE else span.stop,
                chunk_bytes=chunk_bytes,
                too_long=line_too_long(self.file.path, LONG_LINE_REMEDY),
                rows_end=self._parser.syntax.rows_end,
            )

    def _parse(self, chunk: Chunk, columns: Sequence[str]) -> pa.RecordBatch:
        try:
            return self._parser.parse(chunk.content, columns)
        except MalformedLine as error:
            raise UserError(f"{self._name_line(chunk.offset, error.line)} {error.fault}") from None

    def _parse_body(self, columns: Sequence[str], chunk_bytes: int) -> Iterator[pa.RecordBatch]:
        body = Span(self._body_start, END_OF_FILE, rows=0)
        for chunk in self._chunks(body, chunk_bytes):
            yield self._parse(chunk, columns)

    def _refuse_totals(self, chunk: Chunk, line_starts: list[int]) -> None:
        """Raise if the row that begins at any of these offsets in the chunk is a row of totals."""
        if self._was_checked:
            return
        for start in line_starts:
            try:
                record = next(self._parser.records(chunk.content[start : start + HEAD_BYTES]))
            except (StopIteration, MalformedLine):  # no row follows, or the line is part of a longer text
                continue
            cells = [unquoted(field).decode(errors="replace") for field in record.fields]
            if is_row_of_totals(
                dict(zip(self.columns, cells, strict=False)),
                read_nearby=lambda columns: [self._parse(chunk, columns)],
                read_all=lambda columns: self._parse_body(columns, CHUNK_BYTES),
            ):
                raise UserError(
                    f"{self._name_line(chunk.offset + start, record.line)} is a row of totals: it holds the "
                    "sums of the other rows. Remove it, or it would count as one more row."
                )

    def _name_line(self, offset: int, line: int) -> str:
        """The words "Line 7 of FILE", for a `line` that is counted from the byte at `offset`."""
        unread = offset
        with self._open() as stream:
            while unread:
                before = stream.read(min(unread, CHUNK_BYTES))
                if not before:
                    break
                line += before.count(b"\n")
                unread -= len(before)
        return f"Line {line:,} of {self.file.path}"


def _read_head(path: str, stream: Any) -> bytes:
    """The first whole lines: enough for a header and some rows, however long they are."""
    head = b""
    while more := stream.read(max(HEAD_BYTES, len(head))):
        head += more
        end = last_line_end(head)
        lines = max(head.count(b"\n"), head.count(b"\r"))
        if len(head) >= HEAD_BYTES and lines >= MIN_HEAD_LINES:
            return head[:end]
        if len(head) > MAX_LINE_BYTES:
            if not end:
                raise line_too_long(path, LONG_LINE_REMEDY)
            return head[:end]
    return head


def _dialect_notes(path: str, dialect: Dialect) -> list[str]:
    name = PurePosixPath(path).name
    notes = []
    if dialect.title_lines:
        notes.append(
            f"{name} has {counted(dialect.title_lines, 'line')} of titles above its header, which are not rows."
        )
    if dialect.has_row_names:
        notes.append(
            f"The rows of {name} have one more field than its header. The first is read as {ROW_NAMES}."
        )
    if dialect.renamed:
        notes.append(
            f"The header of {name} repeats names. The later ones are read as {some_of(dialect.renamed)}."
        )
    return notes


def _footer_line_starts(content: bytes) -> list[int]:
    """The offsets of the last few lines, from the last one backwards."""
    lines = content[-HEAD_BYTES:].splitlines(keepends=True)[-FOOTER_LINES:]
    distances_from_end = accumulate(len(line) for line in reversed(lines))
    return [len(content) - distance for distance in distances_from_end]


def _as_arrow_file(stream: Any) -> pa.NativeFile:
    return stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")
