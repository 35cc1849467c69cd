"""Which files of a folder or a glob are input. Each of the others is named, with the reason."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from flagfall.errors import some_of
from flagfall.io import lakehouse
from flagfall.io.formats.detection import PART_NAME, format_by_content, format_by_name, is_zarr
from flagfall.io.formats.idx import LABELS_NAME, is_idx
from flagfall.io.streams import split_name
from flagfall.store.files import as_path, identity
from flagfall.store.outputs import is_run

# What Spark, Dask and operating systems leave beside data. It never holds rows, so it is not worth naming.
BOOKKEEPING = re.compile(
    r"_SUCCESS|_delta_log|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|\.DS_Store|\._.*|__MACOSX|Thumbs\.db"
    r"|\.git(ignore|keep|attributes)?|\.ipynb_checkpoints|\.flagfall-.*"
)
PLAIN_TEXT = (".txt", ".dat", ".data", ".json")  # often notes, so read only where nothing else is a table
MAX_SKIPPED_LISTED = 10


class Listing:
    """Walks the folders of one input, and remembers what it has found and what it has skipped."""

    def __init__(self) -> None:
        self._seen_paths: set[str] = set()
        self._seen_identities: set[Hashable] = set()
        self._skipped: dict[str, list[str]] = defaultdict(list)  # by reason

    @property
    def notes(self) -> list[str]:
        """A sentence for each reason that files were skipped for."""
        return [
            f"Skipped {len(paths):,} that {reason}: {some_of(paths, MAX_SKIPPED_LISTED)}."
            for reason, paths in self._skipped.items()
        ]

    def _skip(self, paths: Iterable[str | Path], reason: str) -> None:
        for path in paths:
            folder_and_name = PurePosixPath(str(path)).parts[-2:]
            self._skipped[reason].append("/".join(folder_and_name))

    def deduplicate(self, paths: Iterable[str]) -> list[str]:
        """`paths` without those that name a file already found, in this call or an earlier one.

        Of a link and its target in one call, the target is kept.
        """
        new_paths = [path for path in dict.fromkeys(paths) if path not in self._seen_paths]
        self._seen_paths.update(new_paths)

        paths_by_identity = defaultdict(list)
        for path in new_paths:
            key = identity(path)
            if key not in self._seen_identities:
                paths_by_identity[key].append(path)
        self._seen_identities.update(paths_by_identity)

        kept = {_preferred_path(aliases) for aliases in paths_by_identity.values()}
        self._skip([path for path in new_paths if path not in kept], "are links to a file that is read once")
        return [path for path in new_paths if path in kept]

    def files_under(self, path: Path, above: tuple[Hashable, ...] = ()) -> Iterator[str]:
        """Walk a folder in sorted order.

        Args:
            path: The folder. A file or a Zarr store is yielded itself.
            above: The identities of the folders that led here, so that a link to one is not followed.

        Yields:
            The path of each file that `admits` allows. Of a Delta table, only the current files.
        """
        if not path.is_dir() or is_zarr(path):
            yield str(path)
            return
        key = identity(str(path))
        if key in above:
            self._skip([path], "are links to a folder that is read once")
            return
        entries = sorted(path.iterdir())
        current_files = lakehouse.current_files(path, {entry.name for entry in entries})
        if current_files is not None:
            yield from current_files
            return
        for entry in entries:
            if self.admits(entry):
                yield from self.files_under(entry, (*above, key))

    def admits(self, entry: Path) -> bool:
        """Whether the file or folder `entry` may hold input. If not, it is noted as skipped."""
        if BOOKKEEPING.fullmatch(entry.name):
            return False
        if _is_hidden(entry.name):
            self._skip([entry], "have a name that begins with . or _")
            return False
        if is_run(entry):
            self._skip([entry], "are run folders")
            return False
        return True

    def tables_among(self, files: list[str], asked_suffix: str = "") -> list[str]:
        """Those of `files` that are tables. The others are noted as skipped.

        A file that ends with `asked_suffix`, the lower-case suffix of the user's glob, always counts as one.
        """
        tables = [file for file in files if _is_table(file) or _has_suffix(file, asked_suffix)]
        if not tables:
            tables = [file for file in files if _is_plain_text(file)]

        chosen = set(tables)
        others = [file for file in files if file not in chosen]
        # Labels are read with their images.
        unread = [file for file in others if not LABELS_NAME.search(file)]
        self._skip(unread, "are not in a format that Flagfall reads as a table")
        return self._without_empty(tables)

    def _without_empty(self, tables: list[str]) -> list[str]:
        empty = {file for file in tables if _is_empty_text(file)}
        if len(empty) == len(tables):
            return tables  # for the reader to refuse by name
        self._skip(sorted(empty), "are empty")
        return [file for file in tables if file not in empty]

    def images_among(self, files: list[str]) -> list[str]:
        """The images among `files` if they outnumber the tables, and otherwise none."""
        images = [file for file in files if format_by_name(file) == "image"]
        others = [file for file in files if format_by_name(file) != "image"]
        if len(images) <= sum(map(_is_table, others)):
            return []
        self._skip(others, "are not images")
        return self.deduplicate(images)


def duplicate_format_notes(paths: Iterable[str]) -> list[str]:
    """A note on those of `paths` that may be one table in two formats, or no notes if there are none."""
    names_by_stem = defaultdict(list)
    for path in map(PurePosixPath, paths):
        if format_by_name(path.name):
            stem = PurePosixPath(split_name(path.name).name).stem
            names_by_stem[path.parent, stem].append(path.name)
    twins = [" and ".join(names) for names in names_by_stem.values() if len(names) > 1]
    if not twins:
        return []
    return [
        f"Some files differ only in their suffix: {some_of(twins)}. If they are copies, their rows count twice."
    ]


def _preferred_path(aliases: list[str]) -> str:
    """Of several paths to one file, the first that is not a link."""
    if len(aliases) == 1:
        return aliases[0]  # resolving every path would be slow
    direct = [path for path in aliases if Path(path) == Path(path).resolve()]
    return (direct or aliases)[0]


def _is_hidden(name: str) -> bool:
    """Spark and Dask keep unfinished files under these prefixes, but cameras begin pictures' names with _."""
    if name.startswith("_"):
        return format_by_name(name) != "image"
    return name.startswith(".")


def _has_suffix(file: str, suffix: str) -> bool:
    return bool(suffix) and file.lower().endswith(suffix)


def _is_empty_text(file: str) -> bool:
    """An empty file of a binary format is broken, so it is refused and not skipped."""
    if format_by_name(file) not in ("csv", "json", None):
        return False
    path = as_path(file)
    return path.is_file() and path.stat().st_size == 0


def _is_table(file: str) -> bool:
    name = split_name(file).name
    if is_idx(file):
        return "images" in name
    if format_ := format_by_name(file):
        return format_ not in ("image", "unsupported")
    if PART_NAME.fullmatch(name):
        return True
    path = as_path(file)
    if is_zarr(path):
        return True
    return "." not in name and path.is_file() and format_by_content(file) in ("parquet", "arrow")


def _is_plain_text(file: str) -> bool:
    name = split_name(file).name
    return name.endswith(PLAIN_TEXT) and not name.startswith(("readme", "license", "licence"))
