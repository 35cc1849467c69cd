"""Stream batches into a Zarr group, with an array for each column.

Zarr has no null, so a column's type depends on all its values. The rows wait in an Arrow file until it is known.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import zarr

from flagfall.io.writers.column_types import require_flat_columns, without_dictionaries
from flagfall.io.writers.row_groups import open_file, row_groups, schema_and_row_groups
from flagfall.io.writers.spool import read_spool
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT, Array

CHUNK_ROWS = 1 << 18
SPOOL_NAME = "rows.arrows"


def write_zarr(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    """Write one or more `batches` to a Zarr group at `path`, and return the number of rows.

    A scratch file is left beside `path`, which should therefore lie in a temporary folder.
    """
    schema, groups = schema_and_row_groups(batches)
    require_flat_columns(schema, "Zarr")
    schema = without_dictionaries(schema)
    spool = path.with_name(SPOOL_NAME)
    dtypes = _spool_and_choose_dtypes(spool, schema, groups)

    root = zarr.create_group(str(path))
    arrays = [
        root.create_array(name, shape=(0,), chunks=(CHUNK_ROWS,), dtype=dtype, dimension_names=["row"])
        for name, dtype in zip(_array_names(schema.names), dtypes, strict=True)
    ]
    for group in row_groups(read_spool(spool)):
        for array, column in zip(arrays, group.columns, strict=True):
            array.append(_to_numpy(column, array.dtype))
    return int(arrays[0].shape[0])


def _spool_and_choose_dtypes(spool: Path, schema: pa.Schema, groups: Iterable[pa.Table]) -> list[Any]:
    """Write the rows to `spool`, and return for each column a NumPy type that holds all its values."""
    with_nulls: set[str] = set()
    with_long_integers: set[str] = set()
    with open_file(spool, "wb") as file, pa.ipc.new_stream(file, schema) as stream:
        for group in groups:
            stream.write_table(group.cast(schema))
            with_nulls.update(name for name in schema.names if group[name].null_count)
            with_long_integers.update(name for name in schema.names if _has_long_integers(group[name]))
    return [
        _dtype(field.type, field.name in with_nulls, field.name in with_long_integers) for field in schema
    ]


def _has_long_integers(column: pa.ChunkedArray) -> bool:
    """Whether the column has integers that a float would round."""
    if not pa.types.is_integer(column.type):
        return False
    extremes = pc.min_max(column).as_py().values()
    return any(value is not None and abs(value) > EXACT_IN_A_FLOAT for value in extremes)


def _array_names(column_names: list[str]) -> list[str]:
    """Distinct names that are safe for a folder, which is what Zarr makes of each array."""
    array_names: dict[str, None] = {}  # an ordered set
    for index, column_name in enumerate(column_names):
        name = column_name.replace("/", "_").replace("\\", "_").strip(".") or "_"
        clashes_with_column = name != column_name and name in column_names
        if clashes_with_column or name == "zarr.json":
            name = f"{name}_{index}"
        while name in array_names:
            name = f"{name}_{index}"
        array_names[name] = None
    return list(array_names)


def _dtype(type_: pa.DataType, has_nulls: bool, has_long_integers: bool) -> Any:
    """A null is stored as NaN, NaT or empty text, so integers and booleans with nulls change their type."""
    if pa.types.is_integer(type_):
        if not has_nulls:
            return "uint64" if pa.types.is_uint64(type_) else "int64"
        return str if has_long_integers else "float64"
    if pa.types.is_floating(type_):
        return "float64"
    if pa.types.is_boolean(type_) and not has_nulls:
        return bool
    if pa.types.is_duration(type_):
        return "timedelta64[us]"
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
        return "datetime64[us]"
    return str


def _to_numpy(column: pa.ChunkedArray, dtype: Any) -> Array:
    if dtype.kind in "TO":  # text
        column = column.cast(pa.string()).fill_null("")
    elif getattr(column.type, "tz", None):
        column = pc.local_timestamp(column)
    return column.to_numpy().astype(dtype)
