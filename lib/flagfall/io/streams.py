"""Open an input's bytes, wherever they lie and however they are compressed."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.store.files import as_path, is_web

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSION_SUFFIXES = (*ARROW_CODECS, ".xz", ".zip")
READ_AHEAD_BYTES = 1 << 22
READ_ERRORS = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class SplitName(NamedTuple):
    """A file's name in lower case: `Trips.csv.gz` is `trips.csv` and `.gz`."""

    name: str
    compression: str  # empty for a file that is not compressed


def split_name(path: str) -> SplitName:
    """The last part of `path`, split into the name proper and the suffix of its compression."""
    lower = PurePosixPath(path.lower())
    if lower.suffix in COMPRESSION_SUFFIXES:
        return SplitName(lower.stem, lower.suffix)
    return SplitName(lower.name, "")


def is_compressed(path: str) -> bool:
    """Whether the file at `path` is compressed as a whole, so that it can be read only from its start."""
    return bool(split_name(path).compression)


@contextmanager
def open_bytes(path: str, what: str) -> Iterator[Any]:
    """Open a file for reading, and decompress it if its suffix says so.

    Args:
        path: A local path or a URL.
        what: What an error calls the file, like "CSV file".

    Yields:
        A binary stream, which may be unable to seek if the file is compressed.

    Raises:
        UserError: Opening fails, or reading does within the `with` block.
    """
    compression = split_name(path).compression
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(_open_raw(path, read_ahead=bool(compression)))
            if compression in ARROW_CODECS:
                stream = pa.CompressedInputStream(stream, ARROW_CODECS[compression])
            elif compression == ".xz":
                stream = stack.enter_context(lzma.open(stream))
            elif compression == ".zip":
                stream = stack.enter_context(_open_only_member(path, zipfile.ZipFile(stream)))
            yield stream
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"Cannot open {path}: {first_line(error)}. Check that it can be read, by the workers too."
        ) from error
    except READ_ERRORS as error:
        raise UserError(
            f"{path} is not a whole {what} ({first_line(error)}). It may have been cut short: "
            "copy or download it again, or leave it out of the input."
        ) from error


def _open_raw(path: str, read_ahead: bool) -> Any:
    """Reading ahead suits a file that is read in order. In Parquet it would fetch columns that are not needed."""
    if "://" not in path:
        return pa.OSFile(path)
    buffering: Any = {"block_size": READ_AHEAD_BYTES} if read_ahead else {"cache_type": "none"}
    if is_web(path):
        from flagfall.store.web import open_url  # it loads aiohttp

        return open_url(path, **buffering)
    return as_path(path).open("rb", **buffering)


def _open_only_member(path: str, archive: zipfile.ZipFile) -> Any:
    files = [name for name in archive.namelist() if not name.endswith("/")]
    members = [name for name in files if not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files. Unpack it, and name the ones to read.")
    return archive.open(members[0])
