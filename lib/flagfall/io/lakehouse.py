"""Folders whose log, and not their listing, says which files hold the table."""

from pathlib import Path
from typing import TYPE_CHECKING

from flagfall.errors import UserError, first_line
from flagfall.io.hive import hive_values
from flagfall.store.files import as_path, is_local

if TYPE_CHECKING:
    from deltalake import DeltaTable

DELTA_LOG = "_delta_log"
EXPORT = "Write its current rows to plain Parquet files with its own tools, and give those"


def current_files(folder: Path, entries: set[str]) -> list[str] | None:
    """The files of the table's latest version, or None for an ordinary folder. `entries` are the names in it."""
    if DELTA_LOG in entries:
        return _delta_files(folder)
    if ".hoodie" in entries:
        raise UserError(f"{folder} is an Apache Hudi table, whose files include old rows. {EXPORT}.")
    if "metadata" in entries and _is_iceberg(folder):
        raise UserError(f"{folder} is an Apache Iceberg table, whose files include old rows. {EXPORT}.")
    return None


def table_folder(folder: Path) -> Path:
    """Where the log would lie if this were a folder of a table's files, such as a partition."""
    while "=" in folder.name or folder.name == DELTA_LOG:
        folder = folder.parent
    is_of_iceberg = folder.name == "data" and (folder.parent / "metadata").is_dir()
    return folder.parent if is_of_iceberg and _is_iceberg(folder.parent) else folder


def current_files_in(folder: Path) -> set[str] | None:
    entries = {name for name in (DELTA_LOG, ".hoodie", "metadata") if (folder / name).is_dir()}
    files = current_files(folder, entries)
    return None if files is None else set(files)


def _is_iceberg(folder: Path) -> bool:
    return any((folder / "metadata").glob("*.metadata.json*"))


def _delta_files(folder: Path) -> list[str]:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise UserError(
            f"{folder} is a Delta table, which needs the deltalake package. Install Flagfall with its [delta] extra."
        ) from None
    try:
        table = DeltaTable(str(folder))
        _refuse_unsupported(folder, table)
        files = sorted(str(as_path(uri)) for uri in table.file_uris())
    except (DeltaError, OSError) as error:
        raise UserError(
            f"Cannot read the log of the Delta table {folder}: {first_line(error)}. {EXPORT}."
        ) from error
    if is_local(folder):  # the package resolves links, and the input is named as the user named it
        files = [file.replace(str(folder.resolve()), str(folder), 1) for file in files]
    partitions = set(table.metadata().partition_columns)
    if not all(partitions <= hive_values(file).keys() for file in files):
        raise UserError(f"The Delta table {folder} keeps its partitions' values only in its log. {EXPORT}.")
    return files


def _refuse_unsupported(folder: Path, table: "DeltaTable") -> None:
    settings = table.metadata().configuration
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise UserError(
            f"The Delta table {folder} uses column mapping, which Flagfall does not read. {EXPORT}."
        )
    if "deletionVectors" in (table.protocol().reader_features or ()) and _has_deletion_vectors(table):
        raise UserError(
            f"The Delta table {folder} marks deleted rows in deletion vectors, which Flagfall does not read. "
            "Rewrite its files with REORG TABLE ... APPLY (PURGE)."
        )


def _has_deletion_vectors(table: "DeltaTable") -> bool:
    if not hasattr(table, "deletion_vectors"):
        return True  # older releases of the package cannot tell
    return any(batch.num_rows for batch in table.deletion_vectors())
