"""`evaluate`: score a saved model on new input."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.weights import require_no_negative_weight
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.ingest.packing import batch_blocks
from flagfall.ingest.stage import require_rows
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.pipeline.applying.predictor import Predictor
from flagfall.pipeline.opening.new_input import open_for
from flagfall.pipeline.preflight import run_preflight
from flagfall.schema.features import Schema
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
    has_weight: bool = False  # some kept row has a weight above 0

    def merge(self, other: "_Evaluated") -> "_Evaluated":
        """Of these rows and those of `other`."""
        sums = merge_sums([self.sums, other.sums])
        unfamiliar = self.unfamiliar.plus(other.unfamiliar)
        return _Evaluated(self.dropped + other.dropped, sums, unfamiliar, self.has_weight or other.has_weight)


def evaluate_model(predictor: Predictor, inputs: list[str], engine: Engine, listener: Listener) -> Evaluation:
    """Score the rows that pass the job's keep rules.

    Args:
        predictor: The saved model.
        inputs: Paths and catalogue names. They must have the target, if the model has one. If they have
            the job's `data.weight`, it weights the scores.
        engine: Where the pass runs.
        listener: Called with each progress event.

    Returns:
        The metrics of the model and of its baseline, and the counts of the rows.
    """
    card = predictor.card
    source = open_for(msgspec.structs.replace(card.schema, carried=[]), card.data, inputs, listener)
    schema, weight_notes = _with_weights(card.schema, source)
    data = msgspec.structs.replace(card.data, weight=schema.weight or None)
    task = task_for(predictor.model, schema)
    row_filter = RowFilter.of(data, source).for_features(schema.input_names, data)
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
    if schema.weight and not total.has_weight:
        raise UserError(
            f"The weight {schema.weight!r} is 0 in every kept row of {source.label}, so there is nothing to score. "
            "Correct it, or leave the column out."
        )
    scores = task.scores(total.sums)
    notes = [
        *task.baseline_warnings(scores),
        *weight_notes,
        *total.unfamiliar.notes(schema.targets),
        *missing_column_notes,
        *source.notes,
    ]
    return Evaluation.of(msgspec.convert(source.about, InputInfo), rows, scores, notes)


def _with_weights(schema: Schema, source: Input) -> tuple[Schema, list[str]]:
    """A copy of `schema` that carries only its weights, and those only if `source` has them, with a note on that."""
    name = schema.weight
    if not name:
        return msgspec.structs.replace(schema, carried=[]), []
    if source.find(name) is None:
        note = f"The model was fitted with the weights in {name}. These rows lack it, so all count alike."
        return msgspec.structs.replace(schema, carried=[], weight=""), [note]
    carried = [feature for feature in schema.carried if feature.name == name and not feature.hashed]
    return msgspec.structs.replace(schema, carried=carried), [f"The scores are weighted by {name}."]


def _has_weight(name: str, batch: Batch, kept: Array) -> bool:
    """Whether a kept row has a weight above 0 in the column `name`. A negative one is an error."""
    weights = batch.numbers(name)[kept]
    require_no_negative_weight(weights.min(initial=0), name, batch.origin)
    return bool(weights.any())


def _evaluate_partition(
    task: Task[Any], encoding: Encoding, row_filter: RowFilter, dtype: str, partition: Partition
) -> _Evaluated:
    schema = task.schema
    total = _Evaluated(np.zeros(len(row_filter.reasons), int))
    for batch in partition.batches():
        kept, dropped = row_filter.apply(batch)
        has_weight = bool(schema.weight) and _has_weight(schema.weight, batch, kept)
        blocks = batch_blocks(schema, encoding, batch, kept, dtype)
        sums = merge_sums(task.sum_block(block) for block in blocks)
        total = total.merge(_Evaluated(dropped, sums, Unfamiliar.of(schema.stored, batch, kept), has_weight))
    return total
