"""A saved model, ready to be applied. `prediction`, `evaluation` and `export` each build a command on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.events import Listener, Notice
from flagfall.ingest.packing import batch_blocks
from flagfall.inputs.partitions import Partition
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.models.contract import Model
from flagfall.models.placement import Placement, device_name
from flagfall.pipeline.saved_model import ModelCard
from flagfall.schema.features import Schema
from flagfall.tasks.selection import task_for
from flagfall.tasks.task import Task


@dataclass(frozen=True)
class Predictor:
    """A saved model, and the device that the user wants it to run on. It is sent to the workers."""

    card: ModelCard
    model: Model
    device: Device = "cpu"
    by_codes: bool = False  # see `Settings.by_codes`

    @cached_property
    def task(self) -> Task[Any]:
        """What the model is for."""
        return task_for(self.model, self.card.schema)

    @property
    def input_schema(self) -> Schema:
        """The schema of only the columns that the model reads."""
        return msgspec.structs.replace(self.card.schema, targets=[], carried=[])

    def encoding(self, schema: Schema) -> Encoding:
        """How the model reads the columns of `schema`, which is its own or one with fewer columns carried."""
        return replace(Encoding.of(schema), by_codes=self.by_codes)

    def predict_batch(self, batch: Batch, kept: Array, encoding: Encoding) -> Array:
        """The model's outputs for the `kept` rows of `batch`. `encoding` is that of `input_schema`."""
        blocks = batch_blocks(self.input_schema, encoding, batch, kept, self.card.dtype)
        outputs = [self.model.predict(block) for block in blocks]
        return np.concatenate([self.task.no_outputs(), *outputs])

    def predict_stored(self, dataset: Dataset, chunks: Sequence[int]) -> Iterator[Array]:
        """Yield the outputs for some `chunks` of the run's own `dataset`, which is faster than its source."""
        encoding = self.encoding(self.card.schema)
        for blocks in Subset.whole(dataset, chunks).windows(encoding):
            for block in blocks:
                for rows in block.load().split(self.task.rows_at_once):
                    yield self.model.predict(rows)

    def in_small_batches(self, partitions: list[Partition]) -> list[Partition]:
        """The `partitions`, set to give batches whose outputs take a bounded amount of memory."""
        return [replace(partition, batch_rows=self.task.rows_at_once) for partition in partitions]

    @contextmanager
    def running(self, engine: Engine) -> Iterator[Placement]:
        """Hold what the model needs while it predicts on `engine`. Yields the placement for `choose_engine`."""
        subject = f"Predicting with {self.card.settings['kind']}"
        with Placement(engine, self.device, self.model.gpu, subject) as placement, self.model.running():
            yield placement

    def choose_engine(
        self, placement: Placement, partitions: list[Partition], engine: Engine, listener: Listener
    ) -> Engine:
        """Decide between the CPU and the GPUs.

        Args:
            placement: From `running`.
            partitions: The rows to predict.
            engine: The engine for the CPU.
            listener: Is told of a GPU that is used, or left idle.

        Returns:
            The engine to predict on.
        """
        rows = sum(partition.rows for partition in partitions)
        threads = max(1, min(engine.threads, len(partitions)))
        chosen = placement.choose(self.model.estimate(rows, threads))
        if chosen.gpus:
            listener(Notice(f"Predicting on {device_name(chosen, len(partitions))}."))
        if note := placement.note():
            listener(Notice(note))
        return chosen
