"""Files at `http://` and `https://` addresses, on whatever kind of server.

A server that answers range requests is asked for just the bytes that are read. From any other, each process
downloads the whole file to a temporary copy. Only GET is used, because some servers refuse HEAD.
"""

import errno
import os
import re
import stat
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, TypeVar
from urllib.error import HTTPError

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from fsspec.spec import AbstractBufferedFile
from upath.extensions import ProxyUPath

from flagfall.errors import UserError, first_line, writing_to
from flagfall.store import downloads

Result = TypeVar("Result")

MAX_COPIES = 128
MAX_REMEMBERED_URLS = 4096  # of which it is known whether they are folders
# A copy whose source cannot say whether it has changed is trusted for this many times as long as it took to
# download. A small file is then always fresh, and a large one is not fetched again for each of its blocks.
TRUST_FACTOR = 10
GZIP_FORMAT = 16 + zlib.MAX_WBITS  # how zlib is told to expect a gzip header


class WebPath(ProxyUPath):
    """A path for a URL.

    UPath's own class needs HEAD and a Content-Length, and downloads a file to learn that it is not a folder.
    """

    __slots__ = ()

    def exists(self, **_: Any) -> bool:
        """Whether the server gives anything at this URL."""
        try:
            _probe(str(self))
        except (FileNotFoundError, _Forbidden):  # many servers answer 403 for what they do not have
            return False
        return True

    def is_dir(self, **_: Any) -> bool:
        """Whether the URL leads to an index page: HTML at an address that ends with a slash."""
        try:
            return _is_folder(str(self))
        except (FileNotFoundError, _Forbidden):
            return False

    def is_file(self, **_: Any) -> bool:
        """Whether the URL leads to anything but an index page."""
        try:
            return not _probe(str(self)).is_folder
        except FileNotFoundError:
            return False

    def stat(self, follow_symlinks: bool = True) -> Any:
        """The size and the time of change, as an `os.stat_result`. `follow_symlinks` makes no difference.

        Where the server gives no usable time, a checksum stands in for it: it changes when the file does.
        """
        url = str(self)
        info = _probe(url)
        if info.size is None:
            copy = _copy_of(url, info.version, must_be_current=True)
            size = copy.size
            modified = copy.checksum
        else:
            size = info.size
            modified = info.modified
        mode = stat.S_IFDIR if info.is_folder else stat.S_IFREG
        # The fields are the mode, inode, device, links, user, group, size, and the three times.
        fields = (mode, 0, 0, 1, 0, 0, size, modified, modified, modified)
        times = {"st_mtime": float(modified), "st_mtime_ns": modified * 10**9}
        return os.stat_result(fields, times)


def open_url(url: str, **buffering: Any) -> Any:
    """Open `url` as a binary file, to read and to seek in. `buffering` holds fsspec's `cache_type` or `block_size`."""
    info = _probe(url)
    if info.size is None:
        copy = _copy_of(url, info.version, must_be_current=False)
        return _WebFile(url, copy.size, copy.read, **buffering)
    return _WebFile(url, info.size, partial(_read_range, url), **buffering)


class _WebFile(AbstractBufferedFile):  # type: ignore[misc]
    """fsspec's buffering, over a function that reads the bytes from a start to an end."""

    def __init__(self, url: str, size: int, read: Callable[[int, int], bytes], **buffering: Any) -> None:
        self._read = read
        super().__init__(None, url, size=size, **buffering)

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        return self._read(start, end) if start < end else b""


class _Forbidden(UserError):
    """The server answered 401 or 403."""


def _request(url: str, action: Callable[[], Result]) -> Result:
    """Do `action` with retries, and turn its faults into advice."""
    try:
        return downloads.with_retries(action)
    except (OSError, HTTPException, aiohttp.ClientError, zlib.error) as error:
        status = downloads.status_of(error)
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE) or isinstance(error, FileNotFoundError):
            raise FileNotFoundError(errno.ENOENT, "the server has no such file", url) from error
        fault = f"Cannot read {url}: {downloads.describe_fault(error)}."
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise _Forbidden(
                f"{fault} Check the URL. If it needs a login, download the file first."
            ) from error
        raise UserError(f"{fault} Check the URL and the network, and try again.") from error


class _UrlInfo(NamedTuple):
    """What a request for a URL's first byte shows."""

    size: int | None  # None if the file cannot be read by ranges
    modified: int  # seconds since the epoch, or else a checksum of the ETag
    version: str  # what the server says that would change with the content, if anything
    is_folder: bool


