"""Apply a saved model to raw files: predict, evaluate and export."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener, ignore
from flagfall.features.dataset import DROPPED, Dataset, Stretches
from flagfall.features.encoding import Encoding
from flagfall.features.ingest import require_rows
from flagfall.features.packing import batch_blocks
from flagfall.features.schema import Feature, Schema
from flagfall.features.screen import Screen
from flagfall.features.settings import DataSettings
from flagfall.features.subsets import Subset
from flagfall.kernels.arrays import Array
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model
from flagfall.pipeline.reach import check_reach
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.scoring import Scorer, Scores
from flagfall.pipeline.sections import with_absolute_paths
from flagfall.pipeline.table_output import Rows, Transform, Written, copied_columns, write_rows
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.layout import folded
from flagfall.sources.locate import open_table
from flagfall.sources.plan import Input, Portion, read_portions
from flagfall.sources.table import ReadOptions
from flagfall.store.chunked import BlockArray

SPLITS = ["train", "test"]


def read_options(schema: Schema, data: DataSettings) -> ReadOptions:
    return data.read_options(
        schema.image_shape, [each.name for each in schema.stored if each.kind == "categorical"]
    )


def open_for(schema: Schema, data: DataSettings, inputs: list[str], listener: Listener = ignore) -> Input:
    """New input, read as the run's own was."""
    data = with_absolute_paths(msgspec.structs.replace(data, input=inputs, test_input=None), "the command")
    source = data.open(listener, read_options(schema, data))
    source.require([feature.name for feature in schema.stored])
    return source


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
        return arrays.from_numpy(
            np.array(target.categories).astype(np.int64 if whole else float)[classes], present
        )
    words = arrays.from_levels(classes, target.categories, present)
    return words.cast(pa.string()).cast(pa.bool_()) if target.holds == "booleans" else words


