"""Choose the writer for an output by its suffix."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import pyarrow as pa

from flagfall.errors import UserError

Writer = Callable[[Path, Iterable[pa.RecordBatch]], int]


def writer_for(path: Path, threads: int = 1) -> Writer:
    """The writer for the format that the suffix of `path` names. A folder has none, and its parts are Parquet.

    Args:
        path: The output.
        threads: The most that one call may use to format text.

    Returns:
        A function that streams one or more batches to a path, and returns the number of rows.

    Raises:
        UserError: No writer has that suffix.
    """
    match path.suffix.lower():
        case ".csv":
            from flagfall.io.writers.csv import write_csv  # it loads pyarrow.compute

            return partial(write_csv, threads=threads)
        case ".parquet" | "":
            from flagfall.io.writers.parquet import write_parquet  # it loads pyarrow.parquet

            return write_parquet
        case ".zarr":
            from flagfall.io.writers.zarr import write_zarr  # it loads zarr

            return write_zarr
    raise UserError(
        f"Cannot tell the format of {path}. End its name with .csv, .parquet or .zarr, "
        "or give it no suffix for a folder of Parquet parts."
    )
