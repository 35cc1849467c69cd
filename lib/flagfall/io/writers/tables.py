"""Stream batches into a CSV, Parquet or Zarr file. Each writer returns the number of rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Threads
from flagfall.errors import UserError
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT
from flagfall.store.files import is_local

GROUP_ROWS = 1 << 20
GROUP_BYTES = 64 << 20
CSV_ROWS, CSV_BYTES = 1 << 14, 4 << 20  # formatted at once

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


def _is_only_arrows(type_: pa.DataType) -> bool:
    return (
        bool(getattr(type_, "tz", None))
        or pa.types.is_duration(type_)
        or isinstance(type_, pa.BaseExtensionType)
    )


def _decoded(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_


def _require_plain(schema: pa.Schema, format_name: str) -> None:
    for field in schema:
        if pa.types.is_nested(field.type) or isinstance(field.type, pa.BaseExtensionType):
            raise UserError(
                f"Column {field.name!r} holds {field.type}, which {format_name} cannot. "
                "Write a .parquet file, or leave the column out."
            )


def _write_parquet(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.parquet as pq

    (schema, groups), rows = _groups(batches), 0
    # Only Arrow's own schema keeps time zones and durations. It would also make categories of plain text.
    keeps_types = any(_is_only_arrows(field.type) for field in schema)
    if keeps_types:
        schema = pa.schema([field.with_type(_decoded(field.type)) for field in schema])
    # A dictionary pays for its time only on text, and statistics only on the rest.
    plain = [field.name for field in schema if pa.types.is_primitive(field.type)]
    options = {
        "use_dictionary": [name for name in schema.names if name not in plain],
        "write_statistics": plain,
        "column_encoding": {field.name: "DELTA_BINARY_PACKED" for field in schema if _counts_rows(field)},
        "write_batch_size": 1 << 14,
    }
    with (
        _created(path) as file,
        pq.ParquetWriter(file, schema, store_schema=keeps_types, **options) as writer,
    ):
        for group in groups:
            writer.write_table(group.cast(schema) if keeps_types else group)
            rows += len(group)
    return rows


def _write_csv(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    (schema, groups), rows = _groups(batches), 0
    _require_plain(schema, "CSV")
    names = _as_text(pa.array(schema.names)).to_pylist()
    with _created(path) as file, Threads() as threads:
        file.write(_csv_lines(pa.Table.from_batches([], schema).rename_columns(names), header=True))
        for group in groups:
            step = max(1, min(CSV_ROWS, CSV_BYTES * len(group) // max(group.nbytes, 1)))
            parts = [group.slice(start, step) for start in range(0, len(group), step)]
            for lines in threads.map("write", _csv_lines, parts, len(parts)):
                file.write(lines)
            rows += len(group)
    return rows


def _csv_lines(table: pa.Table, header: bool = False) -> pa.Buffer:
    import pyarrow.csv

    safe = [_as_text(column.combine_chunks()) for column in table.columns]
    if all(column.null_count for column in safe):
        safe[0] = _marking_empty_rows(safe)
    options, lines = pyarrow.csv.WriteOptions(include_header=header), pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.Table.from_arrays(safe, table.schema.names), lines, options)
    return lines.getvalue()


def _marking_empty_rows(columns: list[pa.Array]) -> pa.Array:
    """The first column, with `""` in each row that has no value. Readers skip a line of bare separators."""
    import pyarrow.compute as pc

    is_empty = reduce(pc.and_, (column.is_null() for column in columns))
    return pc.if_else(is_empty, "", columns[0].cast(pa.string())) if is_empty.true_count else columns[0]


def _as_text(column: pa.Array) -> pa.Array:
    from flagfall.io.writers.spreadsheet import with_guard  # it loads Arrow's compute functions

    if pa.types.is_dictionary(column.type):
        return _as_text(column.dictionary).take(column.indices)
    if pa.types.is_duration(column.type):  # as seconds, whatever its unit
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"), from_pandas=True)
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return with_guard(column) if is_text else column


def _write_zarr(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    """Zarr has no null, so a column's type depends on all its values. The rows wait in a file until it is known."""
    import zarr

    schema, groups = _groups(batches)
    _require_plain(schema, "Zarr")
    schema = pa.schema([field.with_type(_decoded(field.type)) for field in schema])
    waiting = path.with_name("rows.arrows")
    with_nulls: set[str] = set()
    with_long: set[str] = set()
    with _created(waiting) as file, pa.ipc.new_stream(file, schema) as stream:
        for group in groups:
            stream.write_table(group.cast(schema))
            with_nulls.update(name for name in schema.names if group[name].null_count)
            with_long.update(name for name in schema.names if _has_long_numbers(group[name]))

    root = zarr.create_group(str(path))
    arrays = []
    for field, name in zip(schema, _zarr_names(schema.names), strict=True):
        dtype = _zarr_type(field.type, field.name in with_nulls, field.name in with_long)
        arrays.append(
            root.create_array(name, shape=(0,), chunks=(1 << 18,), dtype=dtype, dimension_names=["row"])
        )
    with waiting.open("rb") as file:
        for group in _groups(pa.ipc.open_stream(file))[1]:
            for array, column in zip(arrays, group.columns, strict=True):
                array.append(_zarr_values(column, array.dtype))
    return int(arrays[0].shape[0])


def _has_long_numbers(column: pa.ChunkedArray) -> bool:
    import pyarrow.compute as pc

    if not pa.types.is_integer(column.type):
        return False
    return any(abs(end or 0) > EXACT_IN_A_FLOAT for end in pc.min_max(column).as_py().values())


def _zarr_names(names: list[str]) -> list[str]:
    """An array's name is also a folder's."""
    safe: dict[str, None] = {}
    for place, name in enumerate(names):
        folder = name.replace("/", "_").replace("\\", "_").strip(".") or "_"
        is_taken = folder in safe or folder == "zarr.json" or (folder != name and folder in names)
        safe[f"{folder}_{place}" if is_taken else folder] = None
    return list(safe)


def _zarr_type(type_: pa.DataType, has_nulls: bool, has_long_numbers: bool) -> Any:
    if pa.types.is_integer(type_) and not has_nulls:
        return "u8" if pa.types.is_uint64(type_) else "i8"
    if pa.types.is_floating(type_) or (pa.types.is_integer(type_) and not has_long_numbers):
        return "f8"
    if pa.types.is_boolean(type_) and not has_nulls:
        return bool
    if pa.types.is_duration(type_):
        return "m8[us]"
    return "M8[us]" if pa.types.is_timestamp(type_) or pa.types.is_date(type_) else str


def _zarr_values(column: pa.ChunkedArray, dtype: Any) -> Any:
    import pyarrow.compute as pc

    if dtype.kind in "TO":
        column = column.cast(pa.string()).fill_null("")
    elif getattr(column.type, "tz", None):
        column = pc.local_timestamp(column)
    return column.to_numpy().astype(dtype)
