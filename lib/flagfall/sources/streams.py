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
from flagfall.store.files import as_path

ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED = (*ARROW_CODECS, ".xz", ".zip")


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
            # Reading ahead would fetch the columns that are not needed.
            options: Any = {"block_size": 1 << 22} if suffix else {"cache_type": "none"}
            stream = stack.enter_context(
                as_path(path).open("rb", **options) if "://" in path else pa.OSFile(path)
            )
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


def _only_member(path: str, archive: zipfile.ZipFile) -> Any:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names)} files. Unpack it, and name the ones to read.")
    return archive.open(names[0])
