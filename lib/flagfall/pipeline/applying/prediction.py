"""`predict`: write a saved model's outputs for every row of new input."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.ingest.stage import require_rows
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.io import arrays
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.applying.table_output import OutputRows, Written, copied_columns
from flagfall.pipeline.applying.writing import write_rows
from flagfall.pipeline.opening.new_input import open_for
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.outputs import check_file_output

REASON = "reason"  # the column that says why a row has no prediction


def predict_table(
    predictor: Predictor,
    inputs: list[str],
    columns: Sequence[str],
    out: Path,
    engine: Engine,
    listener: Listener,
) -> Written:
    """Write a row for each input row, in order.

    Args:
        predictor: The saved model.
        inputs: Paths and catalogue names.
        columns: The input's columns to copy beside the outputs.
        out: The file or folder to write.
        engine: Where the pass runs.
        listener: Called with each progress event.

    Returns:
        What was written, with the counts of the rows that got no prediction.
    """
    schema = predictor.input_schema
    source = open_for(schema, predictor.card.data, inputs, listener)
    if out.exists():  # a link in an input folder may lead to it
        check_file_output(out, source.paths)
    row_filter = _filter_on_features(predictor, source)

    def check_counts(rows_read: int, _: Counter[str]) -> None:
        require_rows(source, rows_read, {})

    def attempt() -> Written:
        copied = copied_columns(source, schema, columns, [*predictor.task.output_names, REASON])
        partitions = source.partitions([*schema.input_names, *row_filter.columns], list(copied))
        chosen_engine = predictor.choose_engine(placement, partitions, engine, listener)
        predict = _PartitionPredictor(predictor, row_filter, copied)
        partitions = predictor.in_small_batches(partitions)
        cost = predictor.model.nanoseconds_per_row()
        return write_rows(
            "predict",
            source,
            partitions,
            predict,
            out,
            chosen_engine,
            listener,
            check_counts,
            nanoseconds_per_row=cost,
        )

    with predictor.running(engine) as placement:
        written = source.with_settled_types(attempt, engine, listener)
    return written._replace(notes=[*written.notes, *source.require(schema.input_names), *source.notes])


def _filter_on_features(predictor: Predictor, source: Input) -> RowFilter:
    """The job's keep rules that test only features and their sources. New rows need not have any other column."""
    data = predictor.card.data
    feature_names = predictor.card.schema.input_names
    features = {source.find(name) for name in source.with_sources(feature_names)}
    rules = [
        rule
        for rule in RowFilter.of(data, source).rules
        if all(source.find(name) in features or name == rule.waiver for name in rule.columns)
    ]
    return RowFilter([], rules).for_features(feature_names, data)


@dataclass(frozen=True)
class _PartitionPredictor:
    predictor: Predictor
    row_filter: RowFilter
    copied: dict[str, pa.DataType]

    def __call__(self, partition: Partition) -> Iterator[OutputRows]:
        schema = self.predictor.input_schema
        encoding = self.predictor.encoding(schema)
        reasons = self.row_filter.reasons
        for batch in partition.batches():
            failures = self.row_filter.first_failures(batch)
            kept = failures == len(reasons)
            outputs = self.predictor.predict_batch(batch, kept, encoding)

            rows = np.arange(batch.size)
            columns = batch.copy(rows, self.copied)
            columns |= self.predictor.task.output_columns(outputs, kept)
            columns[REASON] = arrays.from_levels(np.where(kept, 0, failures), reasons, ~kept)

            failure_counts = np.bincount(failures[~kept], minlength=len(reasons))
            counts = dict(zip(reasons, failure_counts.tolist(), strict=True))
            yield OutputRows(batch, rows, columns, counts, Unfamiliar.of(schema.inputs, batch, kept))
