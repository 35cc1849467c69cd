"""File operations that stay safe when a process is killed, on a disk or in an object store."""

import errno
import mmap
import os
import re
import shutil
import stat
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit
from uuid import uuid4

import msgspec

from flagfall.errors import UserError, first_line
from flagfall.store.fingerprints import json_fallback

MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
REMOTE_REQUESTS = 16  # at once
OBJECT_STORE_SCHEMES = ("s3", "gs", "gcs", "az", "abfs")
COMPLETION_MARKERS = ("zarr.json", "model.json")  # a folder that has one at its top is taken to be whole


def as_path(location: str | Path) -> Path:
    """`location` as a local path or, if it is an fsspec URL, as an object with the same methods.

    Raises:
        UserError: If the URL holds credentials, or the package for its scheme is not installed.
    """
    if not isinstance(location, str):
        return location
    if "://" not in location:
        return Path(location)
    url = urlsplit(location)
    if url.scheme == "file":
        return Path(url.path)
    if "=" in url.query or _has_password(location):
        raise UserError(
            f"The {url.scheme} URL holds a password or a query, which would be stored with the run. Leave it out, "
            "and give credentials through the environment of this command and of the workers."
        )
    if is_web(location):
        from flagfall.store.web import WebPath  # loads aiohttp

        return cast(Path, WebPath(location))

    from upath import UPath

    with explaining_remote_errors(location):
        # Other machines write here too, so a remembered listing would be out of date.
        return cast(Path, UPath(location, use_listings_cache=False))


def _has_password(url: str) -> bool:
    """`urlsplit` misses a password with a slash in it, as S3's secret keys have."""
    _, _, after_scheme = url.partition("://")
    return bool(re.match(r"[^/]*:.*@", after_scheme))


def is_web(location: str) -> bool:
    """Whether `location` is an HTTP or HTTPS address."""
    return location.startswith(("http://", "https://"))


def is_local(path: object) -> bool:
    """Whether a `path` from `as_path` is on a mounted file system."""
    return isinstance(path, Path)


def identity(location: str) -> Hashable:
    """A value that is equal for all names of the file at `location`: its device and inode, if it has them."""
    if "://" not in location:
        with suppress(OSError):
            status = Path(location).stat()
            if status.st_ino:
                return status.st_dev, status.st_ino
    return location


@contextmanager
def explaining_remote_errors(location: object) -> Iterator[None]:
    """A context that turns any error into a `UserError` with advice, if `location` is a URL.

    It catches everything, because each store's client has its own errors for a wrong address or key.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or "://" not in str(location):
            raise
        raise UserError(f"Cannot reach {location}: {first_line(error)}. {_remedy(error)}.") from error


def _remedy(error: Exception) -> str:
    if isinstance(error, ImportError):
        return "Install its fsspec package; for S3 that is Flagfall's [s3] extra"
    if type(error).__name__ == "NoCredentialsError":  # by name, because botocore may not be installed
        return "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public bucket FSSPEC_S3_ANON=true"
    return "Check the URL, the endpoint and the credentials"


def make_folder(path: Path) -> None:
    """Make the folder `path` and its parents. An object store has no folders, and asking would make a bucket."""
    if is_local(path) or not str(path).startswith(OBJECT_STORE_SCHEMES):
        path.mkdir(parents=True, exist_ok=True)


def write_whole(path: Path, *buffers: bytes | memoryview) -> None:
    """Write the `buffers`, one after another, to `path`, so that no reader ever sees part of the file.

    On a disk the file appears by a rename, and in an object store by one upload. So a task can safely run twice.
    """
    if not is_local(path):
        path.write_bytes(b"".join(buffers))
        return
    temporary = path.with_name(f".{uuid4().hex}.partial")
    try:
        with temporary.open("wb") as file:
            file.writelines(buffers)
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_new(path: Any, content: bytes) -> bool:
    """Write `content` to `path`, unless something is there. Returns whether it did.

    Of two writers at once only one succeeds: an object store is asked for a conditional write.
    """
    try:
        if is_local(path):
            with path.open("xb") as file:
                file.write(content)
        else:
            path.fs.pipe_file(path.path, content, mode="create")
    except OSError as error:
        # Clients differ in the error that they give for a refused condition.
        if isinstance(error, FileExistsError) or path.exists():
            return False
        if error.errno != errno.ENOSYS:  # some imitations of S3 have no conditional writes
            raise
        write_whole(path, content)
    return True


def write_json(path: Path, content: Any) -> None:
    """Write `content`, which may hold structs and NumPy's values, to `path` as indented JSON, all at once."""
    encoded = msgspec.json.encode(content, enc_hook=json_fallback)
    write_whole(path, msgspec.json.format(encoded, indent=1), b"\n")


