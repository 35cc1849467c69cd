"""`evaluate`: score a saved model on new input."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.ingest.packing import batch_blocks
from flagfall.ingest.stage import require_rows
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.kernels.arrays import Array
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.opening.new_input import open_for
from flagfall.pipeline.preflight import run_preflight
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.tasks.result import Evaluation, InputInfo, RowCounts
from flagfall.tasks.selection import task_for
from flagfall.tasks.task import ScoreSums, Task, merge_sums


@dataclass
class _Evaluated:
    """What has been found in some of the rows."""

    dropped: Array  # rows, by the index of their reason
    sums: ScoreSums | None = None  # over the kept rows, once there are any
    unfamiliar: Unfamiliar = field(default_factory=Unfamiliar)

    def merge(self, other: "_Evaluated") -> "_Evaluated":
        """Of these rows and those of `other`."""
        sums = merge_sums([self.sums, other.sums])
        return _Evaluated(self.dropped + other.dropped, sums, self.unfamiliar.plus(other.unfamiliar))


def evaluate_model(predictor: Predictor, inputs: list[str], engine: Engine, listener: Listener) -> Evaluation:
    """Score the rows that pass the job's keep rules.

    Args:
        predictor: The saved model.
        inputs: Paths and catalogue names. They must have the target, if the model has one.
        engine: Where the pass runs.
        listener: Called with each progress event.

    Returns:
        The metrics of the model and of its baseline, and the counts of the rows.
    """
    card = predictor.card
    schema = msgspec.structs.replace(card.schema, carried=[])
    task = task_for(predictor.model, schema)
    source = open_for(schema, card.data, inputs, listener)
    row_filter = RowFilter.of(card.data, source).for_features(schema.input_names, card.data)
    run_preflight(engine, source, None)
    names = [*(feature.name for feature in schema.stored), *row_filter.columns]
    missing_column_notes = source.require(names)

    def attempt() -> _Evaluated:
        partitions = source.partitions(names)
        chosen_engine = predictor.choose_engine(placement, partitions, engine, listener)
        evaluate = partial(_evaluate_partition, task, predictor.encoding(schema), row_filter, card.dtype)
        if not partitions:
            return _Evaluated(np.zeros(len(row_filter.reasons), int))
        cost = predictor.model.nanoseconds_per_row()
        return reduce_partitions(
            "evaluate", evaluate, _Evaluated.merge, partitions, chosen_engine, listener, cost
        )

    with predictor.running(engine) as placement:
        total = source.with_settled_types(attempt, engine, listener)

    dropped = dict(zip(row_filter.reasons, total.dropped.tolist(), strict=True))
    kept = int(total.sums.rows) if total.sums else 0
    rows = RowCounts(read=kept + sum(dropped.values()), kept=kept, dropped=dropped)
    require_rows(source, rows.read, dropped)
    scores = task.scores(total.sums)
    notes = [
        *task.baseline_warnings(scores),
        *total.unfamiliar.notes(schema.targets),
        *missing_column_notes,
        *source.notes,
    ]
    return Evaluation(msgspec.convert(source.about, InputInfo), rows, scores.metrics, scores.baseline, notes)


def _evaluate_partition(
    task: Task[Any], encoding: Encoding, row_filter: RowFilter, dtype: str, partition: Partition
) -> _Evaluated:
    schema = task.schema
    total = _Evaluated(np.zeros(len(row_filter.reasons), int))
    for batch in partition.batches():
        kept, dropped = row_filter.apply(batch)
        blocks = batch_blocks(schema, encoding, batch, kept, dtype)
        sums = merge_sums(task.sum_block(block) for block in blocks)
        total = total.merge(_Evaluated(dropped, sums, Unfamiliar.of(schema.stored, batch, kept)))
    return total
