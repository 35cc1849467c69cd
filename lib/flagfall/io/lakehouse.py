"""Lakehouse tables: folders whose log, and not their listing, says which files hold the current rows.

Delta tables are read. Hudi and Iceberg tables are refused, because reading all their files would be wrong.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from flagfall.errors import UserError, first_line
from flagfall.io.file_tree import FileTree, child
from flagfall.io.hive import hive_values
from flagfall.store.files import as_path, is_local

if TYPE_CHECKING:
    from deltalake import DeltaTable

DELTA_LOG = "_delta_log"
HUDI_LOG = ".hoodie"
ICEBERG_LOG = "metadata"
REMEDY = "Write its current rows to plain Parquet files with its own tools, and give those."


def current_files(folder: Path, entries: set[str]) -> list[str] | None:
    """The files of the latest version of the table in `folder`, or None if it is an ordinary folder.

    `entries` are the names in the folder, which the caller has already listed.

    Raises:
        UserError: The table is of a kind, or uses a feature, that cannot be read.
    """
    if DELTA_LOG in entries:
        return _delta_files(folder)
    if HUDI_LOG in entries:
        raise UserError(f"{folder} is an Apache Hudi table, whose files include old rows. {REMEDY}")
    if ICEBERG_LOG in entries and _is_iceberg(folder):
        raise UserError(f"{folder} is an Apache Iceberg table, whose files include old rows. {REMEDY}")
    return None


def current_files_in(folder: str, tree: FileTree) -> set[str] | None:
    """Like `current_files`, for a `folder` in `tree` that may not have been listed."""
    logs = {name for name in (DELTA_LOG, HUDI_LOG, ICEBERG_LOG) if tree.is_folder(child(folder, name))}
    files = current_files(as_path(folder), logs)
    return None if files is None else set(files)


def table_folder(folder: Path) -> Path:
    """The folder that would hold the log, if `folder` were part of a table, such as a Hive partition."""
    while "=" in folder.name or folder.name == DELTA_LOG:
        folder = folder.parent
    parent = folder.parent
    if folder.name == "data" and (parent / ICEBERG_LOG).is_dir() and _is_iceberg(parent):
        return parent
    return folder


def _is_iceberg(folder: Path) -> bool:
    return any((folder / ICEBERG_LOG).glob("*.metadata.json*"))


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
            f"Cannot read the log of the Delta table {folder}: {first_line(error)}. {REMEDY}"
        ) from error
    if is_local(folder):  # the package resolves links, and the input is named as the user named it
        resolved = str(folder.resolve())
        files = [file.replace(resolved, str(folder), 1) for file in files]
    partition_columns = set(table.metadata().partition_columns)
    if not all(partition_columns.issubset(hive_values(file)) for file in files):
        raise UserError(f"The Delta table {folder} keeps its partitions' values only in its log. {REMEDY}")
    return files


def _refuse_unsupported(folder: Path, table: "DeltaTable") -> None:
    settings = table.metadata().configuration
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise UserError(
            f"The Delta table {folder} uses column mapping, which Flagfall does not read. {REMEDY}"
        )
    if _may_have_deletion_vectors(table):
        raise UserError(
            f"The Delta table {folder} marks deleted rows in deletion vectors, which Flagfall does not read. "
            "Rewrite its files with REORG TABLE ... APPLY (PURGE)."
        )


def _may_have_deletion_vectors(table: "DeltaTable") -> bool:
    features = table.protocol().reader_features or ()
    if "deletionVectors" not in features:
        return False
    if not hasattr(table, "deletion_vectors"):
        return True  # older releases of the package cannot tell
    return any(batch.num_rows for batch in table.deletion_vectors())
