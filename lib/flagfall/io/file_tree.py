"""What lies at an input's paths. Each is looked up once, and a listing answers for all that is in it."""

import glob
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Any, NamedTuple

from flagfall.events import Listener, ignore
from flagfall.io.input_file import InputFile
from flagfall.io.many_files import for_each_file
from flagfall.store import remote
from flagfall.store.downloads import Forbidden
from flagfall.store.files import as_path, explaining_remote_errors, is_web


class Entry(NamedTuple):
    """What lies at a path. If it is neither a file nor a folder, there is nothing to read."""

    is_file: bool = False
    is_folder: bool = False
    file: InputFile | None = None  # if finding it has shown its size and time


ListObjects = Callable[[], dict[str, Entry]]  # asks an object store for one listing, and gives it by URL


class FileTree:
    """The files and folders that opening one input has come across. `listener` hears of many remote lookups.

    Attributes:
        listings: Each listing of an object store that has been made, to make it again.
    """

    def __init__(self, listener: Listener = ignore) -> None:
        self.listings: list[ListObjects] = []
        self._listener = listener
        self._entries: dict[str, Entry] = {}
        self._names: dict[str, list[str]] = {}

    def is_file(self, path: str) -> bool:
        """Whether there is a file at `path`."""
        return self._entry(path).is_file

    def is_folder(self, path: str) -> bool:
        """Whether there is a folder at `path`."""
        try:
            return self._entry(path).is_folder
        except Forbidden:  # many web servers answer 403 for what they do not have
            return False

    def file(self, path: str) -> InputFile:
        """The file at `path`, or the folder there summed up as one. Raises `UserError` if it cannot be found."""
        return self._entries.get(path, Entry()).file or InputFile.at(path)

    def names_in(self, folder: str) -> list[str]:
        """The sorted names in `folder`."""
        if folder not in self._names:
            self._names[folder] = sorted(self._list(folder))
        return self._names[folder]

    def holds(self, folder: str, names: Iterable[str]) -> bool:
        """Whether anything in `folder` has one of `names`."""
        if remote.is_in_object_store(folder):
            return not set(names).isdisjoint(self.names_in(folder))
        # A disk or a web server may allow a name where it allows no listing.
        return any(as_path(child(folder, name)).exists() for name in names)

    def prefetch(self, paths: Sequence[str]) -> None:
        """Look up the remote `paths` many at once, and list the folders among them."""
        unknown = [path for path in paths if remote.is_remote(path) and not self._is_known(path)]
        for_each_file("list", self._get_to_know, unknown, self._listener)

    def glob(self, pattern: str) -> list[str]:
        """The sorted paths that match `pattern`."""
        if "://" not in pattern:
            return [str(Path(match)) for match in sorted(glob.glob(pattern, recursive=True))]  # noqa: PTH207
        if not remote.is_in_object_store(pattern):
            store, path = remote.file_system(pattern)
            return [str(as_path(store.unstrip_protocol(match))) for match in sorted(store.glob(path))]
        if "**" in pattern or pattern.endswith("/"):
            return sorted(self._keep(partial(_match_objects, pattern)))
        return sorted(self._match_by_level(pattern.split("/")))

    def _match_by_level(self, parts: list[str]) -> list[str]:
        """fsspec would list one folder after another, and the first of them twice."""
        depth = next(index for index, part in enumerate(parts) if glob.has_magic(part))
        matches = ["/".join(parts[:depth])]
        if not glob.has_magic(parts[depth][0]):  # fsspec can have the store list just the names that begin so
            depth += 1
            matches = list(self._keep(partial(_match_objects, "/".join(parts[:depth]))))
        for part in parts[depth:]:
            self.prefetch(matches)
            paths = (
                child(folder, name)
                for folder in filter(self.is_folder, matches)
                for name in self.names_in(folder)
            )
            matches = [path for path in paths if fnmatchcase(name_of(path), part)]
        return matches

    def _is_known(self, path: str) -> bool:
        return path in self._entries and (path in self._names or not self._entries[path].is_folder)

    def _get_to_know(self, path: str) -> None:
        with explaining_remote_errors(path):
            if self.is_folder(path):
                self.names_in(path)

    def _entry(self, path: str) -> Entry:
        if path not in self._entries:
            self._entries[path] = self._look_up(path)
        return self._entries[path]

    def _look_up(self, path: str) -> Entry:
        if "://" not in path:
            return _local_entry(path)
        if is_web(path):
            return _web_entry(path)
        if not remote.is_in_object_store(path):
            location = as_path(path)
            return Entry(location.is_file(), location.is_dir())
        if parent_of(path) in self._names:
            return self._entries.get(path.rstrip("/"), Entry())  # the listing has shown all that is there
        store, key = remote.file_system(path)
        try:
            return _object_entry(path, store.info(key))
        except FileNotFoundError:
            return Entry()
        except PermissionError:  # keys that may read below a prefix often may not ask for the prefix itself
            with suppress(FileNotFoundError):
                return Entry(is_folder=bool(self.names_in(path)))
            return Entry()

    def _list(self, folder: str) -> Iterable[str]:
        if remote.is_in_object_store(folder):
            return map(name_of, self._keep(partial(_list_objects, folder)))
        if is_web(folder):
            store, path = remote.file_system(folder)
            names = {
                name_of(link) for link in store.ls(path, detail=False) if link.rstrip("/") != path.rstrip("/")
            }
            return [name for name in names - {".", ".."} if "?" not in name]  # those links sort the page
        return [entry.name for entry in as_path(folder).iterdir()]

    def _keep(self, listing: ListObjects) -> dict[str, Entry]:
        entries = listing()
        self._entries.update(entries)
        if any(entry.is_file for entry in entries.values()):
            self.listings.append(listing)
        return entries


