"""HTTP requests that are tried again after a fault that may pass."""

import time
from collections.abc import Callable, Iterator
from http.client import HTTPException, HTTPResponse, InvalidURL
from ssl import SSLEOFError
from string import punctuation
from typing import TypeVar
from urllib.error import URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

from flagfall import __version__
from flagfall.errors import UserError, first_line

Result = TypeVar("Result")

TIMEOUT_SECONDS = 20
RETRY_DELAYS = (0.5, 1.0, 2.0)  # seconds
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
CHUNK_BYTES = 1 << 18
# Sizes and ranges must count the file's own bytes, so the server is asked not to compress them.
HEADERS = {"User-Agent": f"flagfall/{__version__}", "Accept-Encoding": "identity"}


class Forbidden(UserError):
    """The server answered 401 or 403."""


def get(url: str, headers: dict[str, str] | None = None) -> HTTPResponse:
    """Send one GET request for `url`, with any further `headers`. Returns the response, its body still unread."""
    request = Request(quote(url, safe=punctuation), headers=HEADERS | (headers or {}))
    return urlopen(request, timeout=TIMEOUT_SECONDS)


def declared_size(response: HTTPResponse) -> int:
    """The bytes in the body of `response` by its Content-Length, or 0 if the server does not say."""
    text = response.headers.get("Content-Length", "")
    return int(text) if text.isdecimal() else 0


def body_chunks(response: HTTPResponse) -> Iterator[bytes]:
    """Yield the body of `response`, a chunk at a time.

    Raises:
        ConnectionResetError: If it ends before its declared size, which Python's client does not notice.
    """
    received = 0
    while chunk := response.read(CHUNK_BYTES):
        received += len(chunk)
        yield chunk
    if received < declared_size(response):
        raise ConnectionResetError("the connection closed early")


def with_retries(action: Callable[[], Result]) -> Result:
    """Return the result of `action`. After a fault that may pass, it is called again after each of `RETRY_DELAYS`."""
    for delay in RETRY_DELAYS:
        try:
            return action()
        except Exception as error:
            if not _is_transient(error):
                raise
        time.sleep(delay)
    return action()


def status_of(error: BaseException) -> int | None:
    """The HTTP status in an `error` of urllib or aiohttp, or None if the server did not answer."""
    return getattr(error, "status", None)


def describe_fault(error: BaseException) -> str:
    """A request's `error` as a clause for a message, such as "the server answered 404 Not Found"."""
    status = status_of(error)
    if not status:
        return first_line(_cause(error))
    reason = getattr(error, "reason", "") or getattr(error, "message", "")
    if not reason:
        return f"the server answered {status}"
    return f"the server answered {status} {first_line(reason)}"


def _is_transient(error: Exception) -> bool:
    """A busy server or a broken connection. With no network or no server at all, waiting would not help."""
    if status := status_of(error):
        return status in TRANSIENT_STATUSES
    cause = _cause(error)
    if isinstance(cause, ConnectionRefusedError | InvalidURL):
        return False
    return isinstance(cause, ConnectionError | TimeoutError | HTTPException | SSLEOFError)


def _cause(error: BaseException) -> object:
    return error.reason if isinstance(error, URLError) else error
