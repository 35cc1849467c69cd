"""Write rows of the input, with columns added, to one file in input order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError, writing_to
from flagfall.events import Listener
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.plan import Input, Portion, read_portions
from flagfall.store.files import move, remove
from flagfall.store.table_files import writer_for

SOURCE_FILE, SOURCE_ROW = "source_file", "source_row"
# Given a batch: the numbers of its rows that are written, and their columns.
Transform = Callable[[Batch], tuple[Array, dict[str, pa.Array]]]


def check_output(out: Path, overwrite: bool) -> None:
    writer_for(out)
    if out.is_dir() and not (out / "zarr.json").exists():
        raise UserError(f"{out} is a folder. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def copied_columns(source: Input, schema: Schema, asked: Sequence[str]) -> dict[str, pa.DataType]:
    """The input's identifier columns and those asked for, each with a type that suits every file."""
    source.require(asked, in_every_file=False)
    identifiers = {each.name: each.holds for each in schema.features if each.reason == "identifier"}
    types = {name: source.common_type(name) for name in [*identifiers, *asked] if source.types(name)}
    whole = [name for name in types if identifiers.get(name) == "numbers" and arrays.is_number(types[name])]
    if taken := {SOURCE_FILE, SOURCE_ROW, "prediction"} & set(asked):
        raise UserError(f"The output has its own column {taken.pop()!r}. Leave it out of --columns.")
    return types | dict.fromkeys(whole, pa.int64())


def write_rows(
    stage: str,
    portions: list[Portion],
    transform_for: Callable[[Portion], Transform],
    out: Path,
    engine: Engine,
    listener: Listener,
    with_sources: bool = True,
) -> int:
    """Returns the number of rows written. `out` is replaced only once all of them are."""
    work = out.with_name(f".{out.name}.{uuid4().hex[:8]}.partial")
    with writing_to(out):
        work.mkdir(parents=True)
        try:
            receipts = read_portions(stage, _PartWriter(transform_for, work), portions, engine, listener)
            written = writer_for(out)(work / "whole", _in_order(receipts, work, with_sources))
            if out.is_dir():
                move(out, work / "replaced")
            move(work / "whole", out)
        finally:
            remove(work)
    return written


@dataclass(frozen=True)
class _PartWriter:
    """Parts go through the disk, because one portion can be larger than memory."""

    transform_for: Callable[[Portion], Transform]
    folder: Path

    def __call__(self, portion: Portion) -> list[tuple[str, str, int]]:
        transform, parts = self.transform_for(portion), []
        for batch in portion.batches():
            rows, columns = transform(batch)
            name = uuid4().hex
            table = pa.RecordBatch.from_arrays([arrays.from_numpy(rows), *columns.values()], ["", *columns])
            with (self.folder / name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_batch(table)
            parts.append((name, batch.origin, batch.size))
        return parts


def _in_order(
    receipts: Iterator[list[tuple[str, str, int]]], folder: Path, with_sources: bool
) -> Iterator[pa.RecordBatch]:
    rows_before: Counter[str] = Counter()
    for parts in receipts:
        for name, origin, size in parts:
            part = pa.ipc.open_stream((folder / name).read_bytes()).read_next_batch()
            (folder / name).unlink()
            rows, part = arrays.to_numbers(part.column(0)).astype(np.int64), part.remove_column(0)
            if with_sources:
                part = part.add_column(
                    0,
                    pa.field(SOURCE_ROW, pa.int64(), nullable=False),
                    arrays.from_numpy(rows + rows_before[origin]),
                )
                part = part.add_column(
                    0, SOURCE_FILE, arrays.from_levels(np.zeros(len(rows), np.int32), [origin])
                )
            rows_before[origin] += size
            yield part
