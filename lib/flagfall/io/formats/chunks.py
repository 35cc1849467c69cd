"""Read a text file in chunks that end where a row ends."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flagfall.errors import UserError

MAX_LINE_BYTES = 16 << 20


class Chunk(NamedTuple):
    """Some whole rows of a text file, not yet parsed."""

    offset: int  # of its first byte in the file, after decompression
    content: bytes


def line_too_long(path: str, remedy: str) -> UserError:
    """The error for a line of over `MAX_LINE_BYTES` in the file at `path`. It ends with the sentence `remedy`."""
    return UserError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB, which is the limit. {remedy}")


def lines_end(content: bytes) -> int:
    """The offset after the last line feed in `content`, or 0 if it has none."""
    return content.rfind(b"\n") + 1


def read_chunks(
    stream: Any,
    start: int,
    stop: int | None,
    *,
    chunk_bytes: int,
    too_long: UserError,
    rows_end: Callable[[bytes], int] = lines_end,
) -> Iterator[Chunk]:
    """Cut a range of a stream's bytes into chunks of whole rows.

    Args:
        stream: A binary stream that is already at `start`.
        start: The offset of the first row.
        stop: The offset after the last row, or None for the end of the stream.
        chunk_bytes: How much to read at once. A chunk is longer where a row needs it.
        too_long: What to raise for a line of over `MAX_LINE_BYTES`.
        rows_end: Gives the offset after the last whole row in some bytes, or 0 if there is none.

    Yields:
        The chunks, in order and without gaps.
    """
    offset = start
    pending = b""
    while True:
        size = chunk_bytes if stop is None else min(chunk_bytes, stop - offset - len(pending))
        more = stream.read(size)
        if not more:
            break
        pending += more
        # After a short read the range is probably over, and the last chunk needs no cut.
        end = rows_end(pending) if len(more) == chunk_bytes else 0
        if not end and len(pending) > MAX_LINE_BYTES:
            end = lines_end(pending)  # a stray quote hides the row's end, and parsing will say where
            if not end:
                raise too_long
        if end:
            yield Chunk(offset, pending[:end])
            offset += end
            pending = pending[end:]
    if pending:
        yield Chunk(offset, pending)
