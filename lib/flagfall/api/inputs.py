"""What Python callers give as input: paths and names, or pandas and Dask frames."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from flagfall.errors import UserError, first_line, writing_to
from flagfall.io.table import FRAME_FOLDER, PARTITION_ROWS
from flagfall.store.files import as_path, make_folder, remove
from flagfall.store.outputs import discard


@contextmanager
def locations(inputs: Sequence[Any], out: Path | None = None) -> Iterator[list[str]]:
    """Give every input a location that the workers can read, for as long as the block lasts.

    Args:
        inputs: Paths, catalogue names and frames, or lists of them. A frame is written as Parquet.
        out: Frames are written beside this path, under a name made from their content, so that the same
            frame and `out` resume a run. By default they go in a `scratch_folder`.

    Yields:
        A path or a name for each input.
    """
    with ExitStack() as cleanup:
        yield [str(item) if is_location(item) else _spool(item, out, cleanup) for item in flatten(inputs)]


def flatten(inputs: Sequence[Any]) -> list[Any]:
    """`inputs`, with each list or tuple among them replaced by its items."""
    items: list[Any] = []
    for item in inputs:
        if isinstance(item, list | tuple):
            items.extend(item)
        else:
            items.append(item)
    return items


def is_location(item: Any) -> bool:
    """Whether the input `item` is a path, a URL or a catalogue name."""
    return isinstance(item, str | os.PathLike)


def index_of(inputs: Sequence[Any]) -> Any:
    """The pandas indexes of `inputs` end to end, or None unless every input is a frame."""
    frames = flatten(inputs)
    if not all(map(_is_frame, frames)):
        return None
    first, *others = (frame.index.compute() if _is_dask(frame) else frame.index for frame in frames)
    return first.append(others) if others else first


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """A temporary folder. It is in the working folder if possible, which workers are likelier to share."""
    parent = Path.cwd() if os.access(".", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix=".flagfall-", dir=parent)


# These two ask for an attribute, because `isinstance` would have to import pandas and Dask.


def _is_frame(item: Any) -> bool:
    return hasattr(item, "to_parquet")


def _is_dask(frame: Any) -> bool:
    return hasattr(frame, "npartitions")


def _spool(frame: Any, out: Path | None, cleanup: ExitStack) -> str:
    """Write a frame to a folder that `cleanup` removes, and return that folder."""
    from dask.base import tokenize

    if not _is_frame(frame):
        raise UserError(
            f"An input cannot be of type {type(frame).__name__}. Give a path, or a pandas or Dask frame."
        )
    if out is None:
        out = Path(cleanup.enter_context(scratch_folder()), "input")
    folder = out.with_name(f".{out.name}-{tokenize(frame)}{FRAME_FOLDER}")
    cleanup.callback(discard, folder)
    with writing_to(folder):
        remove(folder)
        make_folder(folder)
        _write_frame(frame, str(folder))

    # A file's time is part of a run's fingerprint, which must be the same for the same frame.
    is_local = isinstance(folder, Path)
    if is_local:
        for file in folder.iterdir():
            os.utime(file, ns=(0, 0))
    return str(folder)


def _write_frame(frame: Any, folder: str) -> None:
    from dask import compute, delayed

    try:
        if _is_dask(frame):
            parts = enumerate(frame.to_delayed())
            compute(*(delayed(_write_part)(part, folder, index) for index, part in parts))
        else:
            _write_part(frame, folder, 0)
    except UserError:  # it is a ValueError, and already has its remedy
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise UserError(
            f"Cannot read the frame: {first_line(error)}. Give each column one type and its own name."
        ) from error


def _write_part(frame: Any, folder: str, index: int) -> None:
    from flagfall.api.pandas_input import storable  # it loads pandas

    path = as_path(folder) / f"{index:06}.parquet"
    storable(frame).to_parquet(str(path), index=False, compression=None, row_group_size=PARTITION_ROWS)
