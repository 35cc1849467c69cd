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

SOURCE_FILE = "source_file"
SOURCE_ROW = "source_row"


class OutputRows(NamedTuple):
    """What is written for one batch of the input."""

    batch: Batch
    rows: Array  # the indices in the batch of the rows to write
    columns: dict[str, pa.Array]  # with a value for each of those rows
    counts: dict[str, int]  # the rows that were dropped or got no prediction, by reason
    unfamiliar: Unfamiliar | None = None


class Written(NamedTuple):
    """What `predict`, `export` or `prepare` wrote."""

    path: Path
    read: int  # rows of the input
    rows: int  # of the output
    counts: dict[str, int]  # the rows that were dropped or got no prediction, by reason
    notes: list[str]


class _SpilledBatch(NamedTuple):
    """The `OutputRows` of a batch, once a task has put their columns in a temporary file."""

    file_name: str
    origin: str  # the input file
    rows_read: int
    counts: dict[str, int]
    unfamiliar: Unfamiliar | None


PartitionOutput = Callable[[Partition], Iterator[OutputRows]]


def check_output(out: Path, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse an `out` of unknown format, one among the `inputs`, or an existing one without `overwrite`."""
    writer_for(out)
    check_file_output(out, inputs)
    if out.is_dir() and not (out / "zarr.json").exists():
        raise UserError(f"{out} is a folder. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} already exists. Add --overwrite to replace it, or choose another --out.")


def copied_columns(
    source: Input, schema: Schema, requested: Sequence[str], added: Iterable[str]
) -> dict[str, pa.DataType]:
    """Choose the input's columns that go into the output unchanged.

    Args:
        source: The input.
        schema: The model's. Its identifier columns are always copied.
        requested: The columns that the user asked for.
        added: The columns that the command computes, whose names are therefore taken.

    Returns:
        Each column, with a type that suits every file.
    """
    source.require(requested, in_every_file=False)
    taken = {SOURCE_FILE, SOURCE_ROW, *added}
    clashes = taken.intersection(requested)
    if clashes:
        raise UserError(f"The output has its own column {min(clashes)!r}. Leave it out of --columns.")
    identifiers = [
        feature.name
        for feature in schema.features
        if feature.reason == IDENTIFIER and feature.name not in taken and source.find(feature.name)
    ]
    return source.output_types([*identifiers, *requested], "copy")


def write_rows(
    stage: str,
    source: Input,
    partitions: list[Partition],
    output_of: PartitionOutput,
    out: Path,
    engine: Engine,
    listener: Listener,
    check_counts: Callable[[int, Counter[str]], None],
    with_sources: bool = True,
) -> Written:
    """Make one pass, and replace the output file only once all of it is written.

    Args:
        stage: The pass's name in progress lines.
        source: The input.
        partitions: Its partitions.
        output_of: Runs on the workers, and gives what to write for each batch of a partition.
        out: The file to write. Its suffix gives the format.
        engine: Where the pass runs.
        listener: Called with each progress event.
        check_counts: Gets the rows read and the counts by reason at the end, and may refuse the output.
        with_sources: Whether each row begins with its source file and row number.

    Returns:
        What was written.
    """
    work = out.with_name(f".{out.name}.{uuid4().hex[:8]}.partial")
    rows_read: Counter[str] = Counter()  # by input file
    counts: Counter[str] = Counter()
    unfamiliar = Unfamiliar()

    def in_input_order(results: Iterator[list[_SpilledBatch]]) -> Iterator[pa.RecordBatch]:
        for spilled in chain.from_iterable(results):
            yield _take_batch(work, spilled, rows_read[spilled.origin], with_sources)
            rows_read[spilled.origin] += spilled.rows_read
            counts.update(spilled.counts)
            if spilled.unfamiliar is not None:
                unfamiliar.merge(spilled.unfamiliar)
        check_counts(rows_read.total(), counts)

    with writing_to(out):
        try:
            make_folder(work)
            run_preflight(engine.host, source, work)
            results = read_partitions(stage, _Spiller(output_of, work), partitions, engine, listener)
            with closing(results):
                rows_written = writer_for(out)(work / "whole", in_input_order(results))
            source.check_unchanged()
            if out.is_dir():
                move(out, work / "replaced")
            move(work / "whole", out)
        finally:
            discard(work)
    return Written(out, rows_read.total(), rows_written, dict(counts), unfamiliar.notes([]))


@dataclass(frozen=True)
class _Spiller:
    """A task's output goes through the disk, because that of one partition can be larger than memory."""

    output_of: PartitionOutput
    folder: Path

    def __call__(self, partition: Partition) -> list[_SpilledBatch]:
        return [self._spill(output) for output in self.output_of(partition)]

    def _spill(self, output: OutputRows) -> _SpilledBatch:
        """The first column holds the rows' indices in their batch."""
        file_name = uuid4().hex
        columns = [arrays.from_numpy(output.rows), *output.columns.values()]
        table = pa.RecordBatch.from_arrays(columns, ["", *output.columns])
        with (self.folder / file_name).open("wb") as file, pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_batch(table)
        batch = output.batch
        return _SpilledBatch(file_name, batch.origin, batch.size, output.counts, output.unfamiliar)


def _take_batch(folder: Path, spilled: _SpilledBatch, rows_before: int, with_sources: bool) -> pa.RecordBatch:
    """Read a spilled batch and delete its file. `rows_before` of its input file were in earlier batches."""
    path = folder / spilled.file_name
    table = pa.ipc.open_stream(pa.py_buffer(map_file(path))).read_next_batch()
    path.unlink()
    if not with_sources:
        return table.remove_column(0)
    source_rows = arrays.from_numpy(arrays.to_values(table.column(0)) + rows_before)
    source_files = arrays.from_levels(np.zeros(len(table), np.int32), [spilled.origin])
    table = table.set_column(0, pa.field(SOURCE_ROW, pa.int64(), nullable=False), source_rows)
    return table.add_column(0, SOURCE_FILE, source_files)
