"""What the workers do for `write_rows`. A piece is a temporary file that holds the output of one partition."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError
from flagfall.inputs.partitions import Partition
from flagfall.io import arrays
from flagfall.io.writers.spool import read_spool
from flagfall.io.writers.tables import Writer
from flagfall.kernels.arrays import Array
from flagfall.pipeline.applying.table_output import SOURCE_FILE, SOURCE_ROW, OutputRows, PartitionOutput
from flagfall.schema.unfamiliar import Unfamiliar

SOURCE_ROW_FIELD = pa.field(SOURCE_ROW, pa.int64(), nullable=False)


@dataclass(frozen=True)
class NumberedPartition(Partition):
    """A partition that numbers the rows of its first file from `first_row`. Any later file starts at 0."""

    first_row: int = 0

    @property
    def first_file(self) -> str:
        """The only one of its files that an earlier partition can have rows of."""
        return self.fragments[0].table.file.path


@dataclass
class Tally:
    """What writing some rows has found."""

    read: Counter[str] = field(default_factory=Counter)  # rows, by input file
    written: Counter[str] = field(default_factory=Counter)  # likewise
    counts: Counter[str] = field(default_factory=Counter)  # see `OutputRows.counts`
    unfamiliar: Unfamiliar = field(default_factory=Unfamiliar)

    def add(self, output: OutputRows) -> None:
        """Count the `output` of the next batch."""
        self.read[output.batch.origin] += output.batch.size
        self.written[output.batch.origin] += len(output.rows)
        self.counts.update(output.counts)
        if output.unfamiliar is not None:
            self.unfamiliar.merge(output.unfamiliar)

    def merge(self, other: "Tally") -> None:
        """Take in the `other` tally, of the rows that follow."""
        self.read.update(other.read)
        self.written.update(other.written)
        self.counts.update(other.counts)
        self.unfamiliar.merge(other.unfamiliar)


class Piece(NamedTuple):
    """A piece that a task has finished.

    Attributes:
        path: The file.
        rows: How many it holds.
        first_file_rows: How many of them come from the partition's first file.
        shift: What must still be added to the numbers of those rows. Only a spool can have any.
    """

    path: Path
    rows: int
    first_file_rows: int
    shift: int

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows of a piece that is a spool, with their right numbers."""
        rows_to_shift = self.first_file_rows if self.shift else 0
        for batch in read_spool(self.path):
            if rows_to_shift:  # a batch never mixes files
                rows_to_shift -= len(batch)
                numbers = arrays.from_numpy(arrays.to_values(batch[SOURCE_ROW]) + self.shift)
                batch = batch.set_column(batch.schema.get_field_index(SOURCE_ROW), SOURCE_ROW_FIELD, numbers)
            yield batch


@dataclass(frozen=True)
class PieceWriter:
    """Writes a partition's piece, and returns its name and its tally. With no rows to write, there is no piece.

    Attributes:
        output_of: Gives what to write for each batch.
        write: The writer of the piece's format.
        folder: Where the piece goes.
        with_sources: Whether each row begins with its source file and row number.
    """

    output_of: PartitionOutput
    write: Writer
    folder: Path
    with_sources: bool

    def __call__(self, partition: NumberedPartition) -> tuple[str | None, Tally]:
        """See the class."""
        tally = Tally()
        batches = self._batches(partition, tally)
        first = next(batches, None)
        if first is None:
            return None, tally
        return _write_piece(self.write, self.folder, chain([first], batches)), tally

    def _batches(self, partition: NumberedPartition, tally: Tally) -> Iterator[pa.RecordBatch]:
        for output in self.output_of(partition):
            origin = output.batch.origin
            rows_before = tally.read[origin]
            if origin == partition.first_file:
                rows_before += partition.first_row
            tally.add(output)
            if not len(output.rows):
                continue
            batch = pa.RecordBatch.from_arrays(list(output.columns.values()), list(output.columns))
            if self.with_sources:
                batch = _with_sources(batch, origin, output.rows + rows_before)
            yield batch


def convert_spool(write: Writer, piece: Piece) -> str:
    """Make a new piece with `write` from a `piece` that is a spool. It lies beside that, and its name is returned."""
    return _write_piece(write, piece.path.parent, piece.batches())


def _with_sources(batch: pa.RecordBatch, origin: str, row_numbers: Array) -> pa.RecordBatch:
    files = arrays.from_levels(np.zeros(len(batch), np.int32), [origin])
    batch = batch.add_column(0, SOURCE_ROW_FIELD, arrays.from_numpy(row_numbers))
    return batch.add_column(0, SOURCE_FILE, files)


def _write_piece(write: Writer, folder: Path, batches: Iterator[pa.RecordBatch]) -> str:
    """Each run of a task has a name of its own and makes no folder, so a second or a late one changes nothing."""
    name = uuid4().hex
    try:
        write(folder / name, batches)
    except FileNotFoundError as error:
        if folder.exists():
            raise
        raise UserError(  # the worker joined after the preflight
            f"A worker cannot see the output folder {folder.parent}. "
            "Choose an --out on a disk that all workers share, or in an object store."
        ) from error
    return name
