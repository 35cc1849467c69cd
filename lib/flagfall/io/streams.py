"""Open an input's bytes, wherever they lie."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from flagfall.errors import UserError, first_line
from flagfall.store.files import as_path, is_web

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED = (*ARROW_CODECS, ".xz", ".zip")
READ_AHEAD_BYTES = 1 << 22


def split_name(path: str) -> tuple[str, str]:
    """The file's lower-case name without the suffix of its compression, and that suffix."""
    name = PurePosixPath(path.lower())
    return (name.stem, name.suffix) if name.suffix in COMPRESSED else (name.name, "")


@contextmanager
def open_bytes(path: str, what: str) -> Iterator[Any]:
    """The file, decompressed. A fault in reading it becomes advice that calls it `what`."""
    try:
        with ExitStack() as stack:
            suffix = split_name(path)[1]
            stream = stack.enter_context(_open_raw(path, read_ahead=bool(suffix)))
            if suffix in ARROW_CODECS:
                stream = pa.CompressedInputStream(stream, ARROW_CODECS[suffix])
            elif suffix == ".xz":
                stream = stack.enter_context(lzma.open(stream))
            elif suffix == ".zip":
                stream = stack.enter_context(_only_member(path, zipfile.ZipFile(stream)))
            yield stream
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(
            f"Cannot open {path}: {first_line(error)}. Check that it can be read, by the workers too."
        ) from error
    except (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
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
        from flagfall.store.web import open_url

        return open_url(path, **buffering)
    return as_path(path).open("rb", **buffering)


def _only_member(path: str, archive: zipfile.ZipFile) -> Any:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names)} files. Unpack it, and name the ones to read.")
    return archive.open(names[0])
