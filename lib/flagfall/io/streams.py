"""Open an input's bytes, wherever they lie and however they are compressed."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.io.input_file import InputFile
from flagfall.io.read_ahead import ByteRange, RemoteFile
from flagfall.store.files import as_path
from flagfall.store.remote import is_remote

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSION_SUFFIXES = (*ARROW_CODECS, ".xz", ".zip")
BLOCK_BYTES = 1 << 22  # fetched at once from a compressed file
READ_ERRORS = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class SplitName(NamedTuple):
    """A file's name in lower case: `Trips.csv.gz` is `trips.csv` and `.gz`."""

    name: str
    compression: str  # empty for a file that is not compressed


def split_name(path: str) -> SplitName:
    """The last part of `path`, split into the name proper and the suffix of its compression."""
    _, _, name = path.lower().rstrip("/").rpartition("/")  # pathlib is too slow for thousands of files
    stem, dot, suffix = name.rpartition(".")
    if stem and dot + suffix in COMPRESSION_SUFFIXES:
        return SplitName(stem, dot + suffix)
    return SplitName(name, "")


def is_compressed(path: str) -> bool:
    """Whether the file at `path` is compressed as a whole, so that it can be read only from its start."""
    return bool(split_name(path).compression)


def stored_range(file: InputFile, start: int, stop: int) -> ByteRange:
    """The bytes of `file` that are read for its content from `start` to `stop`."""
    return ByteRange(0, file.size) if is_compressed(file.path) else ByteRange(start, stop)


@contextmanager
def open_bytes(file: InputFile | RemoteFile, what: str) -> Iterator[Any]:
    """Open a file for reading, and decompress it if its suffix says so.

    Args:
        file: The file. If it is remote, reading may notice that it has changed.
        what: What an error calls the file, like "CSV file".

    Yields:
        A binary stream, which may be unable to seek if the file is compressed.

    Raises:
        UserError: Opening fails, or reading does within the `with` block.
    """
    path = file.path
    compression = split_name(path).compression
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(_open_raw(file, in_blocks=bool(compression)))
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


def _open_raw(file: InputFile | RemoteFile, in_blocks: bool) -> Any:
    """Blocks suit a file that is read in order. In Parquet they would take in columns that are not needed."""
    if "://" not in file.path:
        return pa.OSFile(file.path)
    buffering: Any = {"block_size": BLOCK_BYTES} if in_blocks else {"cache_type": "none"}
    if not is_remote(file.path):
        return as_path(file.path).open("rb", **buffering)

    from flagfall.io.remote_stream import RemoteStream  # it loads fsspec

    return RemoteStream(file if isinstance(file, RemoteFile) else RemoteFile(file), **buffering)


def _open_only_member(path: str, archive: zipfile.ZipFile) -> Any:
    files = [name for name in archive.namelist() if not name.endswith("/")]
    members = [name for name in files if not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files. Unpack it, and name the ones to read.")
    return archive.open(members[0])
