"""What Python callers give as input: paths and names, or pandas and Dask frames."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flagfall.errors import UserError, first_line, writing_to
from flagfall.sources.table import FRAME_FOLDER, PORTION_ROWS
from flagfall.store.files import as_path, make_folder, remove


def output_path(out: str | Path) -> Path:
    return as_path(out) if "://" in str(out) else Path(out).expanduser().absolute()


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """In the working folder if possible, which a cluster's workers are likelier to share than /tmp."""
    return tempfile.TemporaryDirectory(
        prefix=".flagfall-", dir=Path.cwd() if os.access(".", os.W_OK) else None
    )


@contextmanager
def locations(inputs: Sequence[Any], out: Path | None = None) -> Iterator[list[str]]:
    """A frame is written as Parquet for as long as it is needed, where the workers can read it.

    Its name comes from its content, so that the same frame and `out` resume a run.
    """
    flat = [each for item in inputs for each in (item if isinstance(item, list | tuple) else [item])]
    with ExitStack() as stack:
        yield [
            str(each) if isinstance(each, str | os.PathLike) else _spool(each, out, stack) for each in flat
        ]


def _spool(frame: Any, out: Path | None, stack: ExitStack) -> str:
    import pyarrow as pa
    from dask.base import tokenize

    if not hasattr(frame, "to_parquet"):
        raise UserError(
            f"An input cannot be of type {type(frame).__name__}. Give a path, or a pandas or Dask frame."
        )
    if out is None:
        out = Path(stack.enter_context(scratch_folder()), "input")
    folder = out.with_name(f".{out.name}-{tokenize(frame)}{FRAME_FOLDER}")
    stack.callback(remove, folder)
    frame = (frame.reset_index() if frame.index.name is not None else frame).rename(columns=str)
    with writing_to(folder):
        remove(folder)
        make_folder(folder)
        try:
            if hasattr(frame, "npartitions"):
                frame.to_parquet(
                    str(folder),
                    write_index=False,
                    name_function="{:06}.parquet".format,
                    row_group_size=PORTION_ROWS,
                )
            else:
                frame.to_parquet(
                    str(folder / "000000.parquet"), index=False, compression=None, row_group_size=PORTION_ROWS
                )
        except (pa.ArrowException, ValueError) as error:
            raise UserError(
                f"Cannot read the frame: {first_line(error)}. Give each column one type and its own name."
            ) from error
    for file in folder.iterdir() if isinstance(folder, Path) else []:
        os.utime(file, ns=(0, 0))
    return str(folder)
