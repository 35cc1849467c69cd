"""Gather batches into row groups that are large enough to write well, and open the file that takes them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from flagfall.store.files import is_local

GROUP_ROWS = 1 << 20
GROUP_BYTES = 64 << 20


def row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Gather `batches` into tables, each of which ends when it reaches `GROUP_ROWS` or `GROUP_BYTES`."""
    pending = []
    rows = 0
    size = 0
    for batch in batches:
        pending.append(batch)
        rows += len(batch)
        size += batch.nbytes
        if rows >= GROUP_ROWS or size >= GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending = []
            rows = 0
            size = 0
    if pending:
        yield pa.Table.from_batches(pending)


def schema_and_row_groups(batches: Iterable[pa.RecordBatch]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The schema of `batches`, of which there must be one or more, and their `row_groups`."""
    groups = row_groups(batches)
    first = next(groups)
    return first.schema, chain([first], groups)


def open_file(path: Path, mode: Literal["rb", "wb"]) -> Any:
    """Open `path` in a binary `mode`. A local file is Arrow's own, as each call to Python's waits for the GIL."""
    if is_local(path):
        return pa.OSFile(str(path), mode)
    return path.open(mode)
