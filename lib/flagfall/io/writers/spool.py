"""A spool: a temporary Arrow stream, for rows that cannot be written in their final form yet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa

from flagfall.io.writers.row_groups import open_file


def write_spool(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    """Write one or more `batches` to `path` as they are, and return the number of rows."""
    others = iter(batches)
    first = next(others)
    rows = 0
    with open_file(path, "wb") as file, pa.ipc.new_stream(file, first.schema) as stream:
        for batch in chain([first], others):
            stream.write_batch(batch)
            rows += len(batch)
    return rows


def read_spool(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield the batches of the spool at `path`, which may be larger than memory."""
    with open_file(path, "rb") as file:
        yield from pa.ipc.open_stream(file)
