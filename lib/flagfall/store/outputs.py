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
from flagfall.store.files import as_path, identity, is_local, move, remove
from flagfall.store.locks import LOCK
from flagfall.store.run_folder import ENTRIES, RESULT, WORK

RUN_FILES = (*ENTRIES, WORK, LOCK)  # all that a run writes in its folder
WILDCARD_REGEXES = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^]]+\])")  # one of those, or a set of characters in brackets


def is_run(folder: Path) -> bool:
    """Whether a run is stored or being made in `folder`."""
    if not folder.is_dir():
        return False
    with suppress(OSError, ValueError, AttributeError):
        result = json.loads((folder / RESULT).read_bytes())
        return {"format", "fingerprint"} <= result.keys()  # other programs write a result.json too
    work = folder / WORK
    return work.is_dir() and any(work.glob("run-*"))


def check_file_output(out: Path, inputs: Iterable[str]) -> None:
    """Raise a `UserError` if writing the file or folder `out` would harm a run or one of the `inputs`.

    The inputs are absolute paths, URLs and globs. Names from the catalogue are passed over.
    """
    _check_output(out, [out], inputs)


def check_run_output(out: Path, inputs: Iterable[str]) -> None:
    """Like `check_file_output`, for a run folder `out`.

    A run replaces only its own files there, so the `inputs` may lie beside them.
    """
    _check_output(out, [out / name for name in RUN_FILES], inputs)


def replace_output(whole: Path, out: Path, work: Path) -> None:
    """Put the file or folder `whole` at `out`. An earlier folder is moved into `work`, which the caller removes."""
    replaced = work / "replaced"
    try:
        if out.is_dir() or (is_local(out) and out.is_symlink() and whole.is_dir()):
            move(out, replaced)
        move(whole, out)
    except BaseException:
        if is_local(out) and os.path.lexists(replaced) and not os.path.lexists(out):
            move(replaced, out)
        raise


def discard(folder: Path) -> None:
    """Remove a hidden work `folder`. It is renamed first, so that a task which still runs cannot add to it."""
    if is_local(folder):
        with suppress(OSError):
            folder = folder.rename(folder.with_name(f"{folder.name}.gone"))
    try:
        remove(folder)
    except KeyboardInterrupt:  # a second Ctrl-C
        remove(folder)
        raise


class _ResolvedPath(NamedTuple):
    """Where a path leads, whatever links it goes through."""

    prefix: str  # its real path, ending with a slash
    file_identity: Hashable  # which its hard links share

    @classmethod
    def of(cls, path: Path) -> Self:
        prefix = str(_real_path(path)).rstrip("/") + "/"
        return cls(prefix, identity(str(path)))

    def lies_in(self, other: "_ResolvedPath") -> bool:
        """Whether it is the other, or somewhere below it."""
        return self.prefix.startswith(other.prefix) or self.file_identity == other.file_identity


def _check_output(out: Path, replaced: list[Path], inputs: Iterable[str]) -> None:
    _check_outside_runs(out)
    resolved_out = _ResolvedPath.of(out)
    resolved_replaced = [_ResolvedPath.of(path) for path in replaced]
    for location in inputs:
        is_catalogue_name = not location.startswith("/") and "://" not in location
        if is_catalogue_name:
            continue
        resolved_input = _ResolvedPath.of(as_path(location))
        if any(resolved_input.lies_in(path) for path in resolved_replaced):
            raise UserError(f"Writing {out} would replace the input {location}. Choose another --out.")
        # What is written among the inputs would be read as input the next time.
        if resolved_out.lies_in(resolved_input):
            raise UserError(f"{out} lies in the input {location}. Choose an --out outside it.")
        if glob.has_magic(location) and _glob_takes_in(location, out):
            raise UserError(
                f"{out} would be part of the input {location}. Choose an --out that does not match it."
            )


def _check_outside_runs(out: Path) -> None:
    real_out = _real_path(out)
    for path in [real_out, *real_out.parents]:
        if path.name in RUN_FILES and is_run(path.parent):
            raise UserError(f"{out} is one of the files of the run in {path.parent}. Choose another --out.")


def _real_path(path: Path) -> Path:
    return Path(os.path.realpath(path)) if is_local(path) else path


def _glob_takes_in(pattern: str, out: Path) -> bool:
    """Whether a glob matches `out` or a folder above it, as written or with its links resolved."""
    try:
        regex = re.compile(_glob_to_regex(pattern))
    except re.error:
        return False
    as_written = [out, *out.parents]
    resolved = [_real_path(path) for path in as_written]
    return any(regex.fullmatch(str(path)) for path in as_written + resolved)


def _glob_to_regex(pattern: str) -> str:
    regex = ""
    for index, part in enumerate(WILDCARD.split(pattern.rstrip("/"))):
        if index % 2 == 0:  # the split gives plain text and wildcards in turn
            regex += re.escape(part)
        elif part in WILDCARD_REGEXES:
            regex += WILDCARD_REGEXES[part]
        else:
            regex += part.replace("[!", "[^", 1)
    return regex
