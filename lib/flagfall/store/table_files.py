"""Stream batches into a CSV, Parquet or Zarr file. Each writer returns the number of rows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from flagfall.errors import UserError

GROUP_ROWS = 1 << 20
GROUP_BYTES = 64 << 20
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


def _write_parquet(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.parquet as pq

    (schema, groups), rows = _groups(batches), 0
    # Only text repeats enough for a dictionary to pay for the time it takes.
    repeating = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    with (
        path.open("wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=repeating, store_schema=False) as writer,
    ):
        for group in groups:
            writer.write_table(group)
            rows += len(group)
    return rows


def _write_csv(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import pyarrow.csv

    rows = 0
    with path.open("wb") as file:
        for number, batch in enumerate(batches):
            names = _as_text(pa.array(batch.schema.names)).to_pylist() if number == 0 else batch.schema.names
            safe = pa.RecordBatch.from_arrays([_as_text(column) for column in batch.columns], names)
            pyarrow.csv.write_csv(safe, file, pyarrow.csv.WriteOptions(include_header=number == 0))
            rows += len(batch)
    return rows


def _as_text(column: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    if pa.types.is_dictionary(column.type):
        return _as_text(column.dictionary).take(column.indices)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, FORMULA, r"'\1", max_replacements=1)
    return column


def _write_zarr(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    import zarr

    (schema, groups), rows = _groups(batches), 0
    root, columns = zarr.create_group(str(path)), []
    for field in schema:
        integer = pa.types.is_integer(field.type) and not field.nullable
        number = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        dtype = (
            "i8" if integer else "f8" if number else "M8[us]" if pa.types.is_timestamp(field.type) else str
        )
        name = field.name.replace("/", "_").strip(".") or "_"
        columns.append(
            root.create_array(name, shape=(0,), chunks=(1 << 18,), dtype=dtype, dimension_names=["row"])
        )
    for group in groups:
        for array, column in zip(columns, group.columns, strict=True):
            values = column.cast(pa.string()).fill_null("") if array.dtype.kind in "TO" else column
            array.append(values.to_numpy().astype(array.dtype))
        rows += len(group)
    return rows
