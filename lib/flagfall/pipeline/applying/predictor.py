"""Apply a saved model to raw files: predict, evaluate and export."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.stored import DROPPED, ArrayStream, Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, Notice
from flagfall.ingest.packing import batch_blocks
from flagfall.ingest.stage import require_rows
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model
from flagfall.models.placement import Placement, device_name
from flagfall.pipeline.applying.table_output import OutputRows, Transform, Written, copied_columns, write_rows
from flagfall.pipeline.opening.new_input import open_again, open_for
from flagfall.pipeline.preflight import run_preflight
from flagfall.pipeline.saved_model import ModelCard
from flagfall.report.baseline import baseline_notes
from flagfall.schema.features import Feature, Schema
from flagfall.schema.unfamiliar import Unfamiliar
from flagfall.store.chunked import BlockArray
from flagfall.store.outputs import check_file_output
from flagfall.tasks.scoring import Scorer, Scores, rows_at_once

SPLITS = ["train", "test"]


def prediction_columns(schema: Schema, outputs: Array, present: Array) -> dict[str, pa.Array]:
    """A model's outputs for the `present` rows, as columns that are null elsewhere."""
    spread = outputs
    if len(outputs) < len(present):
        spread = np.zeros((len(present), *outputs.shape[1:]), outputs.dtype)
        spread[present] = outputs
    if not schema.targets:
        return {"prediction": arrays.from_numpy(spread.astype(np.int32), present)}
    if schema.classes:
        chances = {
            f"probability_{name}": arrays.from_numpy(each, present)
            for name, each in zip(schema.classes, spread.T, strict=True)
        }
        return {"prediction": _class_values(schema.targets[0], spread.argmax(1), present)} | chances
    names = (
        [f"prediction_{target.name}" for target in schema.targets]
        if len(schema.targets) > 1
        else ["prediction"]
    )
    return {name: arrays.from_numpy(each, present) for name, each in zip(names, spread.T, strict=True)}


def _class_values(target: Feature, classes: Array, present: Array) -> pa.Array:
    if target.holds == "numbers":
        whole = all(each.lstrip("-").isdigit() for each in target.categories)
        with suppress(OverflowError):  # longer numbers stay text
            values = np.array(target.categories).astype(np.int64 if whole else float)
            return arrays.from_numpy(values[classes], present)
    words = arrays.from_levels(classes, target.categories, present)
    return words.cast(pa.string()).cast(pa.bool_()) if target.holds == "booleans" else words