def listed_now(listings: Sequence[ListObjects]) -> set[InputFile]:
    """Make a tree's `listings` again, and return the files as they are now. One that fails is passed over."""

    def files_in(listing: ListObjects) -> list[InputFile]:
        try:
            return [entry.file for entry in listing().values() if entry.file]
        except Exception:  # each store has its own errors, which asking for the files one by one explains
            return []

    return {file for files in remote.concurrently(files_in, listings) for file in files}


def child(folder: str, name: str) -> str:
    """The path or URL of `name` in `folder`."""
    return f"{folder.removesuffix('/')}/{name}"


def name_of(path: str) -> str:
    """The last part of the path or URL `path`."""
    return path.rstrip("/").rpartition("/")[2]


def parent_of(path: str) -> str:
    """The folder of the absolute path or URL `path`."""
    return path.rstrip("/").rpartition("/")[0] or "/"


def _local_entry(path: str) -> Entry:
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib would take several times as long)
    except PermissionError:
        raise
    except (OSError, ValueError):
        return Entry()
    if S_ISREG(status.st_mode):
        return Entry(is_file=True, file=InputFile(path, status.st_size, status.st_mtime_ns))
    return Entry(is_folder=S_ISDIR(status.st_mode))


def _web_entry(url: str) -> Entry:
    from flagfall.store import web  # it loads aiohttp

    try:
        info = web.probe(url)
    except FileNotFoundError:
        return Entry()
    if info.is_folder:
        return Entry(is_folder=True)
    if info.size is None:
        return Entry(is_file=True)
    return Entry(is_file=True, file=InputFile(url, info.size, info.modified * web.NANOSECONDS))


def _object_entry(url: str, details: dict[str, Any]) -> Entry:
    if details["type"] == "directory" or details["name"].endswith("/"):
        return Entry(is_folder=True)
    return Entry(is_file=True, file=InputFile(url, *remote.version_in(url, details)))


def _list_objects(folder: str) -> dict[str, Entry]:
    store, path = remote.file_system(folder)
    entries: dict[str, Entry] = {}
    for details in store.ls(path, detail=True):
        if details["name"].rstrip("/") == path.rstrip("/"):
            continue  # the folder's own marker
        url = child(folder, name_of(details["name"]))
        if not entries.get(url, Entry()).is_folder:  # a folder hides an object of the same name
            entries[url] = _object_entry(url, details)
    return entries


def _match_objects(pattern: str) -> dict[str, Entry]:
    store, path = remote.file_system(pattern)
    matches = store.glob(path, detail=True)
    urls = [store.unstrip_protocol(match).rstrip("/") for match in matches]
    return {url: _object_entry(url, details) for url, details in zip(urls, matches.values(), strict=True)}
