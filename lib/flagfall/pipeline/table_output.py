"""Write rows of the input, with columns added, to one file in input order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener
from flagfall.features.schema import IDENTIFIER, Schema
from flagfall.kernels.arrays import Array
from flagfall.pipeline.reach import check_reach
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.plan import Input, Portion, read_portions
from flagfall.store.files import make_folder, map_file, move, remove
from flagfall.store.table_files import writer_for

SOURCE_FILE, SOURCE_ROW = "source_file", "source_row"


class Rows(NamedTuple):
    """What is written for a batch: which of its rows, their columns, and any rows counted under a reason."""

    numbers: Array
    columns: dict[str, pa.Array]
    counts: dict[str, int]


class Written(NamedTuple):
    path: Path
    read: int
    rows: int
    counts: dict[str, int]


class Part(NamedTuple):
    file: str
    origin: str
    read: int
    counts: dict[str, int]


Transform = Callable[[Batch], Rows]


def check_output(out: Path, overwrite: bool) -> None:
    writer_for(out)
    if out.is_dir() and not (out / "zarr.json").exists():
        raise UserError(f"{out} is a folder. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def copied_columns(source: Input, schema: Schema, asked: Sequence[str]) -> dict[str, pa.DataType]:
    """The input's identifier columns and those asked for, each with a type that suits every file."""
    source.require(asked, in_every_file=False)
    identifiers = {each.name: each.holds for each in schema.features if each.reason == IDENTIFIER}
    types = {name: source.common_type(name) for name in [*identifiers, *asked] if source.types(name)}
    whole = [name for name in types if identifiers.get(name) == "numbers" and arrays.is_number(types[name])]
    if taken := {SOURCE_FILE, SOURCE_ROW, "prediction"} & set(asked):
        raise UserError(f"The output has its own column {taken.pop()!r}. Leave it out of --columns.")
    return types | dict.fromkeys(whole, pa.int64())


def write_rows(
    stage: str,
    source: Input,
    names: Sequence[str],
    transform_for: Callable[[Portion], Transform],
    out: Path,
    engine: Engine,
    listener: Listener,
    check: Callable[[int, Counter[str]], None],
    with_sources: bool = True,
) -> Written:
    """`out` is replaced only once all rows are written, and `check` has seen how many were read and counted."""
    read, counts = Counter[str](), Counter[str]()

    def in_order(receipts: Iterator[list[Part]]) -> Iterator[pa.RecordBatch]:
        for part in chain.from_iterable(receipts):
            yield _load(work, part, read[part.origin], with_sources)
            read[part.origin] += part.read
            counts.update(part.counts)
        check(read.total(), counts)

    work = out.with_name(f".{out.name}.{uuid4().hex[:8]}.partial")
    with writing_to(out):
        make_folder(work)
        try:
            check_reach(engine, source, work)
            receipts = read_portions(
                stage, _PartWriter(transform_for, work), source.portions(names), engine, listener
            )
            rows = writer_for(out)(work / "whole", in_order(receipts))
            if out.is_dir():
                move(out, work / "replaced")
            move(work / "whole", out)
        finally:
            remove(work)
    return Written(out, read.total(), rows, dict(counts))


@dataclass(frozen=True)
class _PartWriter:
    """Parts go through the disk, because one portion can be larger than memory."""

    transform_for: Callable[[Portion], Transform]
    folder: Path

    def __call__(self, portion: Portion) -> list[Part]:
        transform, parts = self.transform_for(portion), []
        for batch in portion.batches():
            rows, columns, counts = transform(batch)
            name = uuid4().hex
            table = pa.RecordBatch.from_arrays([arrays.from_numpy(rows), *columns.values()], ["", *columns])
            with (self.folder / name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_batch(table)
            parts.append(Part(name, batch.origin, batch.size, counts))
        return parts


def _load(folder: Path, part: Part, rows_before: int, with_sources: bool) -> pa.RecordBatch:
    table = pa.ipc.open_stream(pa.py_buffer(map_file(folder / part.file))).read_next_batch()
    (folder / part.file).unlink()
    if with_sources:
        numbers = arrays.from_numpy(arrays.to_values(table.column(0)) + rows_before)
        files = arrays.from_levels(np.zeros(len(table), np.int32), [part.origin])
        table = table.set_column(0, pa.field(SOURCE_ROW, pa.int64(), nullable=False), numbers)
        return table.add_column(0, SOURCE_FILE, files)
    return table.remove_column(0)
