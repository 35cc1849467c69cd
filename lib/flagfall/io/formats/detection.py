"""Tell a file's format from its name, or else from its first bytes, and open it as a table."""

import re
from pathlib import Path
from typing import Literal

from flagfall.errors import UserError
from flagfall.io.formats.array import IDX_NAME, ArrayTable, usual_labels
from flagfall.io.streams import open_bytes, split_name
from flagfall.io.table import MAX_COLUMNS, InputFile, ReadOptions, Table
from flagfall.store.files import as_path

Format = Literal["parquet", "csv", "json", "arrow", "array", "image", "unsupported"]

SUFFIXES: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".parq", ".pq", ".parquet.gzip", ".parquet.snappy"),
    "csv": (".csv", ".tsv", ".tab"),
    "json": (".jsonl", ".ndjson"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "array": (".npy", ".zarr"),
    "image": (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"),
    "unsupported": (".xls", ".xlsx", ".ods", ".npz", ".pkl", ".orc", ".avro", ".rds", ".rdata"),
}
FIRST_BYTES: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"PARE": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"{": "json",
    b"ORC\n": "unsupported",
    b"ORC\x00": "unsupported",
    b"Obj\x01": "unsupported",
    b"SEQ\x06": "unsupported",
}
PART_NAME = re.compile(r"\d+_\d+(_.*)?|part-.*|\d{8}_\d{6}_.*")  # as Hive, Spark and Trino name their files
FORMATS = "Parquet, CSV, TSV, JSON Lines, Arrow, .npy, Zarr, IDX or image files"


def format_by_name(path: str) -> Format | None:
    name = split_name(path)[0]
    if IDX_NAME.search(name):
        return "array"
    return next((each for each, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def format_by_content(path: str) -> Format | None:
    with open_bytes(path, "file") as stream:
        first = stream.read(8)
    return next((each for magic, each in FIRST_BYTES.items() if first.startswith(magic)), None)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def open_file(path: str, options: ReadOptions) -> Table:
    """A file, or a Zarr store."""
    table = _by_format(path, options)
    if len(table.columns) > MAX_COLUMNS:
        raise UserError(
            f"{path} has {len(table.columns):,} columns; the limit is {MAX_COLUMNS:,}. Save fewer."
        )
    return table


def _by_format(path: str, options: ReadOptions) -> Table:
    """Each reader is imported only when it is needed, because Arrow's parts are slow to load."""
    file = InputFile.at(path)
    found = "array" if is_zarr(as_path(path)) else format_by_name(path)
    if found is None and split_name(path)[0].endswith(".json"):
        found = "json"
    match found or format_by_content(path):
        case "array":
            usual = usual_labels(path)
            labels = options.labels or (usual if usual != path and as_path(usual).exists() else None)
            return ArrayTable(file, InputFile.at(labels) if labels else None)
        case "image":
            from flagfall.io.formats.images import ImageFolder

            return ImageFolder(str(as_path(path).parent), [file], options)
        case "parquet":
            from flagfall.io.formats.parquet import ParquetTable

            return ParquetTable(file)
        case "arrow":
            from flagfall.io.formats.arrow import ArrowTable

            return ArrowTable(file)
        case "json":
            from flagfall.io.formats.json_lines import JsonLinesTable

            return JsonLinesTable(file)
        case "unsupported":
            raise UserError(f"{path} is not in a format that Flagfall reads. Save it as CSV or Parquet.")
    from flagfall.io.formats.csv.reader import CsvTable

    return CsvTable(file, options)
