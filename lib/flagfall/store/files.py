"""File operations that stay safe when a process is killed, on a disk or in an object store."""

import mmap
import os
import re
import shutil
import stat
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit
from uuid import uuid4

import msgspec

from flagfall.errors import UserError, first_line
from flagfall.store.fingerprints import plain

MAP_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
REMOTE_REQUESTS = 16  # at once


def as_path(location: str | Path) -> Path:
    """A local path, or an object with the same methods for an fsspec URL."""
    if not isinstance(location, str) or "://" not in location:
        return Path(location) if isinstance(location, str) else location
    url = urlsplit(location)
    if url.scheme == "file":
        return Path(url.path)
    if "=" in url.query or re.match(r"[^/]*:.*@", location.partition("://")[2]):
        raise UserError(
            f"The {url.scheme} URL holds a password or a query, which would be stored with the run. Leave it out, "
            "and give credentials through the environment of this command and of the workers."
        )
    if is_web(location):
        from flagfall.store.web import WebPath

        return cast(Path, WebPath(location))
    from upath import UPath

    with reaching(location):
        # Other machines write here too, so a remembered listing would be out of date.
        return cast(Path, UPath(location, use_listings_cache=False))


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_local(path: object) -> bool:
    return isinstance(path, Path)


def identity(location: str) -> Hashable:
    """The same for all names of one file."""
    if "://" not in location:
        with suppress(OSError):
            if (status := Path(location).stat()).st_ino:
                return status.st_dev, status.st_ino
    return location


@contextmanager
def reaching(location: object) -> Iterator[None]:
    """Each store's client has its own errors for a wrong address or key."""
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
    """An object store has no folders, and asking for one would make a bucket."""
    if is_local(path) or not str(path).startswith(("s3", "gs", "gcs", "az", "abfs")):
        path.mkdir(parents=True, exist_ok=True)


def write_whole(path: Path, *pieces: bytes | memoryview) -> None:
    """Write a file so that a reader, or a retry of the same task, never sees part of it."""
    if not is_local(path):
        path.write_bytes(b"".join(pieces))
        return
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_json(path: Path, content: Any) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(content, enc_hook=plain), indent=1), b"\n")


def map_file(path: Path) -> mmap.mmap | bytes:
    """The file's content. On a disk it is mapped, until the last view of it is dropped."""
    if not is_local(path):
        return cast(Any, path).fs.cat_file(cast(Any, path).path)  # one request, where `read_bytes` makes two
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, flags=MAP_FLAGS, prot=mmap.PROT_READ)


def link_all(pairs: Iterable[tuple[Path, Path]]) -> None:
    """Give files that never change a second name, without copying them where the disk allows."""
    with ThreadPoolExecutor(REMOTE_REQUESTS) as pool:
        for copying in [_link(*pair) if is_local(pair[0]) else pool.submit(_copy, *pair) for pair in pairs]:
            if copying:
                copying.result()


def _link(source: Path, target: Path) -> Any:
    try:
        os.link(source, target)
    except OSError:
        target.unlink(missing_ok=True)  # or the copy would write through a link that lies there
        shutil.copyfile(source, target)


def _copy(source: Any, target: Any) -> None:
    source.fs.cp_file(source.path, target.path)


def link_tree(source: Path, target: Path, without: tuple[str, ...] = ()) -> None:
    """The top folder's JSON goes last, because it is what says that the folder is whole."""
    files = [parts for parts in _files_below(source) if parts[0] not in without]
    for folder in {parts[:-1] for parts in files}:
        make_folder(target.joinpath(*folder))
    for last in (False, True):
        chosen = [parts for parts in files if last == (parts in (("zarr.json",), ("model.json",)))]
        link_all((source.joinpath(*parts), target.joinpath(*parts)) for parts in chosen)


def _files_below(folder: Any) -> list[tuple[str, ...]]:
    if is_local(folder):
        return [each.relative_to(folder).parts for each in folder.rglob("[!.]*") if each.is_file()]
    return [
        tuple(each.removeprefix(folder.path).strip("/").split("/")) for each in folder.fs.find(folder.path)
    ]


def move(source: Path, target: Path) -> None:
    """In an object store this takes many steps, and can be repeated if it is cut off."""
    if is_local(source):
        source.rename(target)
        return
    link_tree(source, target) if source.is_dir() else _copy(source, target)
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
    """Remove a file or a folder, if it is there. A link is removed, and never what it leads to."""
    with suppress(FileNotFoundError):
        if not is_local(path):
            cast(Any, path).fs.rm(cast(Any, path).path, recursive=True)
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)  # a task of a killed run may still be writing here
        else:
            path.unlink()
