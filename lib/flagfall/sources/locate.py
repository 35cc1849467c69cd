"""From the user's paths, folders, globs, URLs and catalogue names to surveyed tables."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from flagfall.errors import UserError, suggest
from flagfall.events import Listener, ignore
from flagfall.sources import catalogue
from flagfall.sources.array_tables import IDX_NAME, ArrayTable, usual_labels
from flagfall.sources.sample_trips import SAMPLE_TRIPS, SampleTrips
from flagfall.sources.streams import open_bytes, split_name
from flagfall.sources.table import MOST_COLUMNS, InputFile, ReadOptions, Table
from flagfall.store.files import as_path, reaching

PARQUET, TEXT, IMAGES = (".parquet", ".parq", ".pq"), (".csv", ".tsv", ".tab"), (".png", ".jpg", ".jpeg")
FORMATS = "Parquet, CSV, TSV, .npy, Zarr, IDX or image files"
SPREADSHEETS = (".xls", ".xlsx", ".ods", ".json", ".jsonl", ".npz", ".pkl", ".feather")


def absolute(location: str) -> str:
    """The input as a job records it, so that the job can be run again from anywhere."""
    if location == SAMPLE_TRIPS or catalogue.is_name(location):
        return location
    return str(as_path(location)) if "://" in location else os.path.abspath(Path(location).expanduser())  # noqa: PTH100


def find_tables(locations: Sequence[str], options: ReadOptions, listener: Listener = ignore) -> list[Table]:
    """Every table named, in order. A file that is named twice is read once."""
    paths: dict[str, None] = {}
    for location in map(absolute, locations):
        with reaching(location):
            paths |= dict.fromkeys(_expand(location, listener))
    if options.labels and len(paths) > 1:
        raise UserError(f"data.labels goes with one array, but the input has {len(paths):,} files. Name one.")
    return [open_table(path, options) for path in paths]


def open_table(path: str, options: ReadOptions) -> Table:
    table = SampleTrips() if path == SAMPLE_TRIPS else _by_format(path, options)
    if len(table.columns) > MOST_COLUMNS:
        raise UserError(
            f"{path} has {len(table.columns):,} columns; the limit is {MOST_COLUMNS:,}. Save fewer."
        )
    return table


def _by_format(path: str, options: ReadOptions) -> Table:
    name, place = split_name(path)[0], as_path(path)
    if name.endswith(".npy") or IDX_NAME.search(name) or _is_zarr(place):
        usual = usual_labels(path)
        labels = options.labels or (usual if usual != path and as_path(usual).exists() else None)
        return ArrayTable(InputFile.at(path), InputFile.at(labels) if labels else None)
    if place.is_dir() or name.endswith(IMAGES):
        from flagfall.sources.image_folder import ImageFolder

        images = [InputFile.at(each) for each in _files_under(place) if each.lower().endswith(IMAGES)]
        return ImageFolder(path if place.is_dir() else str(place.parent), images, options.image_shape)
    if name.endswith(SPREADSHEETS):
        raise UserError(f"{path} is not in a format that Flagfall reads. Save it as CSV or Parquet.")
    if name.endswith(PARQUET) or (not name.endswith(TEXT) and _begins_like_parquet(path)):
        from flagfall.sources.parquet import ParquetTable

        return ParquetTable(InputFile.at(path))
    from flagfall.sources.csv_table import CsvTable

    return CsvTable(InputFile.at(path), options)


def _begins_like_parquet(path: str) -> bool:
    with open_bytes(path, "file") as stream:
        return stream.read(4) == b"PAR1"


def _expand(location: str, listener: Listener) -> list[str]:
    if catalogue.is_name(location):
        return [str(path) for path in catalogue.fetch(location, listener) if "labels-idx1" not in path.name]
    path = as_path(location)
    if location == SAMPLE_TRIPS or path.is_file():
        return [location]
    if path.is_dir():
        if tables := _tables_in(path):
            return tables
        raise UserError(f"The folder {path} holds no {FORMATS}. Name a folder that does, or a file.")
    if not glob.has_magic(location):
        neighbours = [entry.name for entry in path.parent.glob("[!.]*")] if path.parent.is_dir() else []
        advice = suggest(path.name, [*neighbours, *catalogue.NAMES]) if neighbours else "Check the path."
        raise UserError(f"{path} does not exist. {advice}")
    if "://" in location:
        matches = [as_path(path.fs.unstrip_protocol(each)) for each in sorted(path.fs.glob(path.path))]  # type: ignore[attr-defined]
    else:
        matches = [Path(each) for each in sorted(glob.glob(location, recursive=True))]  # noqa: PTH207
    files = [each for match in matches for each in _files_under(match)]
    if not (tables := _tables_among(files, also=Path(location).suffix.lower())):
        raise UserError(f"No {FORMATS} match {location}. Check the pattern and the folder.")
    return tables


def _tables_in(folder: Path) -> list[str]:
    files = list(_files_under(folder))
    tables, images = _tables_among(files), sum(file.lower().endswith(IMAGES) for file in files)
    return [str(folder)] if images > len(tables) else tables


def _tables_among(files: list[str], also: str = "") -> list[str]:
    """`also` is a suffix that the user asked for."""
    suffixes = (*PARQUET, *TEXT, ".npy", ".zarr", *[also] * (also[1:].isalnum() and also not in IMAGES))
    names = {file: split_name(file)[0] for file in files}
    return [
        file
        for file, name in names.items()
        if name.endswith(suffixes)
        or ("images" in name and IDX_NAME.search(name))
        or ("." not in name and _is_zarr(as_path(file)))
    ]


def _files_under(path: Path) -> Iterator[str]:
    if path.is_dir() and not _is_zarr(path):
        for entry in sorted(path.iterdir()):
            # Spark and Dask keep bookkeeping and unfinished files under these prefixes.
            hidden = (
                entry.name.startswith((".", "_")) and not entry.name.lower().endswith(IMAGES)
            ) or entry.name.startswith(".")
            if not hidden and not (entry / "result.json").exists():  # a run folder is no input
                yield from _files_under(entry)
    else:
        yield str(path)


def _is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))
