"""Files at `http://` and `https://` addresses, on whatever kind of server.

A server that answers range requests is asked for just the bytes that are read. From any other, each process
downloads the whole file to a temporary copy. Only GET is used, because some servers refuse HEAD.
"""

import errno
import os
import re
import stat
import tempfile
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

import aiohttp
from fsspec.asyn import get_loop, sync
from fsspec.implementations.http import HTTPFileSystem
from upath.extensions import ProxyUPath

from flagfall.errors import UserError, first_line, writing_to
from flagfall.store import downloads
from flagfall.store.downloads import Forbidden

Result = TypeVar("Result")

MAX_COPIES = 128
MAX_REMEMBERED_URLS = 4096  # of which it is known whether they are folders
NANOSECONDS = 10**9  # in a second
GZIP_FORMAT = 16 + zlib.MAX_WBITS  # how zlib is told to expect a gzip header


class WebPath(ProxyUPath):
    """A path for a URL.

    UPath's own class needs HEAD and a Content-Length, and downloads a file to learn that it is not a folder.
    """

    __slots__ = ()

    def exists(self, **_: Any) -> bool:
        """Whether the server gives anything at this URL."""
        try:
            probe(str(self))
        except (FileNotFoundError, Forbidden):  # many servers answer 403 for what they do not have
            return False
        return True

    def is_dir(self, **_: Any) -> bool:
        """Whether the URL leads to an index page: HTML at an address that ends with a slash."""
        try:
            return _is_folder(str(self))
        except (FileNotFoundError, Forbidden):
            return False

    def is_file(self, **_: Any) -> bool:
        """Whether the URL leads to anything but an index page."""
        try:
            return not probe(str(self)).is_folder
        except FileNotFoundError:
            return False

    def stat(self, follow_symlinks: bool = True) -> Any:
        """The size and the time of change, as an `os.stat_result`. `follow_symlinks` makes no difference.

        Where the server gives no usable time, a checksum stands in for it: it changes when the file does.
        """
        url = str(self)
        info = probe(url)
        if info.size is None:
            copy = _copy_of(url, info.version)
            size = copy.size
            modified = copy.checksum
        else:
            size = info.size
            modified = info.modified
        mode = stat.S_IFDIR if info.is_folder else stat.S_IFREG
        # The fields are the mode, inode, device, links, user, group, size, and the three times.
        fields = (mode, 0, 0, 1, 0, 0, size, modified, modified, modified)
        times = {"st_mtime": float(modified), "st_mtime_ns": modified * NANOSECONDS}
        return os.stat_result(fields, times)


def read_range(url: str, start: int, stop: int, expected: tuple[int, int]) -> tuple[bytes, int, int]:
    """Read the bytes of `url` from `start` to `stop`.

    `expected` is the file's size and `st_mtime_ns` when it was found. Returns the bytes, and those two of the
    file that they are from.
    """
    copy = _COPIES.get(url)
    if not (copy and copy.is_of(expected)):
        info, content = _get_range(url, start, stop)
        if info.size is not None:
            if info.size == expected[0] and len(content) != stop - start:
                raise UserError(
                    f"Cannot read {url}: the server sent {len(content):,} bytes when asked for "
                    f"{stop - start:,}. The file may be changing. Try again, or download it first."
                )
            return content, info.size, info.modified * NANOSECONDS
        copy = _copy_of(url, info.version, expected)
    return copy.read(start, stop), copy.size, copy.checksum * NANOSECONDS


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
            raise Forbidden(
                f"{fault} Check the URL. If it needs a login, download the file first."
            ) from error
        raise UserError(f"{fault} Check the URL and the network, and try again.") from error


class UrlInfo(NamedTuple):
    """What the reply to a range request shows."""

    size: int | None  # None if the file cannot be read by ranges
    modified: int  # seconds since the epoch, or else a checksum of the ETag
    version: str  # what the server says that would change with the content, if anything
    is_folder: bool


def probe(url: str) -> UrlInfo:
    """Ask for the first byte of `url`. Raises `FileNotFoundError` or `UserError` if the server gives nothing."""
    info, _ = _get_range(url, 0, 1)
    return info


@lru_cache(maxsize=MAX_REMEMBERED_URLS)
def _is_folder(url: str) -> bool:
    return probe(url).is_folder


def _get_range(url: str, start: int, stop: int) -> tuple[UrlInfo, bytes]:
    """The bytes are left unread if the server does not honour the range."""
    return _request(url, partial(sync, get_loop(), _send_range_request, url, start, stop))


async def _send_range_request(url: str, start: int, stop: int) -> tuple[UrlInfo, bytes]:
    """It uses fsspec's session, which keeps its connections open between requests."""
    use_proxy_settings = {"trust_env": True}
    session = await HTTPFileSystem(client_kwargs=use_proxy_settings).set_session()
    headers = downloads.HEADERS | {"Range": f"bytes={start}-{stop - 1}"}
    timeout = aiohttp.ClientTimeout(
        sock_connect=downloads.TIMEOUT_SECONDS, sock_read=downloads.TIMEOUT_SECONDS
    )
    try:
        async with session.get(url, headers=headers, timeout=timeout, auto_decompress=False) as response:
            if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                # The file is empty, or the server refuses ranges.
                return UrlInfo(size=None, modified=0, version="", is_folder=False), b""
            response.raise_for_status()
            size = _size_by_range(url, start, response.headers)
            is_folder = response.url.path.endswith("/") and response.content_type == "text/html"
            info = UrlInfo(size, _modified(response.headers), _version(response.headers), is_folder)
            return info, b"" if size is None else await response.read()
    except aiohttp.ClientConnectorError as error:
        raise _connection_fault(error.os_error) from error
    except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
        raise ConnectionResetError(first_line(error)) from error


def _connection_fault(error: OSError) -> OSError:
    """asyncio's own words for a refused connection do not say so."""
    if isinstance(error, ConnectionError) and error.errno:
        return OSError(error.errno, os.strerror(error.errno))
    return error


def _size_by_range(url: str, start: int, headers: Any) -> int | None:
    """The file's size, if the server has honoured the range and counts the file's own bytes."""
    content_range = re.fullmatch(rf"bytes {start}-\d+/(\d+)", headers.get("Content-Range", ""))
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


class _LocalCopy:
    """A download in a file that has no name, so that it goes with this process however that ends."""

    def __init__(self, url: str, version: str) -> None:
        self.version = version
        self.size = 0
        self.checksum = 0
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

    def is_of(self, expected: tuple[int, int] | None) -> bool:
        """Whether it has the `expected` size and `st_mtime_ns`."""
        return expected == (self.size, self.checksum * NANOSECONDS)

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._file.fileno(), end - start, start)


_COPIES: dict[str, _LocalCopy] = {}  # the oldest first
_DOWNLOADING: defaultdict[str, Lock] = defaultdict(Lock)


def _copy_of(url: str, version: str, expected: tuple[int, int] | None = None) -> _LocalCopy:
    """A copy of the `expected` file, or else of the present one. `version` is empty if the server gives none."""
    with _DOWNLOADING[url]:  # threads that want the same file wait for one download
        copy = _COPIES.get(url)
        if copy and (copy.is_of(expected) or (version and version == copy.version)):
            return copy
        copy = _request(url, partial(_LocalCopy, url, version))
        _COPIES[url] = copy
    for oldest in list(_COPIES)[:-MAX_COPIES]:
        _COPIES.pop(oldest, None)
    return copy
