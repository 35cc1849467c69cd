"""Write rows of the input, with columns added, to one file in input order."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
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
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.io.writers.tables import writer_for
from flagfall.kernels.arrays import Array
from flagfall.pipeline.preflight import run_preflight
from flagfall.schema.features import IDENTIFIER, Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.files import make_folder, map_file, move
from flagfall.store.outputs import check_file_output, discard

SOURCE_FILE, SOURCE_ROW = "source_file", "source_row"


class OutputRows(NamedTuple):
    """What is written for a batch: which of its rows, their columns, and any rows counted under a reason."""

    numbers: Array
    columns: dict[str, pa.Array]
    counts: dict[str, int]
    unfamiliar: Unfamiliar | None = None


class Written(NamedTuple):
    path: Path
    read: int
    rows: int
    counts: dict[str, int]
    notes: list[str]


class Part(NamedTuple):
    file: str
    origin: str
    read: int
    counts: dict[str, int]
    unfamiliar: Unfamiliar | None


Transform = Callable[[Batch], OutputRows]


def check_output(out: Path, overwrite: bool, inputs: Iterable[str]) -> None:
    writer_for(out)
    check_file_output(out, inputs)
    if out.is_dir() and not (out / "zarr.json").exists():
        raise UserError(f"{out} is a folder. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def copied_columns(
    source: Input, schema: Schema, asked: Sequence[str], added: Iterable[str]
) -> dict[str, pa.DataType]:
    """The input's identifier columns and those asked for, each with a type that suits every file.

    `added` names the columns that the command computes.
    """
    source.require(asked, in_every_file=False)
    own = {SOURCE_FILE, SOURCE_ROW, *added}
    if taken := own & set(asked):
        raise UserError(f"The output has its own column {min(taken)!r}. Leave it out of --columns.")
    identifiers = [
        each.name for each in schema.features if each.reason == IDENTIFIER and each.name not in own
    ]
    return source.output_types([*filter(source.find, identifiers), *asked], "copy")


def write_rows(
    stage: str,
    source: Input,
    partitions: list[Partition],
    transform_for: Callable[[Partition], Transform],
    out: Path,
    engine: Engine,
    listener: Listener,
    check: Callable[[int, Counter[str]], None],
    with_sources: bool = True,
) -> Written:
    """`out` is replaced only once all rows are written, and `check` has seen how many were read and counted."""
    read: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    unfamiliar = Unfamiliar()

    def in_order(receipts: Iterator[list[Part]]) -> Iterator[pa.RecordBatch]:
        for part in chain.from_iterable(receipts):
            yield _load(work, part, read[part.origin], with_sources)
            read[part.origin] += part.read
            counts.update(part.counts)
            unfamiliar.merge(part.unfamiliar or Unfamiliar())
        check(read.total(), counts)

    work = out.with_name(f".{out.name}.{uuid4().hex[:8]}.partial")
    with writing_to(out):
        try:
            make_folder(work)
            run_preflight(engine.host, source, work)
            with closing(
                read_partitions(stage, _PartWriter(transform_for, work), partitions, engine, listener)
            ) as receipts:
                rows = writer_for(out)(work / "whole", in_order(receipts))
            source.check_unchanged()
            if out.is_dir():
                move(out, work / "replaced")
            move(work / "whole", out)
        finally:
            discard(work)
    return Written(out, read.total(), rows, dict(counts), unfamiliar.notes([]))


@dataclass(frozen=True)
class _PartWriter:
    """Parts go through the disk, because one partition can be larger than memory."""

    transform_for: Callable[[Partition], Transform]
    folder: Path

    def __call__(self, partition: Partition) -> list[Part]:
        transform, parts = self.transform_for(partition), []
        for batch in partition.batches():
            rows, columns, counts, unfamiliar = transform(batch)
            name = uuid4().hex
            table = pa.RecordBatch.from_arrays([arrays.from_numpy(rows), *columns.values()], ["", *columns])
            with (self.folder / name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
                stream.write_batch(table)
            parts.append(Part(name, batch.origin, batch.size, counts, unfamiliar))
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
