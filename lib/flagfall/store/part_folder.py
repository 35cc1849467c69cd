"""An output folder of Parquet parts: what it may replace, and how finished files become one.

Only the driver puts files in the folder. Tasks write elsewhere, so one that runs twice or late cannot harm it.
"""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from uuid import uuid4

from flagfall.errors import UserError, some_of
from flagfall.store.files import (
    REMOTE_REQUESTS,
    explaining_remote_errors,
    is_local,
    link_all,
    make_folder,
    write_whole,
)
from flagfall.store.outputs import check_file_output, replace_output

MARKER = re.compile(r"INCOMPLETE-[0-9a-f]{8}\.parquet")
OWN_FILE = re.compile(rf"part-\d{{7}}(-[0-9a-f]{{8}})?\.parquet|{MARKER.pattern}")
# The marker is named like a part and is not Parquet, so that every reader fails on it and none takes some rows for all.
MARKER_TEXT = (
    b"This folder is not whole. If no command is writing it, run that command again with --overwrite.\n"
)


def is_part_folder(out: Path) -> bool:
    """Whether the output path `out` asks for a folder of parts, by having no suffix."""
    return not out.suffix


def check_folder_output(out: Path, overwrite: bool, inputs: Iterable[str]) -> None:
    """Raise a `UserError` unless a folder of parts may be put at `out`.

    Args:
        out: It may be absent or an empty folder.
        overwrite: Whether it may also be a folder of earlier parts, or a link to a folder that could be replaced.
        inputs: As for `check_file_output`.
    """
    inputs = list(inputs)
    check_file_output(out, inputs)
    check_file_output(out / _part_name(0), inputs)  # a glob may match the parts and not their folder
    if _cannot_be_replaced(out):
        raise UserError(f"{out} cannot be replaced as a whole. Choose an --out inside it.")
    with explaining_remote_errors(out):
        is_taken = bool(_earlier_files(out)) or (is_local(out) and out.is_symlink())
    if is_taken and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def publish_parts(files: Iterable[Path], out: Path, work: Path) -> None:
    """Make a folder of Parquet `files`, in their order, and put it in the place of any earlier one.

    Args:
        files: They lie in `work`. If the iterator raises, `out` is left as it was.
        out: The folder.
        work: A hidden folder beside it, which the caller removes.
    """
    if not is_local(out):
        finished = list(files)
        with explaining_remote_errors(out):
            _publish_by_copying(finished, out)
        return
    whole = work / "whole"
    whole.mkdir()
    for index, file in enumerate(files):
        file.rename(whole / _part_name(index))
    _earlier_files(out)  # the user may have put something there since the first check
    replace_output(whole, out, work)


def _part_name(index: int, tag: str = "") -> str:
    return f"part-{index:07}{tag}.parquet"


def _cannot_be_replaced(out: Path) -> bool:
    """Whether `out` is a bucket, a mount point or the working folder."""
    if not out.name:
        return True
    return is_local(out) and (os.path.ismount(out) or Path(os.path.realpath(out)) == Path.cwd())


def _earlier_files(out: Path) -> set[str]:
    """The names of the files that an earlier command left in `out`. Anything else there is a `UserError`."""
    if not out.exists():
        return set()
    if not out.is_dir():
        raise UserError(f"{out} is a file, and an --out with no suffix is a folder. Choose another --out.")
    entries = list(out.iterdir())
    others = sorted(entry.name for entry in entries if not _is_own_file(entry))
    if others:
        raise UserError(
            f"{out} holds files that are not parts of an earlier output: {some_of(others)}. Choose another --out."
        )
    return {entry.name for entry in entries}


def _is_own_file(entry: Path) -> bool:
    """In an object store, deleting a key spares what lies below it, so no request need tell a file from a folder."""
    return bool(OWN_FILE.fullmatch(entry.name)) and not (is_local(entry) and entry.is_dir())


def _publish_by_copying(files: list[Path], out: Path) -> None:
    """An object store has no rename, so a marker spoils the folder for as long as its files change.

    The new parts have a tag of their own. The earlier ones therefore stay whole until all the new are there.
    """
    tag = f"-{uuid4().hex[:8]}"
    marker = out / f"INCOMPLETE{tag}.parquet"
    new_names = [_part_name(index, tag) for index in range(len(files))]
    earlier_names = _earlier_files(out)
    unwanted = set(new_names)
    try:
        make_folder(out)
        write_whole(marker, MARKER_TEXT)
        link_all(zip(files, (out / name for name in new_names), strict=True))
        if _earlier_files(out) != {*earlier_names, *new_names, marker.name}:
            raise UserError(f"Another command is writing {out}. Wait for it to end, or choose another --out.")
        unwanted = earlier_names
    finally:
        try:
            _delete_under_marker(unwanted, marker)
        except KeyboardInterrupt:
            _delete_under_marker(unwanted, marker)
            raise


def _delete_under_marker(names: Iterable[str], marker: Any) -> None:
    """Delete the files of these `names` beside `marker`, and then the marker."""
    with ThreadPoolExecutor(REMOTE_REQUESTS) as pool:
        list(pool.map(marker.fs.rm_file, [marker.with_name(name).path for name in names]))
    marker.fs.rm_file(marker.path)
