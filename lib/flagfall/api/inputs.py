"""What Python callers give as input: paths and names, or pandas and Dask frames."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flagfall.errors import UserError, first_line, writing_to
from flagfall.io.table import FRAME_FOLDER, PARTITION_ROWS
from flagfall.store.files import as_path, make_folder, remove
from flagfall.store.outputs import discard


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
    with ExitStack() as stack:
        yield [
            str(each) if isinstance(each, str | os.PathLike) else _spool(each, out, stack)
            for each in flattened(inputs)
        ]


def flattened(inputs: Sequence[Any]) -> list[Any]:
    return [each for item in inputs for each in (item if isinstance(item, list | tuple) else [item])]


def column_name(label: Any) -> str:
    """A frame's label for a column, as text."""
    return "_".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)


def index_of(inputs: Sequence[Any]) -> Any:
    """The frames' indexes end to end, or None unless every input is a frame."""
    frames = flattened(inputs)
    if not all(hasattr(frame, "to_parquet") for frame in frames):
        return None
    first, *others = (
        frame.index.compute() if hasattr(frame, "npartitions") else frame.index for frame in frames
    )
    return first.append(others) if others else first


def _spool(frame: Any, out: Path | None, stack: ExitStack) -> str:
    import pyarrow as pa
    from dask import compute, delayed
    from dask.base import tokenize

    if not hasattr(frame, "to_parquet"):
        raise UserError(
            f"An input cannot be of type {type(frame).__name__}. Give a path, or a pandas or Dask frame."
        )
    if out is None:
        out = Path(stack.enter_context(scratch_folder()), "input")
    folder = out.with_name(f".{out.name}-{tokenize(frame)}{FRAME_FOLDER}")
    stack.callback(discard, folder)
    with writing_to(folder):
        remove(folder)
        make_folder(folder)
        try:
            if hasattr(frame, "npartitions"):
                parts = enumerate(frame.to_delayed())
                compute(*(delayed(_write_part)(part, str(folder), number) for number, part in parts))
            else:
                _write_part(frame, str(folder), 0)
        except UserError:
            raise
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise UserError(
                f"Cannot read the frame: {first_line(error)}. Give each column one type and its own name."
            ) from error
    for file in folder.iterdir() if isinstance(folder, Path) else []:
        os.utime(file, ns=(0, 0))
    return str(folder)


def _write_part(frame: Any, folder: str, number: int) -> None:
    from flagfall.api.pandas_input import storable  # it loads pandas

    path = as_path(folder) / f"{number:06}.parquet"
    storable(frame).to_parquet(str(path), index=False, compression=None, row_group_size=PARTITION_ROWS)
