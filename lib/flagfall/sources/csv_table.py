"""CSV and TSV files. Arrow parses them a chunk at a time; a chunk that it refuses is tidied row by row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from flagfall.errors import UserError, first_line
from flagfall.sources.csv_header import LONGEST_LINE, decode, find_header, reader
from flagfall.sources.layout import folded
from flagfall.sources.spelling import BLANKS, Misspelt, Spelling, guess_spellings
from flagfall.sources.streams import open_bytes, split_name
from flagfall.sources.table import MOST_COLUMNS, InputFile, ReadOptions, Span, Table, record_batch

CHUNK_BYTES = 4 << 20
HEAD_BYTES = 1 << 17
PROBES, PROBE_BYTES = 12, 1 << 13  # the types are guessed from the head, and from these along the file
SPAN_FILL = 0.97  # of a portion's rows, so that a span slightly longer than estimated needs no further block
USUAL_COMPRESSION = 5
END = -1


class CsvTable(Table):
    """Spans count bytes. A compressed file is one span."""

    typed = False

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self._compressed = file, bool(split_name(file.path)[1])
        with open_bytes(file.path, "CSV file") as stream:
            head = next(self._chunks(stream, 0, END, HEAD_BYTES), (0, b""))[1]
            self.header = header = find_header(file.path, head)
            self.columns = dict.fromkeys(header.names)
            if len(header.names) > MOST_COLUMNS:
                return  # for the caller to refuse
            body = head[header.end :]
            samples = [self._parse(header.end, body, header.names), *self._probes(stream, len(head), body)]
            self._row_bytes = max(len(body), 1) / max(len(samples[0]), 1)
            self._cuts = [header.end, END] if self._compressed else self._cut(stream, b'"' in body)
        sample = {name: pa.concat_arrays([each[name] for each in samples]) for name in header.names}
        name = PurePosixPath(file.path).name
        self._spellings = guess_spellings(
            sample, header.separator, options.decimal, options.date_format, name
        )
        self.columns = {name: spelling.type for name, spelling in self._spellings.items()}
        self._categorical = set(map(folded, options.categorical))
        if header.titles:
            self.note = f"{name} has {header.titles} lines of titles above its header, which are not rows."

    def spans(self) -> list[Span]:
        size = self.file.size * (USUAL_COMPRESSION if self._compressed else 1)
        ends = [size if cut == END else cut for cut in self._cuts]
        rows = [round(max(stop - start, 0) / self._row_bytes) + 1 for start, stop in pairwise(ends)]
        return [
            Span(start, stop, count) for (start, stop), count in zip(pairwise(self._cuts), rows, strict=True)
        ]

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with open_bytes(self.file.path, "CSV file") as stream:
            stream.read(span.start) if self._compressed else stream.seek(span.start)
            for offset, chunk in self._chunks(stream, span.start, span.stop, CHUNK_BYTES):
                if len(texts := self._parse(offset, chunk, columns)):
                    yield record_batch(
                        len(texts),
                        {name: self._convert(offset, chunk, name, texts[name]) for name in columns},
                    )

    def _chunks(self, stream: Any, offset: int, stop: int, size: int) -> Iterator[tuple[int, bytes]]:
        """Whole rows, each lot with its offset. The stream is at `offset`."""
        held = b""
        while more := stream.read(size if stop == END else min(size, stop - offset - len(held))):
            held += more
            end = _rows_end(held) if len(more) == size else 0
            if len(held) > LONGEST_LINE and not end and not (end := held.rfind(b"\n") + 1):
                raise UserError(
                    f"{self.file.path} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. "
                    "Check that it is a CSV file."
                )
            if end:
                yield offset, held[:end]
                offset, held = offset + end, held[end:]
        if held:
            yield offset, held

    def _probes(self, stream: Any, start: int, body: bytes) -> Iterator[pa.RecordBatch]:
        if self._compressed or start >= self.file.size:
            return
        for offset in (
            np.linspace(start, max(start, self.file.size - PROBE_BYTES), PROBES).astype(int).tolist()
        ):
            stream.seek(offset)
            probe = stream.read(PROBE_BYTES)
            with suppress(pa.ArrowInvalid):  # a probe may begin inside quotes
                yield self._by_arrow(probe[probe.find(b"\n") + 1 : probe.rfind(b"\n") + 1], self.header.names)

    def _cut(self, stream: Any, quoted: bool) -> list[int]:
        """Where spans begin. Only a scan can tell whether a line break is inside quotes."""
        cuts, step = [self.header.end], int(SPAN_FILL * self.portion_rows * self._row_bytes) + 1
        if quoted and self.file.size > cuts[0] + step:
            stream.seek(cuts[0])
            for offset, _ in self._chunks(stream, cuts[0], END, min(CHUNK_BYTES, step // 50 + 1)):
                cuts += [offset] * (offset >= cuts[-1] + step)
        while not quoted and cuts[-1] + step < self.file.size:
            stream.seek(cuts[-1] + step)
            cuts.append(
                cuts[-1]
                + step
                + len(next(self._chunks(stream, 0, END, PROBE_BYTES))[1].partition(b"\n")[0])
                + 1
            )
        return [*cuts, END]

    def _parse(self, offset: int, chunk: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """The columns as text."""
        names, width = self.header.names, self.header.width
        wanted, surplus = list(columns) or names[:1], [f"\0{place}" for place in range(len(names), width)]
        with suppress(pa.ArrowInvalid):
            texts = self._by_arrow(chunk, wanted + surplus)
            empty_row = rf'(^|\n)[{re.escape(self.header.separator)} "]+\r?(\n|$)'.encode()
            has_empty_rows = all(column.null_count for column in texts.columns) and re.search(
                empty_row, chunk
            )
            if (
                not has_empty_rows
                and all(texts[name].null_count == len(texts) for name in surplus)
                and not self._is_odd(chunk)
            ):
                return texts.select(wanted)
        tidied = io.StringIO()
        padding = [""] * len(surplus)
        csv.writer(tidied, delimiter=self.header.separator).writerows(
            cells + padding for _, cells in self._rows(offset, chunk)
        )
        if not tidied.tell():
            return record_batch(0, dict.fromkeys(wanted, pa.nulls(0, pa.string())))
        return self._by_arrow(tidied.getvalue().encode(), wanted)

    def _is_odd(self, chunk: bytes) -> bool:
        """Arrow lets an unclosed quote swallow the rest of a chunk, and keeps a quote that follows a space."""
        return b'"' in chunk and (
            _count(chunk, b'"') % 2 == 1 or f'{self.header.separator} "'.encode() in chunk[:HEAD_BYTES]
        )

    def _by_arrow(self, chunk: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        names = self.header.names + [
            f"\0{place}" for place in range(len(self.header.names), self.header.width)
        ]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(chunk),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                column_names=names,
                block_size=max(1 << 20, int(len(chunk) > CHUNK_BYTES * 1.2) * len(chunk)),
            ),
            pyarrow.csv.ParseOptions(delimiter=self.header.separator, newlines_in_values=b'"' in chunk),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=columns,
                null_values=BLANKS,
                strings_can_be_null=True,
            ),
        )
        return record_batch(
            len(table),
            {name: pa.concat_arrays(table[name].chunks or [pa.nulls(0, pa.string())]) for name in columns},
        )

    def _rows(self, offset: int, chunk: bytes) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold something, each with its line in the chunk and one cell for each name."""
        lines = list(io.StringIO(decode(self.file.path, chunk), newline=""))
        parsed, count, line = reader(lines, self.header.separator, strict=True), len(self.header.names), 0
        try:
            for cells in parsed:
                if any(map(str.strip, cells)):
                    if len(cells) < count or any(map(str.strip, cells[count:])):
                        raise UserError(
                            f"{self._place(offset, line + 1)} has {len(cells)} fields, but the header names {count}. "
                            "Correct or remove the line; text that holds the separator needs quotes."
                        )
                    yield line + 1, cells[:count]
                line = parsed.line_num
        except csv.Error as error:
            raise UserError(
                f"{self._place(offset, line + 1)} has a stray quote ({first_line(error)}). Correct the line."
            ) from None

    def _convert(self, offset: int, chunk: bytes, name: str, texts: pa.Array) -> pa.Array:
        spelling = self._spellings[name]
        unknown = pa.types.is_null(spelling.type)
        try:
            return (Spelling(pa.float64(), spelling.forms) if unknown else spelling).convert(texts)
        except Misspelt as error:
            if unknown or folded(name) in self._categorical:
                return texts
            line = [line for line, _ in self._rows(offset, chunk)][error.row]
            raise UserError(
                f"{self._place(offset, line)}: {texts[error.row].as_py()[:60]!r} in column {name!r} {error}."
            ) from None

    def _place(self, offset: int, line: int) -> str:
        with open_bytes(self.file.path, "CSV file") as stream:
            while offset and (before := stream.read(min(offset, CHUNK_BYTES))):
                line, offset = line + _count(before, b"\n"), offset - len(before)
        return f"Line {line:,} of {self.file.path}"


def _rows_end(content: bytes) -> int:
    """The offset after the last line break outside quotes, or 0."""
    end = content.rfind(b"\n") + 1 or content.rfind(b"\r") + 1
    if b'"' not in content or _count(content[:end], b'"') % 2 == 0:
        return end
    octets = np.frombuffer(content, np.uint8)
    breaks = np.flatnonzero(octets == ord("\n"))
    outside = breaks[np.searchsorted(np.flatnonzero(octets == ord('"')), breaks) % 2 == 0]
    return int(outside[-1]) + 1 if len(outside) else 0


def _count(content: bytes, character: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))
