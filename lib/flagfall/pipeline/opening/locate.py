"""From the user's paths, folders, globs, URLs and catalogue names to opened tables."""

import glob
import os
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from flagfall.errors import UserError, suggest
from flagfall.events import Listener, ignore
from flagfall.io import lakehouse
from flagfall.io.folders import Listing, duplicate_format_notes
from flagfall.io.formats.detection import FORMAT_NAMES, format_by_name, is_zarr, open_file
from flagfall.io.table import InputFile, ReadOptions, Table
from flagfall.pipeline.opening import catalogue
from flagfall.store.files import as_path, explaining_remote_errors
from flagfall.taxi.sample_trips import SAMPLE_TRIPS, SampleTrips

_TablePaths = dict[str, list[str]]  # each table's path, with its image files if it is a folder of them
_IDX_LABELS = "labels-idx1"  # in the name of a file that is read along with its images


def absolute(location: str) -> str:
    """`location` as a job records it, so that the job can be run again from any folder."""
    if location == SAMPLE_TRIPS or catalogue.is_name(location):
        return location
    if "://" in location:
        return str(as_path(location))
    return os.path.abspath(Path(location).expanduser())  # noqa: PTH100 (`resolve` would follow links)


def find_tables(
    locations: Sequence[str], options: ReadOptions, listener: Listener = ignore
) -> tuple[list[Table], list[str]]:
    """Open every table that some locations name.

    Args:
        locations: Files, folders, globs, URLs and catalogue names.
        options: How to read the files.
        listener: Hears of any download.

    Returns:
        The tables, in order and once each, and notes on the files that were skipped.
    """
    listing = Listing()
    table_paths: _TablePaths = {}
    for location in dict.fromkeys(map(absolute, locations)):
        with explaining_remote_errors(location):
            table_paths |= _expand(location, listing, listener)
    paths = listing.deduplicate(table_paths)
    if options.labels and len(paths) > 1:
        raise UserError(f"data.labels goes with one array, but the input has {len(paths):,} files. Name one.")
    tables = [_open(path, table_paths[path], options) for path in paths]
    return tables, listing.notes + duplicate_format_notes(paths)


def open_table(path: str, options: ReadOptions) -> Table:
    """Open again, with `options`, the table that `find_tables` found at `path`."""
    location = as_path(path)
    if location.is_dir() and not is_zarr(location):
        image_folders, _ = find_tables([path], options)
        return image_folders[0]
    return _open(path, [], options)


def _open(path: str, images: list[str], options: ReadOptions) -> Table:
    if path == SAMPLE_TRIPS:
        return SampleTrips()
    if not images:
        return open_file(path, options)
    from flagfall.io.formats.images import ImageFolder  # it loads Pillow

    return ImageFolder(path, [InputFile.at(image) for image in images], options)


def _expand(location: str, listing: Listing, listener: Listener) -> _TablePaths:
    if catalogue.is_name(location):
        files = catalogue.fetch(location, listener)
        return {str(file): [] for file in files if _IDX_LABELS not in file.name}
    path = as_path(location)
    if location == SAMPLE_TRIPS or path.is_file():
        return {location: []}
    if path.is_dir():
        return _in_folder(path, listing)
    if glob.has_magic(location):
        return _matching(location, listing)
    raise _not_found(path)


def _not_found(path: Path) -> UserError:
    advice = "Check the path."
    if path.parent.is_dir():
        neighbours = [entry.name for entry in path.parent.glob("[!.]*")]
        if neighbours:
            advice = suggest(path.name, [*neighbours, *catalogue.NAMES])
    return UserError(f"{path} does not exist. {advice}")


def _in_folder(folder: Path, listing: Listing) -> _TablePaths:
    files = list(listing.files_under(folder))
    may_be_inside_lakehouse_table = "=" in folder.name or folder.name == "data"
    if may_be_inside_lakehouse_table:
        files = _current_files(files)
    if images := listing.images_among(files):
        return {str(folder): images}
    if tables := listing.tables_among(files):
        return {table: [] for table in tables}
    raise UserError(f"The folder {folder} holds no {FORMAT_NAMES}. Name a folder that does, or a file.")


def _matching(pattern: str, listing: Listing) -> _TablePaths:
    matches = _without_skipped(_glob(pattern), pattern, listing)
    files = dict.fromkeys(file for match in matches for file in listing.files_under(match))
    tables = listing.tables_among(_current_files(list(files)), _suffix_asked_for(pattern))
    if not tables:
        raise UserError(f"No {FORMAT_NAMES} match {pattern}. Check the pattern and the folder.")
    return {table: [] for table in tables}


def _glob(pattern: str) -> list[Path]:
    if "://" not in pattern:
        return [Path(match) for match in sorted(glob.glob(pattern, recursive=True))]  # noqa: PTH207
    remote: Any = as_path(pattern)
    return [as_path(remote.fs.unstrip_protocol(match)) for match in sorted(remote.fs.glob(remote.path))]


def _without_skipped(matches: list[Path], pattern: str, listing: Listing) -> list[Path]:
    """A wildcard leads into no folder that a walk would skip, such as a hidden one or a run's."""
    fixed_parts = list(takewhile(lambda part: not glob.has_magic(part), as_path(pattern).parts))
    admits = cache(listing.admits)

    def is_admitted(match: Path) -> bool:
        depth_below_wildcard = max(len(match.parts) - len(fixed_parts) - 1, 0)
        matched_folders = list(match.parents)[:depth_below_wildcard]
        if not all(map(admits, reversed(matched_folders))):
            return False
        if match.is_file() and format_by_name(match.name):
            return True
        return admits(match)

    return list(filter(is_admitted, matches))


def _suffix_asked_for(pattern: str) -> str:
    """The suffix that a pattern like `*.txt` spells out, unless it is an image's."""
    suffix = Path(pattern).suffix.lower()
    if suffix[1:].isalnum() and format_by_name(pattern) != "image":
        return suffix
    return ""


def _current_files(files: list[str]) -> list[str]:
    """The files, without those that the log of a lakehouse table round them has replaced or deleted."""
    table_folders = {file: lakehouse.table_folder(as_path(file).parent) for file in files}
    current_by_folder = {folder: lakehouse.current_files_in(folder) for folder in set(table_folders.values())}

    def is_current(file: str) -> bool:
        current = current_by_folder[table_folders[file]]
        return current is None or file in current

    return list(filter(is_current, files))
