"""From the user's paths, folders, globs, URLs and catalogue names to opened tables."""

import glob
import os
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from flagfall.errors import UserError, suggest
from flagfall.events import Listener, ignore
from flagfall.io import lakehouse
from flagfall.io.file_tree import FileTree, ListObjects, name_of, parent_of
from flagfall.io.folders import Listing, duplicate_format_notes
from flagfall.io.formats.detection import FORMAT_NAMES, format_by_name, is_zarr, open_file, open_zarr
from flagfall.io.many_files import for_each_file
from flagfall.io.table import ReadOptions, Table
from flagfall.pipeline.opening import catalogue
from flagfall.store.files import as_path, explaining_remote_errors
from flagfall.taxi.sample_trips import SAMPLE_TRIPS, SampleTrips

_TablePaths = dict[str, list[str]]  # each table's path, with its image files if it is a folder of them
_IDX_LABELS = "labels-idx1"  # in the name of a file that is read along with its images


class Found(NamedTuple):
    """The tables that some locations name."""

    tables: list[Table]  # in order, and once each
    notes: list[str]  # on the files that were skipped
    listings: list[ListObjects]  # that showed the files in object stores


def absolute(location: str) -> str:
    """`location` as a job records it, so that the job can be run again from any folder."""
    if location == SAMPLE_TRIPS or catalogue.is_name(location):
        return location
    if "://" in location:
        return str(as_path(location))
    return os.path.abspath(Path(location).expanduser())  # noqa: PTH100 (`resolve` would follow links)


def find_tables(locations: Sequence[str], options: ReadOptions, listener: Listener = ignore) -> Found:
    """Open every table that some locations name.

    Args:
        locations: Files, folders, globs, URLs and catalogue names.
        options: How to read the files.
        listener: Hears of any download, and of the progress with many files.
    """
    tree = FileTree(listener)
    listing = Listing(tree)
    table_paths: _TablePaths = {}
    locations = list(dict.fromkeys(map(absolute, locations)))
    tree.prefetch(locations)
    for location in locations:
        with explaining_remote_errors(location):
            table_paths |= _expand(location, listing, listener)
    paths = listing.deduplicate(table_paths)
    if options.labels and len(paths) > 1:
        raise UserError(f"data.labels goes with one array, but the input has {len(paths):,} files. Name one.")
    tables = _open_each(lambda path: _open(path, table_paths[path], options, tree), paths, listener)
    return Found(tables, listing.notes + duplicate_format_notes(paths), tree.listings)


def open_tables(paths: Sequence[str], options: ReadOptions, listener: Listener = ignore) -> list[Table]:
    """Open again the tables that `find_tables` found at `paths`, with `options`. `listener` hears the progress."""
    tree = FileTree()

    def open_table(path: str) -> Table:
        own_options = options if path == paths[0] else options._replace(labels=None)  # they are the first's
        if tree.is_folder(path) and not is_zarr(path, tree):
            return find_tables([path], own_options).tables[0]  # a folder of images
        return _open(path, [], own_options, tree)

    return _open_each(open_table, paths, listener)


def _open_each(open_table: Callable[[str], Table], paths: Sequence[str], listener: Listener) -> list[Table]:
    """Neighbours with the same columns share one dictionary of them, which a task then carries only once."""
    last_columns: dict[str, pa.DataType] = {}

    def open_and_share(path: str) -> Table:
        nonlocal last_columns
        with explaining_remote_errors(path):
            table = open_table(path)
        earlier = last_columns
        if list(table.columns.items()) == list(earlier.items()):
            table.columns = earlier
        last_columns = table.columns
        return table

    return for_each_file("open", open_and_share, paths, listener)


def _open(path: str, images: list[str], options: ReadOptions, tree: FileTree) -> Table:
    if path == SAMPLE_TRIPS:
        return SampleTrips()
    if images:
        from flagfall.io.formats.images import ImageFolder  # it loads Pillow

        return ImageFolder(path, for_each_file("open", tree.file, images), options)
    if is_zarr(path, tree):
        return open_zarr(tree.file(path), options)
    return open_file(tree.file(path), options)