@dataclass(frozen=True)
class Applier:
    card: ModelCard
    model: Model

    def predict(
        self, inputs: list[str], columns: Sequence[str], out: Path, engine: Engine, listener: Listener
    ) -> Written:
        schema = self._inputs_only
        source = open_for(schema, self.card.data, inputs, listener)
        read = {folded(feature.name) for feature in schema.inputs}
        rules = [
            rule
            for rule in Screen.of(self.card.data, source).rules
            if all(folded(name) in read or name == rule.waiver for name in rule.columns)
        ]
        screen = Screen([], rules).for_schema(schema, self.card.data)
        types = copied_columns(source, schema, columns)
        names = [*(feature.name for feature in schema.inputs), *screen.columns, *types]
        with self.model.running():
            transform = partial(self._predictor, screen, types)
            return write_rows(
                "predict",
                source,
                names,
                transform,
                out,
                engine,
                listener,
                lambda read, _: require_rows(source, read, {}),
            )

    def evaluate(self, inputs: list[str], engine: Engine, listener: Listener) -> dict[str, Any]:
        schema = msgspec.structs.replace(self.card.schema, carried=[])
        source = open_for(schema, self.card.data, inputs, listener)
        screen = Screen.of(self.card.data, source).for_schema(schema, self.card.data)
        scorer = Scorer(self.model, schema)
        check_reach(engine, source, None)
        notes = source.require(names := [*(feature.name for feature in schema.stored), *screen.columns])
        with self.model.running():
            scores = Scores.total(
                read_portions(
                    "evaluate", partial(self._score, scorer, screen), source.portions(names), engine, listener
                )
            )
        dropped = dict(
            zip(
                screen.reasons,
                np.broadcast_to(scores.sums.get("dropped", 0), len(screen.reasons)).tolist(),
                strict=True,
            )
        )
        kept = int(scores.sums.get("rows", 0))
        require_rows(source, kept + sum(dropped.values()), dropped)
        metrics, baseline = scorer.metrics(scores)
        rows = {"read": kept + sum(dropped.values()), "kept": kept, "dropped": dropped}
        return {
            "input": source.about,
            "rows": rows,
            "metrics": metrics,
            "baseline": baseline,
            "notes": source.notes + notes,
        }

    def export(
        self, dataset: Dataset, columns: Sequence[str], out: Path, engine: Engine, listener: Listener
    ) -> Written:
        manifest, data = dataset.manifest, self.card.data
        options = read_options(manifest.schema, data)
        tables = [
            open_table(file.path, options._replace(labels=None) if number else options)
            for number, file in enumerate(manifest.files)
        ]
        for table, file in zip(tables, manifest.files, strict=True):
            if table.file != file:
                raise UserError(
                    f"{file.path} has changed since the run read it, so its rows may no longer match. "
                    "Run the job again with --overwrite."
                )
        source = Input(tables, data.layout)
        source.plan = manifest.plan
        types = copied_columns(source, self.card.schema, columns)
        clusters = self.model.count if isinstance(self.model, Clustering) else 0
        stored = dataset.labels(clusters) if clusters else dataset.split

        def check(read: int, _: Counter[str]) -> None:
            if read != sum(manifest.file_rows):
                raise UserError(
                    f"{source.label} no longer has the rows that the run read. Run the job again with --overwrite."
                )

        with self.model.running():
            return write_rows(
                "export",
                source,
                list(types),
                partial(self._exporter, dataset, stored, types),
                out,
                engine,
                listener,
                check,
            )

    def stored_outputs(self, dataset: Dataset, chunks: Sequence[int]) -> Iterator[Array]:
        """The model's outputs for some of the run's own chunks, which is faster than decoding their source."""
        for windows in Subset.whole(dataset, chunks).windows(Encoding.of(self.card.schema)):
            yield from (self.model.predict(window.load()) for window in windows)

    @property
    def no_outputs(self) -> Array:
        schema = self.card.schema
        return (
            np.empty((0, len(schema.classes or schema.targets))) if schema.targets else np.empty(0, np.int32)
        )

    @property
    def _inputs_only(self) -> Schema:
        return msgspec.structs.replace(self.card.schema, targets=[], carried=[])

    def _outputs(self, encoding: Encoding, batch: Batch, kept: Array) -> Array:
        blocks = batch_blocks(self._inputs_only, encoding, batch, kept, self.card.dtype)
        return np.concatenate([self.no_outputs, *map(self.model.predict, blocks)])

    def _predictor(self, screen: Screen, types: dict[str, pa.DataType], portion: Portion) -> Transform:
        encoding = Encoding.of(self._inputs_only)

        def predict(batch: Batch) -> Rows:
            failures, rows = screen.first_failures(batch), np.arange(batch.size)
            kept = failures == len(screen.reasons)
            columns = batch.take(rows, types) | prediction_columns(
                self.card.schema, self._outputs(encoding, batch, kept), kept
            )
            counts = dict(
                zip(
                    screen.reasons,
                    np.bincount(failures, minlength=len(screen.reasons)).tolist(),
                    strict=False,
                )
            )
            return Rows(
                rows,
                columns | {"reason": arrays.from_levels(failures * ~kept, screen.reasons, ~kept)},
                counts,
            )

        return predict

    def _exporter(
        self, dataset: Dataset, array: BlockArray, types: dict[str, pa.DataType], portion: Portion
    ) -> Transform:
        stored, schema = dataset.source_labels(array, portion.index), self.card.schema
        predicted = Stretches(self.stored_outputs(dataset, dataset.chunks_of(portion.index)), self.no_outputs)

        def export(batch: Batch) -> Rows:
            marks = stored.take(batch.size)
            rows = np.flatnonzero(marks != DROPPED)
            outputs = predicted.take(len(rows)) if schema.targets else marks[rows]
            columns = batch.take(rows, types) | prediction_columns(schema, outputs, np.ones(len(rows), bool))
            return Rows(
                rows,
                columns | ({"split": arrays.from_levels(marks[rows], SPLITS)} if schema.targets else {}),
                {},
            )

        return export

    def _score(self, scorer: Scorer, screen: Screen, portion: Portion) -> Scores:
        def parts() -> Iterator[Scores]:
            encoding = Encoding.of(scorer.schema)
            for batch in portion.batches():
                kept, dropped = screen.apply(batch)
                yield Scores({"dropped": dropped})
                yield from map(scorer, batch_blocks(scorer.schema, encoding, batch, kept, self.card.dtype))

        return Scores.total(parts())