def map_file(path: Path) -> mmap.mmap | bytes:
    """The content of the file at `path`. On a disk it is mapped read-only, until the last view of it is dropped."""
    if not is_local(path):
        remote: Any = path
        return remote.fs.cat_file(remote.path)  # one request, where `read_bytes` makes two
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, flags=MAP_FLAGS, prot=mmap.PROT_READ)


def file_sizes(folder: Any) -> dict[str, int]:
    """The size of each entry of `folder`, by name. There are none if it is missing."""
    try:
        if is_local(folder):
            return {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
        entries = folder.fs.ls(folder.path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {entry["name"].rpartition("/")[2]: entry["size"] for entry in entries}


def link_all(pairs: Iterable[tuple[Path, Path]]) -> None:
    """Give files that never change a second name, from (source, target) `pairs`.

    A disk that has hard links copies nothing. An object store copies each file within itself.
    """
    remote_pairs = []
    for source, target in pairs:
        if is_local(source):
            _link_or_copy(source, target)
        else:
            remote_pairs.append((source, target))
    with ThreadPoolExecutor(REMOTE_REQUESTS) as pool:
        # On an error or Ctrl-C, `map` cancels the copies that have not begun.
        list(pool.map(lambda pair: _copy_remote(*pair), remote_pairs))


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise
    except OSError:
        # By a rename, since a link may lie there, or the copy of another attempt that is being read.
        write_whole(target, source.read_bytes())


def _copy_remote(source: Any, target: Any) -> None:
    source.fs.cp_file(source.path, target.path)


def link_tree(source: Path, target: Path, without: Sequence[str] = ()) -> None:
    """Give all files below `source` a second name below `target`, but for those whose paths match `without`.

    The JSON file that marks the folder as whole goes last.
    """
    contents: list[tuple[Path, Path]] = []
    markers: list[tuple[Path, Path]] = []
    folders = set()
    for parts in _files_below(source):
        if any(fnmatch("/".join(parts), pattern) for pattern in without):
            continue
        folders.add(parts[:-1])
        pair = (source.joinpath(*parts), target.joinpath(*parts))
        if len(parts) == 1 and parts[0] in COMPLETION_MARKERS:
            markers.append(pair)
        else:
            contents.append(pair)
    for parts in folders:
        make_folder(target.joinpath(*parts))
    link_all(contents)
    link_all(markers)


def _files_below(folder: Any) -> list[tuple[str, ...]]:
    """Each file's path from `folder`, as its parts. On a disk, half-written files are hidden and left out."""
    if is_local(folder):
        return [path.relative_to(folder).parts for path in folder.rglob("[!.]*") if path.is_file()]
    relative_keys = [key.removeprefix(folder.path).strip("/") for key in folder.fs.find(folder.path)]
    return [tuple(key.split("/")) for key in relative_keys]


def move(source: Path, target: Path) -> None:
    """Rename the file or folder `source` to `target`.

    An object store cannot rename, so there each file is copied and then removed. That can be repeated if it is
    cut off.
    """
    if is_local(source):
        source.rename(target)
        return
    if source.is_dir():
        link_tree(source, target)
    else:
        _copy_remote(source, target)
    remove(source)


def links_in(path: Path) -> list[Path]:
    """The symbolic links at or below `path`, with other entries that are neither file nor folder."""
    if not is_local(path):
        return []
    try:
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            return [link for entry in path.iterdir() for link in links_in(entry)]
    except FileNotFoundError:
        return []
    return [] if stat.S_ISREG(mode) else [path]


def remove(path: Path) -> None:
    """Remove the file or folder at `path`, if it is there. A link is removed, and never what it leads to."""
    with suppress(FileNotFoundError):
        if not is_local(path):
            remote: Any = path
            remote.fs.rm(remote.path, recursive=True)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)  # a task of a killed run may still be writing here
        else:
            path.unlink()
