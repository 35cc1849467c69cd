"""JSON Lines: one object to a line. Any line may bring a new key or type, so opening a file reads it all."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json

from flagfall.errors import UserError, first_line
from flagfall.io import arrays
from flagfall.io.formats.csv.syntax import LONGEST_LINE
from flagfall.io.streams import open_bytes, split_name
from flagfall.io.table import MAX_COLUMNS, InputFile, Span, Table, record_batch
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT

CHUNK_BYTES = 4 << 20
REMEDY = "Save it as JSON Lines, with one object on each line."
DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes a missing number as NaN
# What Arrow's parser reads faithfully. Any other mix of kinds is given as text.
ARROW_TYPES = {
    frozenset(): pa.null(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"integer", "long"}): pa.int64(),
    frozenset({"long"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"integer", "float"}): pa.float64(),
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"text"}): pa.string(),
}


class Contents(NamedTuple):
    kinds: dict[str, frozenset[str]]  # of each key's values
    chunks: list[Span]


class JsonLinesTable(Table):
    """Spans count bytes. A compressed file is one span."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        kinds, self._spans = _scan(file)
        if split_name(file.path)[1] and self._spans:
            self._spans = [Span(0, self._spans[-1].stop, sum(span.rows for span in self._spans))]
        self._irregular = {name for name, each in kinds.items() if each not in ARROW_TYPES}
        self.columns = {name: ARROW_TYPES.get(each, pa.string()) for name, each in kinds.items()}
        self.not_features = {name: "holds nested values" for name, each in kinds.items() if "nested" in each}

    def spans(self) -> list[Span]:
        return self._spans

    def read(self, span: Span, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(name, self.columns[name]) for name in columns])
        suits_arrow = columns and self._irregular.isdisjoint(columns)
        for _, chunk in _chunks(self.file.path, span.start, span.stop):
            if suits_arrow and (table := _by_arrow(chunk, schema)) is not None:
                batch = record_batch(len(table), {name: table[name].combine_chunks() for name in columns})
            else:
                objects = _objects(self.file.path, chunk, 0)
                batch = record_batch(len(objects), {name: self._column(name, objects) for name in columns})
            if len(batch):
                yield batch

    def _column(self, name: str, objects: list[dict[str, Any]]) -> pa.Array:
        values = [each.get(name) for each in objects]
        if name in self._irregular:
            values = [
                each if isinstance(each, str | None) else json.dumps(each, ensure_ascii=False)
                for each in values
            ]
        return pa.array(values, self.columns[name])


@lru_cache(256)  # a job opens its input more than once
def _scan(file: InputFile) -> Contents:
    kinds: dict[str, set[str]] = {}
    chunks, lines = [], 0
    for offset, chunk in _chunks(file.path, 0, None):
        rows, found = _kinds_by_arrow(chunk) or _kinds_one_by_one(_objects(file.path, chunk, lines))
        for name, each in found.items():
            kinds.setdefault(name, set()).update(each)
        if len(kinds) > MAX_COLUMNS:
            break  # for the caller to refuse
        chunks.append(Span(offset, offset + len(chunk), rows))
        lines += chunk.count(b"\n")
    if not kinds:
        raise UserError(f"{file.path} is empty. Leave it out of the input.")
    return Contents({name: frozenset(each) for name, each in kinds.items()}, chunks)


def _chunks(path: str, offset: int, stop: int | None) -> Iterator[tuple[int, bytes]]:
    """Whole lines, each lot with its offset."""
    held = b""
    with open_bytes(path, "JSON Lines file") as stream:
        if offset:
            stream.seek(offset)
        while more := stream.read(
            CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - offset - len(held))
        ):
            held += more
            if end := held.rfind(b"\n") + 1:
                yield offset, held[:end]
                offset, held = offset + end, held[end:]
            elif len(held) > LONGEST_LINE:
                raise UserError(
                    f"{path} has a line of over {LONGEST_LINE >> 20} MB, which is the limit. {REMEDY}"
                )
    if held:
        yield offset, held


def _by_arrow(chunk: bytes, schema: pa.Schema | None) -> pa.Table | None:
    """None where Arrow refuses: a key's type changes, or a value is NaN."""
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(chunk),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore" if schema else "infer"),
        )
    except pa.ArrowException:
        return None


def _kinds_by_arrow(chunk: bytes) -> tuple[int, dict[str, set[str]]] | None:
    """The rows, and each key's kinds. None if the chunk needs a closer look."""
    table = _by_arrow(chunk, None)
    if table is None or len(table) != chunk.strip().count(b"\n") + 1:
        return None
    kinds: dict[str, set[str]] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        type_ = column.type
        if pa.types.is_integer(type_) or pa.types.is_floating(type_):
            if (abs(arrays.to_numbers(column.combine_chunks())) >= EXACT_IN_A_FLOAT).any():
                return None
            kinds[name] = {"integer" if pa.types.is_integer(type_) else "float"}
        elif pa.types.is_nested(type_):
            kinds[name] = {"nested"}
        else:
            kinds[name] = (
                set() if pa.types.is_null(type_) else {"boolean" if pa.types.is_boolean(type_) else "text"}
            )
    return len(table), kinds


def _kinds_one_by_one(objects: list[dict[str, Any]]) -> tuple[int, dict[str, set[str]]]:
    kinds: dict[str, set[str]] = {}
    for each in objects:
        for name, value in each.items():
            found = kinds.setdefault(name, set())
            if value is not None:
                found.add(_kind(value))
    return len(objects), kinds


def _kind(value: object) -> str:
    match value:
        case bool():
            return "boolean"
        case int():
            return (
                "integer" if abs(value) < EXACT_IN_A_FLOAT else "long" if abs(value) < 2**63 else "too long"
            )
        case float():
            return "float"
        case str():
            return "text"
    return "nested"


def _objects(path: str, chunk: bytes, lines_before: int) -> list[dict[str, Any]]:
    objects = []
    for number, line in enumerate(chunk.split(b"\n"), lines_before + 1):
        if not line.strip():
            continue
        try:
            found = DECODER.decode(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Line {number:,} of {path} is not JSON ({first_line(error)}). {REMEDY}"
            ) from None
        if not isinstance(found, dict):
            raise UserError(f"Line {number:,} of {path} is not a JSON object. {REMEDY}")
        objects.append(found)
    return objects
