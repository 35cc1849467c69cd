"""Make sure that every worker sees the input and the output, before any work."""

from collections.abc import Callable
from functools import partial
from math import ceil
from pathlib import Path
from uuid import uuid4

from flagfall.engine.passes import Engine
from flagfall.errors import writing_to
from flagfall.inputs.source import Input
from flagfall.store.files import as_path, remove, write_whole

FILES_CHECKED = 4


def run_preflight(
    engine: Engine, source: Input, folder: Path | None, extra: str = "", packages: tuple[str, ...] = ()
) -> None:
    """Check the workers of a cluster that Flagfall did not start, and raise a `UserError` if one falls short.

    Args:
        engine: The cluster.
        source: The input, of which each worker must see a few files.
        folder: A folder that each worker must be able to write in, if the work has output.
        extra: The extra of Flagfall that installs the packages.
        packages: What each worker must be able to import.
    """
    if engine.is_ours:
        return
    step = ceil(len(source.tables) / FILES_CHECKED)
    checks: list[Callable[[], str]] = [
        partial(_check_input, table.file.path) for table in source.tables[::step] if not table.synthetic
    ]
    if folder is None:
        engine.check(extra, packages, checks)
        return
    probe = folder / f"probe-{uuid4().hex}"
    with writing_to(folder):
        write_whole(probe, b"!")
    try:
        engine.check(extra, packages, [*checks, partial(_check_folder, probe)])
    finally:
        remove(probe)


# These run on each worker. Each returns what is wrong there, or empty text.


def _check_input(path: str) -> str:
    if as_path(path).exists():
        return ""
    return f"cannot see the input {path}. Put it on a disk that all workers share, or in an object store."


def _check_folder(probe: Path) -> str:
    if probe.exists():
        write_whole(probe, b"!")
        return ""
    folder = str(probe.parent).rpartition("/.")[0]  # without the hidden work folder
    return (
        f"cannot see the output folder {folder}. "
        "Choose an --out on a disk that all workers share, or in an object store."
    )
