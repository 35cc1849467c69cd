"""From the user's paths, folders and globs to surveyed tables."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from flagfall.errors import UserError, suggest
from flagfall.sources.parquet import ParquetTable
from flagfall.sources.sample_trips import SAMPLE_TRIPS, SampleTrips
from flagfall.sources.table import InputFile, Table

SUFFIXES = (".parquet", ".parq", ".pq")


def absolute(location: str) -> str:
    """The input as a job records it, so that the job can be run again from anywhere."""
    return location if location == SAMPLE_TRIPS else os.path.abspath(Path(location).expanduser())  # noqa: PTH100


def find_tables(locations: Sequence[str]) -> list[Table]:
    """Every table named, in order. A file that is named twice is read once."""
    paths = dict.fromkeys(path for location in locations for path in _expand(absolute(location)))
    return [open_table(path) for path in paths]


def open_table(path: str) -> Table:
    if path == SAMPLE_TRIPS:
        return SampleTrips()
    try:
        status = Path(path).stat()
    except OSError as error:
        raise UserError(
            f"Cannot open {path}: {error.strerror}. Put it back, or correct the input."
        ) from error
    return ParquetTable(InputFile(path, status.st_size, status.st_mtime_ns))


def _expand(location: str) -> list[str]:
    path = Path(location)
    if location == SAMPLE_TRIPS or path.is_file():
        return [location]
    if path.is_dir():
        if files := list(_tables_under(path)):
            return files
        raise UserError(f"The folder {path} holds no Parquet files. Name a folder that does, or a file.")
    if not glob.has_magic(location):
        neighbours = [entry.name for entry in path.parent.glob("[!.]*")]
        advice = suggest(path.name, neighbours) if neighbours else "Check the path."
        raise UserError(f"{path} does not exist. {advice}")
    matches = [Path(match) for match in sorted(glob.glob(location, recursive=True))]  # noqa: PTH207
    files = [file for match in matches for file in _tables_under(match)]
    if not files:
        raise UserError(f"No Parquet files match {location}. Check the pattern and the folder.")
    return files


def _tables_under(path: Path) -> Iterator[str]:
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            # Spark and Dask keep bookkeeping and unfinished files under these prefixes.
            if not entry.name.startswith((".", "_")):
                yield from _tables_under(entry)
    elif path.suffix.lower() in SUFFIXES:
        yield str(path)
