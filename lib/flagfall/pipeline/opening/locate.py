"""From the user's paths, folders, globs, URLs and catalogue names to surveyed tables."""

import glob
import os
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from flagfall.errors import UserError, suggest
from flagfall.events import Listener, ignore
from flagfall.io import catalogue, lakehouse
from flagfall.io.folders import Listing, twin_notes
from flagfall.io.formats.detection import FORMATS, format_by_name, is_zarr, open_file
from flagfall.io.table import InputFile, ReadOptions, Table
from flagfall.store.files import as_path, reaching
from flagfall.taxi.sample_trips import SAMPLE_TRIPS, SampleTrips

Found = dict[str, list[str]]  # each table's path, with its images if it is a folder of them


def absolute(location: str) -> str:
    """The input as a job records it, so that the job can be run again from anywhere."""
    if location == SAMPLE_TRIPS or catalogue.is_name(location):
        return location
    return str(as_path(location)) if "://" in location else os.path.abspath(Path(location).expanduser())  # noqa: PTH100


def find_tables(
    locations: Sequence[str], options: ReadOptions, listener: Listener = ignore
) -> tuple[list[Table], list[str]]:
    """Every table named, in order and once each, and notes on the files that were skipped."""
    listing = Listing()
    found: Found = {}
    for location in dict.fromkeys(map(absolute, locations)):
        with reaching(location):
            found |= _expand(location, listing, listener)
    paths = listing.once_each(found)
    if options.labels and len(paths) > 1:
        raise UserError(f"data.labels goes with one array, but the input has {len(paths):,} files. Name one.")
    return [_open(path, found[path], options) for path in paths], listing.notes + twin_notes(paths)


def open_table(path: str, options: ReadOptions) -> Table:
    """One table that `find_tables` gave before."""
    place = as_path(path)
    return (
        find_tables([path], options)[0][0]
        if place.is_dir() and not is_zarr(place)
        else _open(path, [], options)
    )


def _open(path: str, images: list[str], options: ReadOptions) -> Table:
    if path == SAMPLE_TRIPS:
        return SampleTrips()
    if not images:
        return open_file(path, options)
    from flagfall.io.formats.images import ImageFolder  # it loads Pillow

    return ImageFolder(path, [InputFile.at(image) for image in images], options)


def _expand(location: str, listing: Listing, listener: Listener) -> Found:
    if catalogue.is_name(location):
        return {
            str(path): [] for path in catalogue.fetch(location, listener) if "labels-idx1" not in path.name
        }
    path = as_path(location)
    if location == SAMPLE_TRIPS or path.is_file():
        return {location: []}
    if path.is_dir():
        return _in_folder(path, listing)
    if glob.has_magic(location):
        return _matching(location, listing)
    neighbours = [entry.name for entry in path.parent.glob("[!.]*")] if path.parent.is_dir() else []
    advice = suggest(path.name, [*neighbours, *catalogue.NAMES]) if neighbours else "Check the path."
    raise UserError(f"{path} does not exist. {advice}")


def _in_folder(folder: Path, listing: Listing) -> Found:
    files = list(listing.files_under(folder))
    if "=" in folder.name or folder.name == "data":
        files = _current(files)
    if images := listing.images_among(files):
        return {str(folder): images}
    if tables := listing.tables_among(files):
        return {table: [] for table in tables}
    raise UserError(f"The folder {folder} holds no {FORMATS}. Name a folder that does, or a file.")


def _matching(pattern: str, listing: Listing) -> Found:
    if "://" in pattern:
        store: Any = as_path(pattern)
        matches = [as_path(store.fs.unstrip_protocol(each)) for each in sorted(store.fs.glob(store.path))]
    else:
        matches = [Path(each) for each in sorted(glob.glob(pattern, recursive=True))]  # noqa: PTH207
    fixed = len(list(takewhile(lambda part: not glob.has_magic(part), as_path(pattern).parts)))
    admits = cache(listing.admits)

    def is_admitted(match: Path) -> bool:
        """A wildcard leads into no folder that a walk would pass over."""
        folders = list(match.parents)[: max(len(match.parts) - fixed - 1, 0)]
        is_data = match.is_file() and format_by_name(match.name)
        return all(map(admits, reversed(folders))) and (bool(is_data) or admits(match))

    admitted = list(filter(is_admitted, matches))
    files = _current(list(dict.fromkeys(file for match in admitted for file in listing.files_under(match))))
    suffix = Path(pattern).suffix.lower()
    asked = suffix if suffix[1:].isalnum() and format_by_name(pattern) != "image" else ""
    if not (tables := listing.tables_among(files, asked)):
        raise UserError(f"No {FORMATS} match {pattern}. Check the pattern and the folder.")
    return {table: [] for table in tables}


def _current(files: list[str]) -> list[str]:
    """Without those that the log of a table round them has replaced or deleted."""
    folders = {file: lakehouse.table_folder(as_path(file).parent) for file in files}
    logs = {folder: lakehouse.current_files_in(folder) for folder in set(folders.values())}
    return [file for file in files if (current := logs[folders[file]]) is None or file in current]
