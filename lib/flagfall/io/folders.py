"""Which files of a folder or a glob are input. Each of the others is named, with the reason."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from flagfall.errors import UserError, some_of
from flagfall.io import lakehouse
from flagfall.io.file_tree import FileTree, child, name_of, parent_of
from flagfall.io.formats.detection import PART_NAME, format_by_content, format_by_name, is_zarr
from flagfall.io.formats.idx import LABELS_NAME, is_idx
from flagfall.io.many_files import for_each_file
from flagfall.io.streams import split_name
from flagfall.store import part_folder
from flagfall.store.files import as_path, identity
from flagfall.store.outputs import is_run
from flagfall.store.run_folder import RESULT, WORK

# What Spark, Dask and operating systems leave beside data. It never holds rows, so it is not worth naming.
BOOKKEEPING = re.compile(
    r"_SUCCESS|_delta_log|_(common_)?metadata|_(started|committed)_.*|\..*\.crc|\.DS_Store|\._.*|__MACOSX|Thumbs\.db"
    r"|\.git(ignore|keep|attributes)?|\.ipynb_checkpoints|\.flagfall-.*"
)
PLAIN_TEXT = (".txt", ".dat", ".data", ".json")  # often notes, so read only where nothing else is a table
MAX_SKIPPED_LISTED = 10


class Listing:
    """Walks the folders of one input in `tree`, and remembers what it has found and what it has skipped."""

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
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

    def _skip(self, paths: Iterable[str], reason: str) -> None:
        for path in paths:
            folder_and_name = PurePosixPath(path).parts[-2:]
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

    def files_under(self, path: str, above: tuple[Hashable, ...] = ()) -> Iterator[str]:
        """Walk a folder in sorted order.

        Args:
            path: The folder. A file or a Zarr store is yielded itself.
            above: The identities of the folders that led here, so that a link to one is not followed.

        Yields:
            The path of each file that `admits` allows. Of a Delta table, only the current files.
        """
        if not self.tree.is_folder(path) or is_zarr(path, self.tree):
            yield path
            return
        key = identity(path)
        if key in above:
            self._skip([path], "are links to a folder that is read once")
            return
        names = self.tree.names_in(path)
        current_files = lakehouse.current_files(as_path(path), set(names))
        if current_files is not None:
            yield from current_files
            return
        self.tree.prefetch([child(path, name) for name in names if not _is_hidden(name)])
        for name in names:
            entry = child(path, name)
            if self.admits(entry):
                yield from self.files_under(entry, (*above, key))

    def admits(self, entry: str) -> bool:
        """Whether the file or folder `entry` may hold input. If not, it is noted as skipped."""
        name = name_of(entry)
        if BOOKKEEPING.fullmatch(name):
            return False
        if part_folder.MARKER.fullmatch(name):
            raise UserError(
                f"{parent_of(entry)} is not whole, as its {name} shows. "
                "Wait for the command that writes it, or run that again with --overwrite."
            )
        if _is_hidden(name):
            self._skip([entry], "have a name that begins with . or _")
            return False
        if self.tree.is_folder(entry) and self.tree.holds(entry, (RESULT, WORK)) and is_run(as_path(entry)):
            self._skip([entry], "are run folders")
            return False
        return True

    def tables_among(self, files: list[str], asked_suffix: str = "") -> list[str]:
        """Those of `files` that are tables. The others are noted as skipped.

        A file that ends with `asked_suffix`, the lower-case suffix of the user's glob, always counts as one.
        """
        known_tables = self._known_tables(files)
        tables = [file for file in files if file in known_tables or _has_suffix(file, asked_suffix)]
        if not tables:
            tables = [file for file in files if _is_plain_text(file)]

        chosen = set(tables)
        others = [file for file in files if file not in chosen]
        # Labels are read with their images.
        unread = [file for file in others if not LABELS_NAME.search(file)]
        self._skip(unread, "are not in a format that Flagfall reads as a table")
        return self._without_empty(tables)

    def _known_tables(self, files: list[str]) -> set[str]:
        """Those of `files` that their names or their content show to be tables."""
        by_name = {file: _is_table_by_name(file) for file in files}
        unknown = [file for file, is_table in by_name.items() if is_table is None]
        by_content = dict(
            zip(unknown, for_each_file("list", self._is_table_by_content, unknown), strict=True)
        )
        return {file for file in files if by_name[file] or by_content.get(file)}

    def _is_table_by_content(self, file: str) -> bool:
        if is_zarr(file, self.tree):
            return True
        if "." in split_name(file).name or not self.tree.is_file(file):
            return False
        return format_by_content(self.tree.file(file)) in ("parquet", "arrow")

    def _is_empty_text(self, file: str) -> bool:
        """An empty file of a binary format is broken, so it is refused and not skipped."""
        if format_by_name(file) not in ("csv", "json", None):
            return False
        return self.tree.is_file(file) and self.tree.file(file).size == 0

    def _without_empty(self, tables: list[str]) -> list[str]:
        empty = {file for file in tables if self._is_empty_text(file)}
        if len(empty) == len(tables):
            return tables  # for the reader to refuse by name
        self._skip(sorted(empty), "are empty")
        return [file for file in tables if file not in empty]

    def images_among(self, files: list[str]) -> list[str]:
        """The images among `files` if they outnumber the tables, and otherwise none."""
        images = [file for file in files if format_by_name(file) == "image"]
        others = [file for file in files if format_by_name(file) != "image"]
        if not images or len(images) <= len(self._known_tables(others)):
            return []
        self._skip(others, "are not images")
        return self.deduplicate(images)


def duplicate_format_notes(paths: Iterable[str]) -> list[str]:
    """A note on those of `paths` that may be one table in two formats, or no notes if there are none."""
    names_by_stem = defaultdict(list)
    for path in paths:
        name = name_of(path)
        if format_by_name(name):
            stem = PurePosixPath(split_name(name).name).stem
            names_by_stem[parent_of(path), stem].append(name)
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


def _is_table_by_name(file: str) -> bool | None:
    """None if the name does not say."""
    name = split_name(file).name
    if is_idx(file):
        return "images" in name
    if format_ := format_by_name(file):
        return format_ not in ("image", "unsupported")
    return True if PART_NAME.fullmatch(name) else None


def _is_plain_text(file: str) -> bool:
    name = split_name(file).name
    return name.endswith(PLAIN_TEXT) and not name.startswith(("readme", "license", "licence"))
