"""Many requests at once, to object stores and web servers, where each one mostly waits."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from flagfall.store import downloads
from flagfall.store.files import OBJECT_STORE_SCHEMES, as_path, explaining_remote_errors, is_web

Item = TypeVar("Item")
Result = TypeVar("Result")

CONCURRENT_REQUESTS = 64  # in one process
_OBJECT_STORE_PREFIXES = tuple(f"{scheme}://" for scheme in OBJECT_STORE_SCHEMES)


class Version(NamedTuple):
    """What tells one state of a file from another."""

    size: int  # in bytes
    modified: int  # in nanoseconds since 1970, or another number that changes with the content


def is_in_object_store(location: str) -> bool:
    """Whether `location` is the URL of something in an object store."""
    return location.startswith(_OBJECT_STORE_PREFIXES)


def is_remote(location: str) -> bool:
    """Whether `location` is in an object store or on a web server. FTP and the like take few connections."""
    return is_in_object_store(location) or is_web(location)


def replies_have_versions(location: str) -> bool:
    """Whether `read_range` says which version of the file at `location` it has read."""
    return _is_s3(location) or is_web(location)


def _is_s3(location: str) -> bool:
    return location.startswith("s3://")


def concurrently(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int = CONCURRENT_REQUESTS
) -> Iterator[Result]:
    """Yield `function` of each of `items` in order, from several `threads`. The first error ends the rest."""
    if threads == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "flagfall-request")
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system for `url`, and the path in it."""
    location: Any = as_path(url)
    if not _is_s3(url):
        return location.fs, location.path

    async def shared_s3() -> Any:
        return _s3()

    return on_event_loop(shared_s3), location.path


def on_event_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run the coroutine `function` on the thread where fsspec keeps its connections, and wait for its result."""
    from fsspec.asyn import get_loop, sync

    return sync(get_loop(), function, *arguments)


def _s3() -> Any:
    """A client with enough connections. Call it on the event loop: older fsspec makes one for each thread."""
    import fsspec

    configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    settings = {"max_pool_connections": CONCURRENT_REQUESTS} | configured
    return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=settings)


def version_in(url: str, details: dict[str, Any]) -> Version:
    """The version of the object at `url`, from the `details` that fsspec gives, alone or in a listing."""
    from upath._stat import UPathStatResult  # it knows each store's name for the time

    seconds = UPathStatResult.from_info(details).st_mtime
    if _is_s3(url):
        seconds = int(seconds)  # some servers list milliseconds, which no other reply has
    return Version(details["size"], int(seconds * 1e9))


def read_range(url: str, start: int, stop: int, expected: Version) -> tuple[bytes, Version | None]:
    """Fetch some bytes with one request.

    Args:
        url: A location that `is_remote`.
        start: The offset of the first byte.
        stop: The offset after the last.
        expected: The file's version when it was found. A local copy of that version needs no request.

    Returns:
        The bytes and, if `replies_have_versions`, the version of the file that they are from.

    Raises:
        FileNotFoundError: If the file is gone.
        UserError: For any other fault.
    """
    if is_web(url):
        from flagfall.store import web  # it loads aiohttp

        content, size, modified = web.read_range(url, start, stop, expected)
        return content, Version(size, modified)
    try:
        if _is_s3(url):
            return downloads.with_retries(lambda: on_event_loop(_read_s3_range, url, start, stop))
        store, path = file_system(url)
        return store.cat_file(path, start=start, end=stop), None
    except FileNotFoundError:
        raise
    except Exception:
        with explaining_remote_errors(url):
            raise


async def _read_s3_range(url: str, start: int, stop: int) -> tuple[bytes, Version]:
    """s3fs's own reads drop the reply's headers, so they would need a second request for the version."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    store = _s3()
    asked = f"bytes={start}-{stop - 1}"
    reply = await store._call_s3("get_object", Bucket=bucket, Key=key, Range=asked, **store.req_kw)
    try:
        content = await reply["Body"].read()
    except Exception as error:
        raise ConnectionResetError("the connection closed early") from error  # so that it is tried again
    finally:
        reply["Body"].close()
    _, _, size = reply.get("ContentRange", "").rpartition("/")
    details = {"size": int(size or len(content)), "LastModified": reply.get("LastModified", 0)}
    return content, version_in(url, details)