@dataclass(frozen=True)
class Predictor:
    card: ModelCard
    model: Model
    device: Device = "cpu"

    def predict(
        self, inputs: list[str], columns: Sequence[str], out: Path, engine: Engine, listener: Listener
    ) -> Written:
        schema = self._inputs_only
        source = open_for(schema, self.card.data, inputs, listener)
        if out.exists():  # a link in an input folder may lead to it
            check_file_output(out, source.paths)
        read = {source.find(feature.name) for feature in schema.inputs}
        rules = [
            rule
            for rule in RowFilter.of(self.card.data, source).rules
            if all(source.find(name) in read or name == rule.waiver for name in rule.columns)
        ]
        row_filter = RowFilter([], rules).for_features(schema.input_names, self.card.data)
        features = [feature.name for feature in schema.inputs]

        def check(read: int, _: Counter[str]) -> None:
            require_rows(source, read, {})

        def attempt() -> Written:
            types = copied_columns(source, schema, columns, [*self._prediction_names, "reason"])
            partitions = source.partitions([*features, *row_filter.columns], list(types))
            transform = partial(self._predictor, row_filter, types)
            chosen = self._choose(placement, partitions, engine, listener)
            return write_rows(
                "predict", source, self._in_parts(partitions), transform, out, chosen, listener, check
            )

        with self._placement(engine) as placement, self.model.running():
            written = source.with_settled_types(attempt, engine, listener)
        return written._replace(notes=[*written.notes, *source.require(features), *source.notes])

    def evaluate(self, inputs: list[str], engine: Engine, listener: Listener) -> dict[str, Any]:
        schema = msgspec.structs.replace(self.card.schema, carried=[])
        source = open_for(schema, self.card.data, inputs, listener)
        row_filter = RowFilter.of(self.card.data, source).for_features(schema.input_names, self.card.data)
        scorer = Scorer(self.model, schema)
        run_preflight(engine, source, None)
        names = [*(feature.name for feature in schema.stored), *row_filter.columns]
        lacking = source.require(names)

        def attempt() -> Evaluated:
            total = Evaluated(row_filter)
            score = partial(self._score, scorer, row_filter)
            partitions = source.partitions(names)
            chosen = self._choose(placement, partitions, engine, listener)
            for part in read_partitions("evaluate", score, partitions, chosen, listener):
                total.add(part.scores, part.dropped, part.unfamiliar)
            return total

        with self._placement(engine) as placement, self.model.running():
            found = source.with_settled_types(attempt, engine, listener)
        dropped = dict(zip(row_filter.reasons, found.dropped.tolist(), strict=True))
        kept = int(found.scores.sums.get("rows", 0))
        read = kept + sum(dropped.values())
        require_rows(source, read, dropped)
        metrics, baseline = scorer.metrics(found.scores)
        return {
            "input": source.about,
            "rows": {"read": read, "kept": kept, "dropped": dropped},
            "metrics": metrics,
            "baseline": baseline,
            "notes": [
                *baseline_notes(metrics, baseline),
                *found.unfamiliar.notes(schema.targets),
                *lacking,
                *source.notes,
            ],
        }

    def export(
        self, dataset: Dataset, columns: Sequence[str], out: Path, engine: Engine, listener: Listener
    ) -> Written:
        source = open_again(dataset.manifest, self.card.data)
        check_file_output(out, source.paths)
        clusters = self.model.count if isinstance(self.model, Clustering) else 0
        stored = dataset.labels(clusters) if clusters else dataset.split
        added = self._prediction_names if clusters else [*self._prediction_names, "split"]

        def check(read: int, _: Counter[str]) -> None:
            if read != sum(dataset.manifest.file_rows):
                raise UserError(
                    f"{source.label} no longer has the rows that the run read. Run the job again with --overwrite."
                )

        def attempt() -> Written:
            types = copied_columns(source, self.card.schema, columns, added)
            transform = partial(self._exporter, dataset, stored, types)
            partitions = source.partitions([], list(types))
            # A clustering's labels are stored, so it predicts nothing.
            chosen = engine if clusters else self._choose(placement, partitions, engine, listener)
            return write_rows(
                "export", source, self._in_parts(partitions), transform, out, chosen, listener, check
            )

        with self._placement(engine) as placement, self.model.running():
            return source.with_settled_types(attempt, engine, listener)

    def stored_outputs(self, dataset: Dataset, chunks: Sequence[int]) -> Iterator[Array]:
        """The model's outputs for some of the run's own chunks, which is faster than decoding their source."""
        for windows in Subset.whole(dataset, chunks).windows(Encoding.of(self.card.schema)):
            for window in windows:
                yield from map(self.model.predict, window.load().split(rows_at_once(self.card.schema)))

    @property
    def no_outputs(self) -> Array:
        schema = self.card.schema
        return (
            np.empty((0, len(schema.classes or schema.targets))) if schema.targets else np.empty(0, np.int32)
        )

    @property
    def _prediction_names(self) -> list[str]:
        return list(prediction_columns(self.card.schema, self.no_outputs, np.empty(0, bool)))

    @property
    def _inputs_only(self) -> Schema:
        return msgspec.structs.replace(self.card.schema, targets=[], carried=[])

    def _placement(self, engine: Engine) -> Placement:
        subject = f"Predicting with {self.card.settings['kind']}"
        return Placement(engine, self.device, self.model.gpu, subject)

    def _choose(
        self, placement: Placement, partitions: list[Partition], engine: Engine, listener: Listener
    ) -> Engine:
        rows = sum(partition.rows for partition in partitions)
        threads = max(1, min(engine.threads, len(partitions)))
        chosen = placement.choose(self.model.estimate(rows, threads))
        if chosen.gpus:
            listener(Notice(f"Predicting on {device_name(chosen, len(partitions))}."))
        if note := placement.note():
            listener(Notice(note))
        return chosen

    def _in_parts(self, partitions: list[Partition]) -> list[Partition]:
        return [replace(partition, batch_rows=rows_at_once(self.card.schema)) for partition in partitions]

    def _outputs(self, encoding: Encoding, batch: Batch, kept: Array) -> Array:
        blocks = batch_blocks(self._inputs_only, encoding, batch, kept, self.card.dtype)
        return np.concatenate([self.no_outputs, *map(self.model.predict, blocks)])

    def _predictor(
        self, row_filter: RowFilter, types: dict[str, pa.DataType], partition: Partition
    ) -> Transform:
        encoding = Encoding.of(self._inputs_only)

        def predict(batch: Batch) -> OutputRows:
            failures, rows = row_filter.first_failures(batch), np.arange(batch.size)
            kept = failures == len(row_filter.reasons)
            columns = batch.copy(rows, types) | prediction_columns(
                self.card.schema, self._outputs(encoding, batch, kept), kept
            )
            counts = dict(
                zip(
                    row_filter.reasons,
                    np.bincount(failures, minlength=len(row_filter.reasons)).tolist(),
                    strict=False,
                )
            )
            columns["reason"] = arrays.from_levels(failures * ~kept, row_filter.reasons, ~kept)
            return OutputRows(rows, columns, counts, Unfamiliar.of(self.card.schema.inputs, batch, kept))

        return predict

    def _exporter(
        self, dataset: Dataset, array: BlockArray, types: dict[str, pa.DataType], partition: Partition
    ) -> Transform:
        stored, schema = dataset.source_labels(array, partition.index), self.card.schema
        predicted = ArrayStream(
            self.stored_outputs(dataset, dataset.chunks_of(partition.index)), self.no_outputs
        )

        def export(batch: Batch) -> OutputRows:
            marks = stored.take(batch.size)
            rows = np.flatnonzero(marks != DROPPED)
            outputs = predicted.take(len(rows)) if schema.targets else marks[rows]
            columns = batch.copy(rows, types) | prediction_columns(schema, outputs, np.ones(len(rows), bool))
            return OutputRows(
                rows,
                columns | ({"split": arrays.from_levels(marks[rows], SPLITS)} if schema.targets else {}),
                {},
            )

        return export

    def _score(self, scorer: Scorer, row_filter: RowFilter, partition: Partition) -> "Evaluated":
        encoding = Encoding.of(scorer.schema)
        total = Evaluated(row_filter)
        for batch in partition.batches():
            kept, dropped = row_filter.apply(batch)
            blocks = batch_blocks(scorer.schema, encoding, batch, kept, self.card.dtype)
            total.add(
                Scores.total(map(scorer, blocks)), dropped, Unfamiliar.of(scorer.schema.stored, batch, kept)
            )
        return total


class Evaluated:
    """What evaluating has found so far."""

    def __init__(self, row_filter: RowFilter) -> None:
        self.scores = Scores()
        self.dropped = np.zeros(len(row_filter.reasons), int)
        self.unfamiliar = Unfamiliar()

    def add(self, scores: Scores, dropped: Array, unfamiliar: Unfamiliar) -> None:
        self.scores = Scores.total([self.scores, scores])
        self.dropped += dropped
        self.unfamiliar.merge(unfamiliar)
