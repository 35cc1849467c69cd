"""Make sure that every worker sees the input and the output."""

from collections.abc import Callable
from functools import partial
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
    if engine.is_ours:
        return None
    tables = [
        table for table in source.tables[:: -(-len(source.tables) // FILES_CHECKED)] if not table.synthetic
    ]
    checks: list[Callable[[], str]] = [partial(_sees_input, table.file.path) for table in tables]
    if folder is None:
        return engine.check(extra, packages, checks)
    sign = folder / f"sign-{uuid4().hex}"
    with writing_to(folder):
        write_whole(sign, b"!")
    try:
        return engine.check(extra, packages, [*checks, partial(_shares_folder, sign)])
    finally:
        remove(sign)


def _sees_input(path: str) -> str:
    return (
        ""
        if as_path(path).exists()
        else f"cannot see the input {path}. Put it on a disk that all workers share, or in an object store."
    )


def _shares_folder(sign: Path) -> str:
    folder = str(sign.parent).rpartition("/.")[0]  # without the hidden work folder
    if not sign.exists():
        return (
            f"cannot see the output folder {folder}. "
            "Choose an --out on a disk that all workers share, or in an object store."
        )
    write_whole(sign, b"!")
    return ""
