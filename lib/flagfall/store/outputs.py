"""Where output must not go, whatever `--overwrite` says: over an input, among inputs, or over a run's files."""

import glob
import json
import os
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from flagfall.errors import UserError
from flagfall.store.files import as_path, identity, is_local, remove
from flagfall.store.locks import LOCK
from flagfall.store.run_folder import ENTRIES, RESULT, WORK

OWN_FILES = (*ENTRIES, WORK, LOCK)
WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_run(folder: Path) -> bool:
    """Whether a run is stored or being made there. Other programs write a result.json too."""
    if not folder.is_dir():
        return False
    with suppress(OSError, ValueError, AttributeError):
        return {"format", "fingerprint"} <= json.loads((folder / RESULT).read_bytes()).keys()
    return (folder / WORK).is_dir() and any((folder / WORK).glob("run-*"))


class Place(NamedTuple):
    """Where a path leads, whatever links it goes through."""

    folder: str  # its real path, ending with a slash
    file: Hashable  # which its hard links share

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(f"{str(_real(path)).rstrip('/')}/", identity(str(path)))

    def lies_in(self, other: "Place") -> bool:
        """Whether it is the other, or somewhere below it."""
        return self.folder.startswith(other.folder) or self.file == other.file


def check_file_output(out: Path, inputs: Iterable[str]) -> None:
    """`inputs` are absolute files, folders and globs."""
    _check(out, [out], inputs)


def check_run_output(out: Path, inputs: Iterable[str]) -> None:
    """A run replaces only its own entries in `out`, so other files there are safe."""
    _check(out, [out / entry for entry in OWN_FILES], inputs)


def _check(out: Path, replaced: list[Path], inputs: Iterable[str]) -> None:
    _check_outside_runs(out)
    target = Place.of(out)
    lost = list(map(Place.of, replaced))
    for location in inputs:
        if not (location.startswith("/") or "://" in location):
            continue  # a name in the catalogue
        place = Place.of(as_path(location))
        if any(map(place.lies_in, lost)):
            raise UserError(f"Writing {out} would replace the input {location}. Choose another --out.")
        # What is written among the inputs would be read as input the next time.
        if target.lies_in(place):
            raise UserError(f"{out} lies in the input {location}. Choose an --out outside it.")
        if glob.has_magic(location) and any(_matches(location, each) for each in [out, *out.parents]):
            raise UserError(
                f"{out} would be part of the input {location}. Choose an --out that does not match it."
            )


def _check_outside_runs(out: Path) -> None:
    for path in [_real(out), *_real(out).parents]:
        if path.name in OWN_FILES and is_run(path.parent):
            raise UserError(f"{out} is one of the files of the run in {path.parent}. Choose another --out.")


def discard(folder: Path) -> None:
    """Remove a hidden work folder. It is renamed first, so that a task which still runs cannot add to it."""
    if is_local(folder):
        with suppress(OSError):
            folder = folder.rename(folder.with_name(f"{folder.name}.gone"))
    try:
        remove(folder)
    except KeyboardInterrupt:  # a second Ctrl-C
        remove(folder)
        raise


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path)) if is_local(path) else path


def _matches(pattern: str, path: Path) -> bool:
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^]]+\])", pattern.rstrip("/"))
    for place, part in enumerate(parts):
        if place % 2 == 0:
            parts[place] = re.escape(part)
        else:
            parts[place] = WILDCARDS.get(part) or part.replace("[!", "[^", 1)
    with suppress(re.error):
        return any(re.fullmatch("".join(parts), str(each)) for each in (path, _real(path)))
    return False