def _expand(location: str, listing: Listing, listener: Listener) -> _TablePaths:
    if catalogue.is_name(location):
        files = catalogue.fetch(location, listener)
        return {str(file): [] for file in files if _IDX_LABELS not in file.name}
    if location == SAMPLE_TRIPS or listing.tree.is_file(location):
        return {location: []}
    if listing.tree.is_folder(location):
        return _in_folder(location, listing)
    if glob.has_magic(location):
        return _matching(location, listing)
    raise _not_found(as_path(location))


def _not_found(path: Path) -> UserError:
    advice = "Check the path."
    if path.parent.is_dir():
        neighbours = [entry.name for entry in path.parent.glob("[!.]*")]
        if neighbours:
            advice = suggest(path.name, [*neighbours, *catalogue.NAMES])
    return UserError(f"{path} does not exist. {advice}")


def _in_folder(folder: str, listing: Listing) -> _TablePaths:
    files = list(listing.files_under(folder))
    may_be_inside_lakehouse_table = "=" in name_of(folder) or name_of(folder) == "data"
    if may_be_inside_lakehouse_table:
        files = _current_files(files, listing.tree)
    if images := listing.images_among(files):
        return {folder: images}
    if tables := listing.tables_among(files):
        return {table: [] for table in tables}
    raise UserError(f"The folder {folder} holds no {FORMAT_NAMES}. Name a folder that does, or a file.")


def _matching(pattern: str, listing: Listing) -> _TablePaths:
    matches = _without_skipped(listing.tree.glob(pattern), pattern, listing)
    files = dict.fromkeys(file for match in matches for file in listing.files_under(match))
    tables = listing.tables_among(_current_files(list(files), listing.tree), _suffix_asked_for(pattern))
    if not tables:
        raise UserError(f"No {FORMAT_NAMES} match {pattern}. Check the pattern and the folder.")
    return {table: [] for table in tables}


def _without_skipped(matches: list[str], pattern: str, listing: Listing) -> list[str]:
    """A wildcard leads into no folder that a walk would skip, such as a hidden one or a run's."""
    fixed_depth = len(list(takewhile(lambda part: not glob.has_magic(part), pattern.split("/"))))
    admits = cache(listing.admits)

    def matched_folders(match: str) -> list[str]:
        parts = match.rstrip("/").split("/")
        return ["/".join(parts[:depth]) for depth in range(fixed_depth + 1, len(parts))]

    def is_admitted(match: str) -> bool:
        if not all(map(admits, matched_folders(match))):
            return False
        if listing.tree.is_file(match) and format_by_name(match):
            return True
        return admits(match)

    folders = dict.fromkeys(folder for match in matches for folder in matched_folders(match))
    listing.tree.prefetch([*folders, *matches])
    return list(filter(is_admitted, matches))


def _suffix_asked_for(pattern: str) -> str:
    """The suffix that a pattern like `*.txt` spells out, unless it is an image's."""
    suffix = Path(pattern).suffix.lower()
    if suffix[1:].isalnum() and format_by_name(pattern) != "image":
        return suffix
    return ""


def _current_files(files: list[str], tree: FileTree) -> list[str]:
    """The files, without those that the log of a lakehouse table round them has replaced or deleted."""
    folders = dict.fromkeys(map(parent_of, files))
    table_folders = {folder: str(lakehouse.table_folder(as_path(folder))) for folder in folders}
    current_by_folder = {
        folder: lakehouse.current_files_in(folder, tree) for folder in set(table_folders.values())
    }

    def is_current(file: str) -> bool:
        current = current_by_folder[table_folders[parent_of(file)]]
        return current is None or file in current

    return list(filter(is_current, files))
