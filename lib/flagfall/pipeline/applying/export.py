"""`export`: write a run's own kept rows, with their outputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.dataset.stored import DROPPED, ArrayStream, Dataset
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.inputs.partitions import Partition
from flagfall.kernels.arrays import Array
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.applying.table_output import OutputRows, Written, copied_columns
from flagfall.pipeline.applying.writing import write_rows
from flagfall.pipeline.opening.new_input import open_again
from flagfall.store.outputs import check_file_output


def export_rows(
    predictor: Predictor,
    dataset: Dataset,
    columns: Sequence[str],
    out: Path,
    engine: Engine,
    listener: Listener,
) -> Written:
    """Write each row that a run kept, in the input's order.

    Args:
        predictor: The run's model.
        dataset: The run's stored rows.
        columns: The input's columns to copy beside the outputs. They are read from the input again.
        out: The file or folder to write.
        engine: Where the pass runs.
        listener: Called with each progress event.

    Returns:
        What was written.
    """
    task = predictor.task
    source = open_again(dataset.manifest, predictor.card.data, listener)
    check_file_output(out, source.paths)
    added_names = [*task.output_names, *task.mark_columns(np.empty(0, np.int32))]

    def check_counts(rows_read: int, _: Counter[str]) -> None:
        if rows_read != sum(dataset.manifest.file_rows):
            raise UserError(
                f"{source.label} no longer has the rows that the run read. Run the job again with --overwrite."
            )

    def attempt() -> Written:
        copied = copied_columns(source, predictor.card.schema, columns, added_names)
        partitions = source.partitions([], list(copied))
        chosen_engine = engine
        if not task.marks_are_outputs:
            chosen_engine = predictor.choose_engine(placement, partitions, engine, listener)
        export = _PartitionExporter(predictor, dataset, copied)
        partitions = predictor.in_small_batches(partitions)
        cost = predictor.model.nanoseconds_per_row()
        return write_rows(
            "export",
            source,
            partitions,
            export,
            out,
            chosen_engine,
            listener,
            check_counts,
            nanoseconds_per_row=cost,
        )

    with predictor.running(engine) as placement:
        return source.with_settled_types(attempt, engine, listener)


def chunk_columns(predictor: Predictor, dataset: Dataset, chunk: int) -> dict[str, pa.Array]:
    """The columns that `export` computes with `predictor`, for the rows in one `chunk` of `dataset`."""
    size = dataset.rows[chunk]
    stored_marks = predictor.task.marks(dataset)
    marks = stored_marks.read(chunk)[:size] if stored_marks else np.zeros(size)
    return _added_columns(predictor, marks.astype(np.int32), _output_stream(predictor, dataset, [chunk]))


@dataclass(frozen=True)
class _PartitionExporter:
    predictor: Predictor
    dataset: Dataset
    copied: dict[str, pa.DataType]

    def __call__(self, partition: Partition) -> Iterator[OutputRows]:
        dataset = self.dataset
        source_marks = dataset.source_labels(self.predictor.task.marks(dataset), partition.index)
        outputs = _output_stream(self.predictor, dataset, dataset.chunks_of(partition.index))
        for batch in partition.batches():
            marks = source_marks.take(batch.size)
            rows = np.flatnonzero(marks != DROPPED)
            columns = batch.copy(rows, self.copied) | _added_columns(self.predictor, marks[rows], outputs)
            yield OutputRows(batch, rows, columns, counts={})


def _output_stream(predictor: Predictor, dataset: Dataset, chunks: Sequence[int]) -> ArrayStream:
    """Nothing is predicted until rows are taken from it."""
    return ArrayStream(predictor.predict_stored(dataset, chunks), predictor.task.no_outputs())


def _added_columns(predictor: Predictor, marks: Array, output_stream: ArrayStream) -> dict[str, pa.Array]:
    task = predictor.task
    outputs = marks if task.marks_are_outputs else output_stream.take(len(marks))
    return task.output_columns(outputs, np.ones(len(marks), bool)) | task.mark_columns(marks)
