"""An input file as it was found, and the check that it is still so."""

from dataclasses import dataclass
from stat import S_ISDIR
from typing import Any, Self

from flagfall.errors import UserError
from flagfall.store import remote
from flagfall.store.files import as_path, explaining_remote_errors


@dataclass(frozen=True)
class InputFile:
    """A file as it was found. It counts as unchanged while all three fields are."""

    path: str  # or a URL
    size: int  # in bytes
    modified: int  # in nanoseconds since 1970, or another number that changes with the content

    @classmethod
    def at(cls, path: str) -> Self:
        """Look up the file at `path`. A folder, such as a Zarr store, is summed up as one file."""
        try:
            versions = _object_versions(path) if remote.is_in_object_store(path) else _versions(path)
        except OSError as error:
            raise UserError(
                f"Cannot open {path}: {error.strerror or 'it is not there'}. Put it back, or correct the input."
            ) from error
        except Exception:
            with explaining_remote_errors(path):
                raise
        size = sum(version.size for version in versions)
        modified = max(version.modified for version in versions)
        return cls(path, size, modified)

    @property
    def version(self) -> remote.Version:
        """Its size and its time of change."""
        return remote.Version(self.size, self.modified)

    def check_unchanged(self) -> None:
        """Raise a `UserError` if the file is no longer as it was found."""
        self.check_version(self.at(self.path).version)

    def check_version(self, present: remote.Version) -> None:
        """Raise a `UserError` if the file's `present` version is not the one that was found."""
        if present != self.version:
            raise UserError(
                f"{self.path} changed while it was being read. Wait until nothing writes to it, and run "
                "the same command again."
            )


def _versions(path: str) -> list[remote.Version]:
    """Of the file at `path`, or of each file below it."""
    location = as_path(path)
    statuses = [location.stat()]
    if S_ISDIR(statuses[0].st_mode):
        statuses = [entry.stat() for entry in location.rglob("*") if not entry.is_dir()]
    return [remote.Version(status.st_size, _modified_nanoseconds(status)) for status in statuses]


def _object_versions(url: str) -> list[remote.Version]:
    """Like `_versions`, with one listing for a whole folder."""
    store, path = remote.file_system(url)
    try:
        found = [store.info(path)]
    except PermissionError:  # keys that may read below a prefix often may not ask for the prefix itself
        if not store.isdir(path):
            raise
        found = [{"type": "directory"}]
    if found[0]["type"] == "directory":
        below = store.find(path, detail=True)
        found = [details for name, details in below.items() if not name.endswith("/")]
    return [remote.version_in(url, details) for details in found]


def _modified_nanoseconds(status: Any) -> int:
    """Some file systems give only seconds."""
    return getattr(status, "st_mtime_ns", None) or int(status.st_mtime * 1e9)
