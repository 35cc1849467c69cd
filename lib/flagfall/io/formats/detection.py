"""Tell a file's format from its name, or else from its first bytes, and open it as a table."""

import re
from contextlib import nullcontext
from threading import Lock
from typing import Literal

from flagfall.errors import UserError
from flagfall.io.file_tree import FileTree
from flagfall.io.formats.array import ArrayTable
from flagfall.io.formats.arrow import FILE_MAGIC, STREAM_MAGIC, ArrowTable
from flagfall.io.formats.idx import conventional_labels_path, is_idx
from flagfall.io.formats.json_lines import JsonLinesTable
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
MAGIC_NUMBERS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"PARE": "parquet",  # encrypted
    FILE_MAGIC: "arrow",
    STREAM_MAGIC: "arrow",
    b"{": "json",
    b"ORC\n": "unsupported",
    b"ORC\x00": "unsupported",
    b"Obj\x01": "unsupported",  # Avro
    b"SEQ\x06": "unsupported",  # Hadoop's SequenceFile
}
MAX_MAGIC_BYTES = 8
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
PART_NAME = re.compile(r"\d+_\d+(_.*)?|part-.*|\d{8}_\d{6}_.*")  # as Hive, Spark and Trino name their files
FORMAT_NAMES = "Parquet, CSV, TSV, JSON Lines, Arrow, .npy, Zarr, IDX or image files"
LARGE_FILE_BYTES = 1 << 20
# Many files are opened at once. Of Parquet and CSV that reads little, but of the others it can read all.
_ONE_LARGE_FILE = Lock()


def format_by_name(path: str) -> Format | None:
    """The format that the suffix of `path` stands for, under any compression, or None if it is unknown."""
    if is_idx(path):
        return "array"
    name = split_name(path).name
    for format_, suffixes in SUFFIXES.items():
        if name.endswith(suffixes):
            return format_
    return None


def format_by_content(file: InputFile) -> Format | None:
    """The format that the first bytes of `file` show, or None if they show none, as in CSV."""
    with open_bytes(file, "file") as stream:
        first_bytes = stream.read(MAX_MAGIC_BYTES)
    for magic, format_ in MAGIC_NUMBERS.items():
        if first_bytes.startswith(magic):
            return format_
    return None


def is_zarr(path: str, tree: FileTree) -> bool:
    """Whether `path` in `tree` is the folder of a Zarr array or group, whatever it is named."""
    return tree.is_folder(path) and tree.holds(path, ZARR_METADATA)


def open_file(file: InputFile, options: ReadOptions) -> Table:
    """Open `file` with the reader for its format, which follows `options`.

    Raises:
        UserError: It cannot be read, or has over `MAX_COLUMNS` columns.
    """
    format_ = _detect_format(file)
    may_fill_memory = format_ not in ("parquet", "csv") and file.size > LARGE_FILE_BYTES
    with _ONE_LARGE_FILE if may_fill_memory else nullcontext():
        return _within_limit(_open_as(format_, file, options))


def open_zarr(store: InputFile, options: ReadOptions) -> Table:
    """Like `open_file`, for the folder of a Zarr `store`."""
    return _within_limit(_open_as("array", store, options))


def _within_limit(table: Table) -> Table:
    if len(table.columns) > MAX_COLUMNS:
        raise UserError(
            f"{table.file.path} has {len(table.columns):,} columns; the limit is {MAX_COLUMNS:,}. Save fewer."
        )
    return table


def _detect_format(file: InputFile) -> Format:
    # Not among the suffixes: in a folder, it is seldom a table.
    if split_name(file.path).name.endswith(".json"):
        return "json"
    return format_by_name(file.path) or format_by_content(file) or "csv"


def _open_as(format_: Format, file: InputFile, options: ReadOptions) -> Table:
    match format_:
        case "array":
            return ArrayTable(file, _labels_file(file.path, options))
        case "arrow":
            return ArrowTable(file)
        case "json":
            return JsonLinesTable(file)
        case "csv":
            from flagfall.io.formats.csv.reader import CsvTable  # it loads pyarrow.compute

            return CsvTable(file, options)
        case "image":
            from flagfall.io.formats.images import ImageFolder  # it loads Pillow

            return ImageFolder(str(as_path(file.path).parent), [file], options)
        case "parquet":
            from flagfall.io.formats.parquet import ParquetTable  # it loads pyarrow.parquet

            return ParquetTable(file)
        case "unsupported":
            raise UserError(f"{file.path} is not in a format that Flagfall reads. Save it as CSV or Parquet.")


def _labels_file(path: str, options: ReadOptions) -> InputFile | None:
    if options.labels:
        return InputFile.at(options.labels)
    labels_path = conventional_labels_path(path)
    if labels_path and as_path(labels_path).exists():
        return InputFile.at(labels_path)
    return None
