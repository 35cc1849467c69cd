"""Public data sets by name: found in `FLAGFALL_DATA` or the cache, or else downloaded into the cache."""

import hashlib
import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from platformdirs import user_cache_path

from flagfall.errors import UserError, writing_to
from flagfall.events import Advanced, Listener, PassStarted, ignore

FILES = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
NAMES = list(dict.fromkeys(entry["name"] for entry in FILES.values()))

_ABSENT_STATUSES = (403, 404)  # a server in front of an object store answers 403 for a file that it lacks
_PARQUET_MAGIC = b"PAR1"


class Download(NamedTuple):
    """One file of a data set.

    Attributes:
        relative_path: Where it lies under a data folder, the cache or a mirror.
        url: Its public address.
        sha256: Its checksum, if its publisher does not change it.
        name: What the user calls it.
        companion: The name of a data set that is downloaded along with it.
        if_absent: For a file that may not be published: the advice to give if the server does not have it.
    """

    relative_path: str
    url: str
    sha256: str = ""
    name: str = ""
    companion: str = ""
    if_absent: str = ""

    def find(self) -> Path | None:
        """The file in `FLAGFALL_DATA` or else in the cache, or None if it must be downloaded."""
        for folder in (os.environ.get("FLAGFALL_DATA"), _cache_folder()):
            if folder and Path(folder, self.relative_path).is_file():
                return Path(folder, self.relative_path).absolute()
        return None


def files_of(name: str) -> list[Download]:
    """The files of the data set `name`, which is one of `NAMES`."""
    return [
        Download(relative_path, **entry) for relative_path, entry in FILES.items() if entry["name"] == name
    ]


def fetch_files(downloads: Sequence[Download], listener: Listener = ignore) -> list[Path]:
    """The paths of `downloads`, after downloading those that are not here. `listener` hears of the progress."""
    return [download.find() or _download(download, listener) for download in downloads]


def _cache_folder() -> Path:

    return Path(os.environ.get("FLAGFALL_CACHE") or user_cache_path("flagfall")).absolute()


def _download(download: Download, listener: Listener) -> Path:
    from http.client import HTTPException  # slow to import

    from flagfall.store.downloads import with_retries  # it loads http.client

    path = _cache_folder() / download.relative_path
    mirror = os.environ.get("FLAGFALL_MIRROR")
    url = f"{mirror.rstrip('/')}/{download.relative_path}" if mirror else download.url
    try:
        with_retries(lambda: _save(url, path, download.sha256, listener))
    except (OSError, HTTPException) as error:
        raise _download_error(download, url, path, error) from error
    if download.companion:
        with suppress(UserError):  # the data set is whole without it
            fetch_files(files_of(download.companion), listener)
    return path


def _download_error(download: Download, url: str, path: Path, error: Exception) -> UserError:
    from flagfall.store.downloads import describe_fault, status_of  # it loads http.client

    fault = describe_fault(error)
    if download.if_absent and status_of(error) in _ABSENT_STATUSES:
        return UserError(f"{download.name} does not exist at {url}: {fault}. {download.if_absent}")
    return UserError(
        f"Cannot download {url}: {fault}. Try again, or get the file "
        f"yourself and put it at {path}, or at {download.relative_path} under the folder FLAGFALL_DATA."
    )


def _save(url: str, path: Path, sha256: str, listener: Listener) -> None:
    """One attempt. The file appears only once it is whole and checked."""
    from flagfall.store.downloads import body_chunks, declared_size, get  # it loads http.client

    partial = path.with_name(f".{uuid4().hex}.partial")
    digest = hashlib.sha256()
    with get(url) as response, writing_to(path, "set FLAGFALL_CACHE to another folder"):
        path.parent.mkdir(parents=True, exist_ok=True)
        listener(PassStarted("download", declared_size(response), path.name, "bytes"))
        try:
            with partial.open("wb") as file:
                for chunk in body_chunks(response):
                    file.write(chunk)
                    digest.update(chunk)
                    listener(Advanced(len(chunk)))
            if sha256 and sha256 != digest.hexdigest():
                raise OSError("its checksum is not the expected one")
            if path.suffix == ".parquet":
                _check_parquet(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _check_parquet(path: Path) -> None:
    """A Parquet file begins and ends with the same magic bytes."""
    with path.open("rb") as file:
        if file.read(len(_PARQUET_MAGIC)) != _PARQUET_MAGIC:
            raise OSError("the server sent something other than Parquet")
        file.seek(-len(_PARQUET_MAGIC), os.SEEK_END)
        if file.read() != _PARQUET_MAGIC:
            raise ConnectionResetError("the connection closed early")
