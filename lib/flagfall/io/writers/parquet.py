"""Stream batches into a Parquet file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.io.writers.column_types import without_dictionaries
from flagfall.io.writers.row_groups import open_file, schema_and_row_groups

VALUES_ENCODED_AT_ONCE = 1 << 14


def write_parquet(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    """Write one or more `batches` to a Parquet file at `path`, and return the number of rows."""
    schema, groups = schema_and_row_groups(batches)
    # Only a stored Arrow schema keeps some types. But a reader would then make categories of dictionary text.
    stores_schema = any(_needs_arrow_schema(field.type) for field in schema)
    if stores_schema:
        schema = without_dictionaries(schema)

    rows = 0
    with (
        open_file(path, "wb") as file,
        pq.ParquetWriter(file, schema, store_schema=stores_schema, **_encoding_options(schema)) as writer,
    ):
        for group in groups:
            writer.write_table(group.cast(schema) if stores_schema else group)
            rows += len(group)
    return rows


def _needs_arrow_schema(type_: pa.DataType) -> bool:
    has_time_zone = bool(getattr(type_, "tz", None))
    return has_time_zone or pa.types.is_duration(type_) or isinstance(type_, pa.BaseExtensionType)


def _encoding_options(schema: pa.Schema) -> dict[str, Any]:
    """A dictionary pays for its time only on text, and statistics only on the rest."""
    primitive = [field.name for field in schema if pa.types.is_primitive(field.type)]
    others = [field.name for field in schema if not pa.types.is_primitive(field.type)]
    return {
        "use_dictionary": others,
        "write_statistics": primitive,
        "column_encoding": {field.name: "DELTA_BINARY_PACKED" for field in schema if _is_row_number(field)},
        "write_batch_size": VALUES_ENCODED_AT_ONCE,
    }


def _is_row_number(field: pa.Field) -> bool:
    """The output's row numbers are marked by being integers that cannot be null."""
    return pa.types.is_integer(field.type) and not field.nullable