def _probe(url: str) -> _UrlInfo:
    return _request(url, partial(_ask_for_first_byte, url))


@lru_cache(maxsize=MAX_REMEMBERED_URLS)
def _is_folder(url: str) -> bool:
    return _probe(url).is_folder


def _ask_for_first_byte(url: str) -> _UrlInfo:
    try:
        response = downloads.get(url, {"Range": "bytes=0-0"})
    except HTTPError as error:
        if error.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        # The file is empty, or the server refuses ranges.
        return _UrlInfo(size=None, modified=0, version="", is_folder=False)
    with response:
        headers = response.headers
        is_folder = response.url.endswith("/") and headers.get_content_type() == "text/html"
    return _UrlInfo(_size_by_range(url, headers), _modified(headers), _version(headers), is_folder)


def _size_by_range(url: str, headers: Any) -> int | None:
    """The file's size, if the server has honoured the range and counts the file's own bytes."""
    content_range = re.fullmatch(r"bytes 0-0/(\d+)", headers.get("Content-Range", ""))
    if not content_range or _is_gzipped_in_transit(url, headers):
        return None
    return int(content_range[1])


def _modified(headers: Any) -> int:
    with suppress(ValueError):
        return int(parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp())
    return zlib.crc32(headers.get("ETag", "").encode())


def _version(headers: Any) -> str:
    modified = headers.get("Last-Modified", "")
    if modified == headers.get("Date"):  # it may change again within this second
        modified = ""
    validator = headers.get("ETag") or modified
    if not validator:
        return ""
    return f"{validator} {headers.get('Content-Length')}"


def _is_gzipped_in_transit(url: str, headers: Any) -> bool:
    """Some servers compress without being asked. A .gz file is left for its reader to decompress."""
    return headers.get("Content-Encoding") == "gzip" and not url.lower().endswith(".gz")


def _read_range(url: str, start: int, end: int) -> bytes:
    """Read through fsspec, which keeps its connections open between requests."""
    use_proxy_settings = {"trust_env": True}
    file_system = HTTPFileSystem(client_kwargs=use_proxy_settings, headers=downloads.HEADERS)

    def fetch() -> bytes:
        try:
            return file_system.cat_file(url, start, end)
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            raise ConnectionResetError(first_line(error)) from error

    content = _request(url, fetch)
    if len(content) != end - start:
        raise UserError(
            f"Cannot read {url}: the server sent {len(content):,} bytes when asked for {end - start:,}. "
            "The file may be changing. Try again, or download it first."
        )
    return content


class _LocalCopy:
    """A download in a file that has no name, so that it goes with this process however that ends."""

    def __init__(self, url: str, version: str) -> None:
        self.version = version
        self.size = 0
        self.checksum = 0
        started = time.monotonic()
        with (
            downloads.get(url) as response,
            writing_to(Path(tempfile.gettempdir()), "set TMPDIR to another folder"),
        ):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            chunks = downloads.body_chunks(response)
            if _is_gzipped_in_transit(url, response.headers):
                chunks = map(zlib.decompressobj(GZIP_FORMAT).decompress, chunks)
            for chunk in chunks:
                self.size += self._file.write(chunk)
                self.checksum = zlib.crc32(chunk, self.checksum)
            self._file.flush()
        ended = time.monotonic()
        self._trusted_until = ended + TRUST_FACTOR * (ended - started)

    def can_serve(self, version: str, must_be_current: bool) -> bool:
        """Whether it may stand for the file, whose `version` is empty if the server gives none."""
        if version:
            return version == self.version
        return not must_be_current and time.monotonic() < self._trusted_until

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)


_COPIES: dict[str, _LocalCopy] = {}  # the oldest first
_DOWNLOADING: defaultdict[str, Lock] = defaultdict(Lock)


def _copy_of(url: str, version: str, must_be_current: bool) -> _LocalCopy:
    with _DOWNLOADING[url]:  # threads that want the same file wait for one download
        copy = _COPIES.get(url)
        if copy and copy.can_serve(version, must_be_current):
            return copy
        copy = _request(url, partial(_LocalCopy, url, version))
        _COPIES[url] = copy
    for oldest in list(_COPIES)[:-MAX_COPIES]:
        _COPIES.pop(oldest, None)
    return copy
