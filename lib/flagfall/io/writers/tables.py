"""Choose the writer for an output file by its suffix."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from flagfall.errors import UserError

Writer = Callable[[Path, Iterable[pa.RecordBatch]], int]


def writer_for(path: Path) -> Writer:
    """The writer for the format that the suffix of `path` names.

    Returns:
        A function that streams one or more batches to a path, and returns the number of rows.

    Raises:
        UserError: No writer has that suffix.
    """
    match path.suffix.lower():
        case ".csv":
            from flagfall.io.writers.csv import write_csv  # it loads pyarrow.compute

            return write_csv
        case ".parquet":
            from flagfall.io.writers.parquet import write_parquet  # it loads pyarrow.parquet

            return write_parquet
        case ".zarr":
            from flagfall.io.writers.zarr import write_zarr  # it loads zarr

            return write_zarr
    raise UserError(f"Cannot tell the format of {path}. End its name with .csv, .parquet or .zarr.")
