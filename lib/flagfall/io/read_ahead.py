"""Fetch the byte ranges that a task will read from remote files: merged, many at once, and in bounded memory."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import NamedTuple, Self

from flagfall.io.input_file import InputFile
from flagfall.store import remote

READ_AHEAD_BYTES = 16 << 20  # for each task
MAX_GAP_BYTES = 1 << 18  # between two ranges of one request. These take less time than a request does.
MIN_REQUEST_BYTES = 1 << 20
MAX_REQUEST_BYTES = 4 << 20
SIDE_BY_SIDE_BYTES = 16 << 20  # shared by ranges that are read in turns, since each holds a request's bytes
KEPT_BYTES = 4 << 20  # of those that have been read, because a reader may look at its first rows twice


class ByteRange(NamedTuple):
    """The bytes from `start` up to `stop`."""

    start: int
    stop: int


@dataclass(eq=False)
class _Request:
    """One request, for part of a long range or for several short ones."""

    file: InputFile
    start: int
    stop: int
    turn: tuple[int, float]  # when it is needed: the index of its list of ranges, and how far through that
    unread_stops: set[int]  # of its ranges. It has been used up when there are none.
    is_whole: bool  # it holds no part of a long range
    reply: Future[bytes] | None = None

    @property
    def size(self) -> int:
        return self.stop - self.start


class RemoteFile:
    """The bytes of a remote `file`. Those that no `ReadAhead` has been told of take a request for each read."""

    def __init__(
        self, file: InputFile, read_ahead: "ReadAhead | None" = None, requests: Sequence[_Request] = ()
    ) -> None:
        self.file = file
        self.path = file.path
        self._read_ahead = read_ahead or ReadAhead(0)
        self._requests = sorted(requests, key=attrgetter("start"))
        self._used_up: deque[_Request] = deque()

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start` to `stop` or the end. Raises `UserError` if a reply shows a changed file."""
        stop = min(stop, self.file.size)
        parts = []
        while start < stop:
            parts.append(self._read_some(start, stop))
            start += len(parts[-1])
        return b"".join(parts)

    def release(self) -> None:
        """Drop all that has been fetched, and fetch no more ahead."""
        self._read_ahead.cancel(self._requests)
        for request in self._requests:
            request.reply = None
        self._requests = []

    def _read_some(self, start: int, stop: int) -> bytes:
        following = bisect_right(self._requests, start, key=attrgetter("start"))
        request = self._requests[following - 1] if following else None
        if request is None or start >= request.stop:
            return _fetch(self.file, start, stop)
        stop = min(stop, request.stop)
        content = self._read_ahead.reply_to(request)[start - request.start : stop - request.start]
        if request.unread_stops:
            request.unread_stops = {end for end in request.unread_stops if not start < end <= stop}
            if not request.unread_stops:
                self._retire(request)
        return content

    def _retire(self, request: _Request) -> None:
        self._used_up.append(request)
        while sum(kept.size for kept in self._used_up) > KEPT_BYTES:
            oldest = self._used_up.popleft()
            oldest.reply = None
            self._requests.remove(oldest)


class ReadAhead:
    """Sends one thread's requests in the order of need, while fewer than `max_bytes` wait to be read.

    Leaving the context cancels those that have not begun.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._unsent: deque[_Request] = deque()
        self._sent: set[_Request] = set()  # and not yet asked for

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unsent.clear()
        self.cancel(list(self._sent))

    @property
    def has_room(self) -> bool:
        """Whether another request would be sent at once."""
        if len(self._sent) >= remote.CONCURRENT_REQUESTS:
            return False
        return sum(request.size for request in self._sent) < self._max_bytes

    def add(self, file: InputFile, ranges: list[list[ByteRange]]) -> RemoteFile:
        """Queue the `ranges` of `file`, as `Table.byte_ranges` gives them. Returns the file to read them from."""
        requests = _plan_requests(file, ranges)
        self._unsent.extend(sorted(requests, key=attrgetter("turn")))
        self._send_more()
        return RemoteFile(file, self, requests)

    def reply_to(self, request: _Request) -> bytes:
        """Wait for the bytes of `request`. It is sent now if its turn has not come."""
        reply = request.reply or self._send(request)
        if request in self._sent:  # it is no longer ahead of the reader
            self._sent.remove(request)
            self._send_more()
        return reply.result()

    def cancel(self, requests: Sequence[_Request]) -> None:
        """Give the room of `requests`, which are no longer needed, to later ones."""
        for request in requests:
            request.unread_stops = set()
            self._sent.discard(request)
            if request.reply:
                request.reply.cancel()
        self._send_more()

    def _send_more(self) -> None:
        while self._unsent and self.has_room:
            request = self._unsent.popleft()
            if request.unread_stops and not request.reply:
                self._send(request)

    def _send(self, request: _Request) -> Future[bytes]:
        request.reply = _request_threads().submit(_fetch, request.file, request.start, request.stop)
        self._sent.add(request)
        return request.reply


@cache
def _request_threads() -> ThreadPoolExecutor:
    """They are shared by a process's tasks, however many or few those are."""
    return ThreadPoolExecutor(remote.CONCURRENT_REQUESTS, "flagfall-read-ahead")


def _fetch(file: InputFile, start: int, stop: int) -> bytes:
    content, version = remote.read_range(file.path, start, stop, file.version)
    if version:
        file.check_version(version)
    if len(content) != stop - start:
        raise EOFError(f"{len(content):,} bytes came when {stop - start:,} were asked for")
    return content


def _plan_requests(file: InputFile, ranges: list[list[ByteRange]]) -> list[_Request]:
    """Cut the long ranges, and merge the short ones that lie close together."""
    side_by_side = max(map(len, ranges), default=0)
    share = SIDE_BY_SIDE_BYTES // max(side_by_side, 1)
    max_bytes = min(max(share, MIN_REQUEST_BYTES), MAX_REQUEST_BYTES)
    requests: list[_Request] = []
    for part in sorted(_cut(file, ranges, max_bytes), key=attrgetter("start")):
        if requests and _can_merge(requests[-1], part, max_bytes):
            merged = requests[-1]
            merged.stop = max(merged.stop, part.stop)
            merged.turn = min(merged.turn, part.turn)
            merged.unread_stops |= part.unread_stops
        else:
            requests.append(part)
    return requests


def _cut(file: InputFile, ranges: list[list[ByteRange]], max_bytes: int) -> Iterator[_Request]:
    for index, side_by_side in enumerate(ranges):
        for first, last in side_by_side:
            last = min(last, file.size)
            for start in range(max(first, 0), last, max_bytes):
                stop = min(start + max_bytes, last)
                turn = (index, (start - first) / (last - first))
                yield _Request(file, start, stop, turn, {stop}, is_whole=last - first <= max_bytes)


def _can_merge(earlier: _Request, later: _Request, max_bytes: int) -> bool:
    """The end of a long range is needed long after the start of the next, so those are kept apart."""
    is_near = later.start - earlier.stop <= MAX_GAP_BYTES
    return earlier.is_whole and later.is_whole and is_near and later.stop - earlier.start <= max_bytes
