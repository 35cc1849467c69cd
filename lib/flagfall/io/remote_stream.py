"""A remote file as a binary stream."""

from typing import Any

from fsspec.spec import AbstractBufferedFile

from flagfall.io.read_ahead import RemoteFile


class RemoteStream(AbstractBufferedFile):  # type: ignore[misc]
    """A stream over `remote` that can seek. `buffering` holds fsspec's `cache_type` or `block_size`."""

    def __init__(self, remote: RemoteFile, **buffering: Any) -> None:
        self._remote = remote
        super().__init__(None, remote.path, size=remote.file.size, **buffering)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._remote.read(start, end)
