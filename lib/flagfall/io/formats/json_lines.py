"""JSON Lines: one object to a line. Any line may bring a new key or type, so opening a file reads it all."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.json

from flagfall.errors import UserError, first_line
from flagfall.io import arrays
from flagfall.io.formats.chunks import Chunk, line_too_long, read_chunks
from flagfall.io.read_ahead import ByteRange, RemoteFile
from flagfall.io.streams import is_compressed, open_bytes, stored_range
from flagfall.io.table import MAX_COLUMNS, InputFile, Span, Table, record_batch
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT

# A long integer fits 64 bits, but a float would round it.
ValueKind = Literal["boolean", "integer", "long", "too long", "float", "text", "nested"]
JsonObject = dict[str, Any]

CHUNK_BYTES = 4 << 20
REMEDY = "Save it as JSON Lines, with one object on each line."
DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes a missing number as NaN
# The mixes of kinds that Arrow's parser reads faithfully. A column with any other is given as text.
ARROW_TYPES: dict[frozenset[ValueKind], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"integer", "long"}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"integer", "float"}): pa.float64(),
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"text"}): pa.string(),
}


class _FileScan(NamedTuple):
    kinds: dict[str, frozenset[ValueKind]]  # of each key's values
    spans: list[Span]  # one for each chunk


class _ChunkScan(NamedTuple):
    kinds: dict[str, set[ValueKind]]  # of each key's values
    rows: int


class JsonLinesTable(Table):
    """A JSON Lines `file`, with a column for each key. Spans count bytes, and a compressed file is one span."""

    reads_from_source = True

    def __init__(self, file: InputFile) -> None:
        self.file = file
        scan = _scan_file(file)
        self._spans = scan.spans
        if is_compressed(file.path) and scan.spans:
            rows = sum(span.rows for span in scan.spans)
            self._spans = [Span(0, scan.spans[-1].stop, rows)]
        self._rows_before = list(accumulate((span.rows for span in self._spans), initial=0))
        self._irregular = {name for name, kinds in scan.kinds.items() if kinds not in ARROW_TYPES}
        self.columns = {name: ARROW_TYPES.get(kinds, pa.string()) for name, kinds in scan.kinds.items()}
        nested = [name for name, kinds in scan.kinds.items() if "nested" in kinds]
        self.not_features = dict.fromkeys(nested, "holds nested values")

    def spans(self) -> list[Span]:
        """See `Table.spans`."""
        return self._spans

    def byte_ranges(self, span: Span, columns: Sequence[str]) -> list[list[ByteRange]]:
        """See `Table.byte_ranges`."""
        return [[stored_range(self.file, span.start, span.stop)]]

    def for_span(self, span: Span) -> Table:
        """See `Table.for_span`. The spans before it become one, which `describe_row` needs."""
        rows_before = self._rows_before[bisect_left(self._spans, span.start, key=attrgetter("start"))]
        part = copy(self)
        part._spans = [Span(0, span.start, rows_before), span]
        part._rows_before = [0, rows_before]
        return part

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """See `Table.read`. Arrow parses what it can, and Python's slower parser the rest."""
        schema = pa.schema([(name, self.columns[name]) for name in columns])
        suits_arrow = bool(columns) and self._irregular.isdisjoint(columns)
        for chunk in _chunks(self.source, span.start, span.stop):
            table = _parse_with_arrow(chunk.content, schema) if suits_arrow else None
            if table is not None:
                batch = record_batch(len(table), {name: table[name].combine_chunks() for name in columns})
            else:
                objects = _parse_with_python(self.file.path, chunk.content, lines_before=0)
                batch = record_batch(len(objects), {name: self._column(name, objects) for name in columns})
            if len(batch):
                yield batch

    def _column(self, name: str, objects: list[JsonObject]) -> pa.Array:
        values = [row.get(name) for row in objects]
        if name in self._irregular:
            values = [_as_text(value) for value in values]
        return pa.array(values, self.columns[name])


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _chunks(file: InputFile | RemoteFile, start: int, stop: int | None) -> Iterator[Chunk]:
    too_long = line_too_long(file.path, REMEDY)
    with open_bytes(file, "JSON Lines file") as stream:
        if start:  # a compressed stream cannot seek, even to where it is
            stream.seek(start)
        yield from read_chunks(stream, start, stop, chunk_bytes=CHUNK_BYTES, too_long=too_long)


