"""Stream batches into a CSV, Parquet or Zarr file. Each writer returns the number of rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.store.files import is_local

GROUP_ROWS = 1 << 20
GROUP_BYTES = 64 << 20
CSV_ROWS = 1 << 14
# A spreadsheet would run such text as a formula. A plain signed number is left as it is.
FORMULA = r"^([=@\t\r]|[+-].*[^0-9.eE+-]|[+-].*[0-9.][+-])"

Writer = Callable[[Path, Iterable[pa.RecordBatch]], int]


def writer_for(path: Path) -> Writer:
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".zarr": _write_zarr}
    if path.suffix.lower() not in writers:
        raise UserError(f"Cannot tell the format of {path}. End its name with .csv, .parquet or .zarr.")
    return writers[path.suffix.lower()]


def _groups(batches: Iterable[pa.RecordBatch]) -> tuple[pa.Schema, Iterator[pa.Table]]:

    def gather() -> Iterator[pa.Table]:
        held, rows, size = [], 0, 0
        for batch in batches:
            held.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= GROUP_ROWS or size >= GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held, rows, size = [], 0, 0
        if held:
            yield pa.Table.from_batches(held)

    groups = gather()
    first = next(groups)
    return first.schema, chain([first], groups)


def _created(path: Path) -> Any:
    """Arrow's own file where it can be, because each write to Python's waits for the GIL."""
    return pa.OSFile(str(path), "wb") if is_local(path) else path.open("wb")


def _counts_rows(field: pa.Field) -> bool:
    return pa.types.is_integer(field.type) and not field.nullable


def _write_parquet(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.parquet as pq

    (schema, groups), rows = _groups(batches), 0
    # A dictionary pays for its time only on text, and statistics only on the rest.
    plain = [field.name for field in schema if pa.types.is_primitive(field.type)]
    options = {
        "use_dictionary": [name for name in schema.names if name not in plain],
        "write_statistics": plain,
        "column_encoding": {field.name: "DELTA_BINARY_PACKED" for field in schema if _counts_rows(field)},
        "write_batch_size": 1 << 14,
    }
    with _created(path) as file, pq.ParquetWriter(file, schema, store_schema=False, **options) as writer:
        for group in groups:
            writer.write_table(group)
            rows += len(group)
    return rows


def _write_csv(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    (schema, groups), rows = _groups(batches), 0
    names = _as_text(pa.array(schema.names)).to_pylist()
    with _created(path) as file, Threads() as threads:
        file.write(_csv_lines(pa.Table.from_batches([], schema).rename_columns(names), header=True))
        for group in groups:
            parts = [group.slice(start, CSV_ROWS) for start in range(0, len(group), CSV_ROWS)]
            for lines in threads.map("write", _csv_lines, parts, len(parts)):
                file.write(lines)
            rows += len(group)
    return rows


def _csv_lines(table: pa.Table, header: bool = False) -> pa.Buffer:
    import pyarrow.csv

    safe = [_as_text(column.combine_chunks()) for column in table.columns]
    options, lines = pyarrow.csv.WriteOptions(include_header=header), pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.Table.from_arrays(safe, table.schema.names), lines, options)
    return lines.getvalue()


def _as_text(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        return _as_text(column.dictionary).take(column.indices)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, FORMULA, r"'\1", max_replacements=1)
    return column


def _zarr_type(field: pa.Field) -> Any:
    if _counts_rows(field):
        return "i8"
    if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
        return "f8"
    return "M8[us]" if pa.types.is_timestamp(field.type) else str


def _write_zarr(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import zarr

    (schema, groups), rows = _groups(batches), 0
    root, columns = zarr.create_group(str(path)), []
    for field in schema:
        name, dtype = field.name.replace("/", "_").strip(".") or "_", _zarr_type(field)
        columns.append(
            root.create_array(name, shape=(0,), chunks=(1 << 18,), dtype=dtype, dimension_names=["row"])
        )
    for group in groups:
        for array, column in zip(columns, group.columns, strict=True):
            values = column.cast(pa.string()).fill_null("") if array.dtype.kind in "TO" else column
            array.append(values.to_numpy().astype(array.dtype))
        rows += len(group)
    return rows
