"""Which files of a folder or a glob are input. Each of the others is named, with the reason."""

import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from flagfall.errors import some_of
from flagfall.io import lakehouse
from flagfall.io.formats.array import IDX_NAME
from flagfall.io.formats.detection import PART_NAME, format_by_content, format_by_name, is_zarr
from flagfall.io.streams import split_name
from flagfall.store.files import as_path, identity
from flagfall.store.outputs import is_run

# What Spark, Dask and operating systems leave beside data. It never holds rows, so it is not worth naming.
BOOKKEEPING = re.compile(
    r"_SUCCESS|_delta_log|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|\.DS_Store|\._.*|__MACOSX|Thumbs\.db"
    r"|\.git(ignore|keep|attributes)?|\.ipynb_checkpoints|\.flagfall-.*"
)
PLAIN_TEXT = (".txt", ".dat", ".data", ".json")  # often notes, so read only where nothing else is a table
NOT_A_TABLE = "are not in a format that Flagfall reads as a table"


class Listing:
    """Walks folders, and remembers what it has found and what it has passed over."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._named: set[str] = set()
        self._skipped: dict[str, list[str]] = {}

    @property
    def notes(self) -> list[str]:
        return [
            f"Skipped {len(paths):,} that {reason}: {some_of(paths, 10)}."
            for reason, paths in self._skipped.items()
        ]

    def skip(self, paths: Iterable[object], reason: str) -> None:
        for path in paths:
            self._skipped.setdefault(reason, []).append("/".join(PurePosixPath(str(path)).parts[-2:]))

    def once_each(self, paths: Iterable[str]) -> list[str]:
        """Without those that are other names for a file already found. A link gives way to its target."""
        new = [path for path in dict.fromkeys(paths) if path not in self._named]
        self._named.update(new)
        names: dict[Hashable, list[str]] = {}
        for path in new:
            if (key := identity(path)) not in self._seen:
                names.setdefault(key, []).append(path)
        self._seen.update(names)
        kept = {min(each, key=_is_link) if len(each) > 1 else each[0] for each in names.values()}
        self.skip((path for path in new if path not in kept), "are links to a file that is read once")
        return [path for path in new if path in kept]

    def files_under(self, path: Path, above: tuple[Hashable, ...] = ()) -> Iterator[str]:
        """`above` identifies the folders that led here."""
        if not path.is_dir() or is_zarr(path):
            yield str(path)
            return
        if (key := identity(str(path))) in above:
            self.skip([path], "are links to a folder that is read once")
            return
        entries = sorted(path.iterdir())
        if (current := lakehouse.current_files(path, {entry.name for entry in entries})) is not None:
            yield from current
            return
        for entry in entries:
            if self.admits(entry):
                yield from self.files_under(entry, (*above, key))

    def admits(self, entry: Path) -> bool:
        name = entry.name
        if BOOKKEEPING.fullmatch(name):
            return False
        # Spark and Dask keep unfinished files under these prefixes. Cameras begin pictures' names with _.
        if name.startswith(".") or (name.startswith("_") and format_by_name(name) != "image"):
            self.skip([entry], "have a name that begins with . or _")
            return False
        if is_run(entry):
            self.skip([entry], "are run folders")
            return False
        return True

    def tables_among(self, files: list[str], asked_suffix: str = "") -> list[str]:
        tables = [
            file
            for file in files
            if _is_table(file) or (asked_suffix and file.lower().endswith(asked_suffix))
        ]
        if not tables:
            tables = [file for file in files if _is_plain_text(file)]
        chosen = set(tables)
        is_of_labels = re.compile(r"labels[-.]idx1").search  # read with their images
        self.skip((file for file in files if file not in chosen and not is_of_labels(file)), NOT_A_TABLE)
        empty = {file for file in tables if format_by_name(file) in ("csv", "json", None) and _is_empty(file)}
        if len(empty) < len(tables):
            self.skip(sorted(empty), "are empty")
            return [file for file in tables if file not in empty]
        return tables

    def images_among(self, files: list[str]) -> list[str]:
        """None of them, unless they outnumber the tables."""
        images = [file for file in files if format_by_name(file) == "image"]
        others = [file for file in files if format_by_name(file) != "image"]
        if len(images) <= sum(map(_is_table, others)):
            return []
        self.skip(others, "are not images")
        return self.once_each(images)


def twin_notes(paths: Iterable[str]) -> list[str]:
    """On files that may be one table in two formats."""
    by_stem: dict[tuple[PurePosixPath, str], list[str]] = {}
    for path in map(PurePosixPath, paths):
        if format_by_name(path.name):
            by_stem.setdefault((path.parent, PurePosixPath(split_name(path.name)[0]).stem), []).append(
                path.name
            )
    twins = [" and ".join(names) for names in by_stem.values() if len(names) > 1]
    if not twins:
        return []
    return [
        f"Some files differ only in their suffix: {some_of(twins)}. If they are copies, their rows count twice."
    ]


def _is_link(path: str) -> bool:
    return Path(path) != Path(path).resolve()


def _is_empty(file: str) -> bool:
    return (path := as_path(file)).is_file() and not path.stat().st_size


def _is_table(file: str) -> bool:
    name = split_name(file)[0]
    if IDX_NAME.search(name):
        return "images" in name
    if found := format_by_name(file):
        return found not in ("image", "unsupported")
    if PART_NAME.fullmatch(name) or is_zarr(path := as_path(file)):
        return True
    return "." not in name and path.is_file() and format_by_content(file) in ("parquet", "arrow")


def _is_plain_text(file: str) -> bool:
    name = split_name(file)[0]
    return name.endswith(PLAIN_TEXT) and not name.startswith(("readme", "license", "licence"))
