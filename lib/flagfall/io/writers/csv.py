"""Stream batches into a CSV file, and join such files."""

import shutil
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from flagfall.engine.passes import Threads, usable_cores
from flagfall.io.writers.column_types import require_flat_columns
from flagfall.io.writers.row_groups import open_file, schema_and_row_groups
from flagfall.io.writers.spreadsheet import with_guard

# The most that a thread formats at once.
SLICE_ROWS = 1 << 14
SLICE_BYTES = 4 << 20
SECONDS_PER_SLICE = 1  # a high guess, so that each slice is a task of its own
COPY_BYTES = 1 << 20


def write_csv(path: Path, batches: Iterable[pa.RecordBatch], threads: int = 1) -> int:
    """Write one or more `batches` to a CSV file at `path`, formatted by up to so many `threads`. Returns the rows."""
    schema, groups = schema_and_row_groups(batches)
    require_flat_columns(schema, "CSV")
    rows = 0
    with open_file(path, "wb") as file, Threads(min(threads, usable_cores())) as pool:
        file.write(_header_line(schema))
        for group in groups:
            slices = _slices(group)
            for lines in pool.map("write", _format_lines, slices, len(slices) * SECONDS_PER_SLICE):
                file.write(lines)
            rows += len(group)
    return rows


def join_csv(path: Path, pieces: Iterable[Path]) -> None:
    """Join at `path` some `pieces` that `write_csv` wrote with the same columns. Each is deleted once it is copied."""
    with path.open("wb") as file:
        for index, piece in enumerate(pieces):
            with piece.open("rb") as text:
                if index:
                    _skip_header(text)
                shutil.copyfileobj(text, file, COPY_BYTES)
            piece.unlink()


def _skip_header(text: IO[bytes]) -> None:
    """A name can hold a line break, but only between quotes."""
    quotes = text.readline().count(b'"')
    while quotes % 2 and (line := text.readline()):
        quotes += line.count(b'"')


def _header_line(schema: pa.Schema) -> pa.Buffer:
    names = with_guard(pa.array(schema.names)).to_pylist()
    no_rows = pa.Table.from_batches([], schema).rename_columns(names)
    return _format_lines(no_rows, include_header=True)


def _slices(group: pa.Table) -> list[pa.Table]:
    rows_that_fit = SLICE_BYTES * len(group) // max(group.nbytes, 1)
    step = max(1, min(SLICE_ROWS, rows_that_fit))
    return [group.slice(start, step) for start in range(0, len(group), step)]


def _format_lines(table: pa.Table, include_header: bool = False) -> pa.Buffer:
    columns = [_writable(column.combine_chunks()) for column in table.columns]
    if all(column.null_count for column in columns):
        columns[0] = _mark_empty_rows(columns)
    lines = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=include_header)
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, table.schema.names), lines, options)
    return lines.getvalue()


def _mark_empty_rows(columns: list[pa.Array]) -> pa.Array:
    """The first column, with `""` in each row that has no value. Readers skip a line of bare separators."""
    is_empty = reduce(pc.and_, (column.is_null() for column in columns))
    if not is_empty.true_count:
        return columns[0]
    return pc.if_else(is_empty, "", columns[0].cast(pa.string()))


def _writable(column: pa.Array) -> pa.Array:
    """The column with dictionaries decoded, durations in seconds, and text that no spreadsheet will run."""
    if pa.types.is_dictionary(column.type):
        return _writable(column.dictionary).take(column.indices)
    if pa.types.is_duration(column.type):
        seconds = column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return pa.array(seconds, from_pandas=True)  # NaN becomes null
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return with_guard(column)
    return column