@lru_cache(256)  # a job opens its input more than once
def _scan_file(file: InputFile) -> _FileScan:
    kinds_by_key: dict[str, frozenset[ValueKind]] = {}
    spans = []
    lines_before = 0
    for offset, content in _chunks(file, 0, None):
        scan = _scan_with_arrow(content)
        if scan is None:
            scan = _scan_objects(_parse_with_python(file.path, content, lines_before))
        for name, kinds in scan.kinds.items():
            kinds_by_key[name] = kinds_by_key.get(name, frozenset()) | kinds
        if len(kinds_by_key) > MAX_COLUMNS:
            break  # for the caller to refuse
        spans.append(Span(offset, offset + len(content), scan.rows))
        lines_before += content.count(b"\n")
    if not kinds_by_key:
        raise UserError(f"{file.path} is empty. Leave it out of the input.")
    return _FileScan(kinds_by_key, spans)


def _scan_with_arrow(content: bytes) -> _ChunkScan | None:
    """None if the chunk needs a closer look."""
    table = _parse_with_arrow(content, None)
    lines = content.strip().count(b"\n") + 1
    if table is None or len(table) != lines:  # Arrow also takes several objects on a line
        return None
    if any(_has_long_numbers(column) for column in table.columns):  # it may have rounded them
        return None
    return _ChunkScan({field.name: _kinds_of_type(field.type) for field in table.schema}, len(table))


def _has_long_numbers(column: pa.ChunkedArray) -> bool:
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    values = arrays.to_numbers(column.combine_chunks())
    return bool((abs(values) >= EXACT_IN_A_FLOAT).any())


def _kinds_of_type(type_: pa.DataType) -> set[ValueKind]:
    if pa.types.is_null(type_):
        return set()
    if pa.types.is_boolean(type_):
        return {"boolean"}
    if pa.types.is_integer(type_):
        return {"integer"}
    if pa.types.is_floating(type_):
        return {"float"}
    if pa.types.is_nested(type_):
        return {"nested"}
    return {"text"}  # also where Arrow took the text for a date


def _scan_objects(objects: list[JsonObject]) -> _ChunkScan:
    kinds_by_key: dict[str, set[ValueKind]] = {}
    for row in objects:
        for name, value in row.items():
            kinds = kinds_by_key.setdefault(name, set())
            if value is not None:
                kinds.add(_kind_of_value(value))
    return _ChunkScan(kinds_by_key, len(objects))


def _kind_of_value(value: object) -> ValueKind:
    match value:
        case bool():
            return "boolean"
        case int() if abs(value) < EXACT_IN_A_FLOAT:
            return "integer"
        case int() if abs(value) < 2**63:
            return "long"
        case int():
            return "too long"
        case float():
            return "float"
        case str():
            return "text"
    return "nested"


def _parse_with_arrow(content: bytes, schema: pa.Schema | None) -> pa.Table | None:
    """None where Arrow refuses: a key's type changes, or a value is NaN."""
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore" if schema else "infer"),
        )
    except pa.ArrowException:
        return None


def _parse_with_python(path: str, content: bytes, lines_before: int) -> list[JsonObject]:
    objects = []
    for number, line in enumerate(content.split(b"\n"), lines_before + 1):
        if not line.strip():
            continue
        try:
            value = DECODER.decode(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Line {number:,} of {path} is not JSON ({first_line(error)}). {REMEDY}"
            ) from None
        if not isinstance(value, dict):
            raise UserError(f"Line {number:,} of {path} is not a JSON object. {REMEDY}")
        objects.append(value)
    return objects
