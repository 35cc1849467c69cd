"""The footer of a remote Parquet file, which is fetched when the file is opened and then goes with its tasks."""

import zlib
from functools import lru_cache
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from flagfall.io.input_file import InputFile
from flagfall.io.streams import open_bytes

MAGIC = b"PAR1"
TRAILER_BYTES = 8  # the footer's length, and the magic number
TAIL_BYTES = 1 << 15  # fetched in the hope that they hold the whole footer
MAX_CARRIED_BYTES = 1 << 14  # compressed. That is about 400 column chunks.
MAX_CACHED_FOOTERS = 16  # of those that are too large to carry
FASTEST = 1  # of zlib's levels


class Footer(NamedTuple):
    """A small footer is held here. A large one is fetched again by each process that needs it."""

    file: InputFile
    size: int  # with the trailer
    checksum: int
    compressed: bytes  # empty if it is large

    @classmethod
    def of(cls, file: InputFile, content: bytes) -> Self:
        """The footer of `file`, from the `content` that `fetch_footer` gave."""
        compressed = zlib.compress(content, FASTEST)
        if len(compressed) > MAX_CARRIED_BYTES:
            compressed = b""
        return cls(file, len(content), zlib.crc32(content), compressed)

    def content(self) -> bytes:
        """Its bytes, for `parse_footer`."""
        return zlib.decompress(self.compressed) if self.compressed else _fetch_again(self)


def fetch_footer(file: InputFile) -> bytes:
    """The footer of `file` with its trailer, or no bytes if the file does not end as a plain Parquet file does."""
    tail = _read_before(file, file.size, min(TAIL_BYTES, file.size))
    size = int.from_bytes(tail[-TRAILER_BYTES : -len(MAGIC)], "little") + TRAILER_BYTES
    if not tail.endswith(MAGIC) or size > file.size:
        return b""
    if size > len(tail):
        return _read_before(file, file.size - len(tail), size - len(tail)) + tail
    return tail[-size:]


def parse_footer(content: bytes) -> pq.FileMetaData | None:
    """The metadata in a footer's `content`, or None if it is damaged. Opening the file itself then says how."""
    try:
        return pq.ParquetFile(pa.BufferReader(MAGIC + content)).metadata
    except (pa.ArrowException, OSError):
        return None


@lru_cache(MAX_CACHED_FOOTERS)
def _fetch_again(footer: Footer) -> bytes:
    return _read_before(footer.file, footer.file.size, footer.size)


def _read_before(file: InputFile, stop: int, size: int) -> bytes:
    with open_bytes(file, "Parquet file") as stream:
        stream.seek(stop - size)
        return stream.read(size)
