"""A model behind its encoders, which replace each text or hashed category with a few columns of numbers."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import msgspec
import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Model, grouped, load_arrays, save_arrays, ungrouped
from flagfall.models.encoders.folds import Folds
from flagfall.models.encoders.levels import LevelEncoder
from flagfall.models.encoders.text import TextEncoder
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Feature, Schema
from flagfall.store.files import make_folder, write_json

FOLDER = "encoders"
SCHEMA_FILE = "encoded_schema.json"


class Encoder(Protocol):
    """What has been learned about one column."""

    def encode(self, block: Block, slot: slice, folds: Folds | None) -> Doubles:
        """Encode the column that `block` stores in `slot`, as a (column, row) array with no missing value.

        Training rows come with their `folds`, and no target of a row's own fold reaches its encoding.
        """

    def column_suffixes(self, schema: Schema) -> list[str]:
        """What follows the feature's name in the name of each of its columns, for the targets of `schema`."""

    def for_new_rows(self) -> "Encoder":
        """A smaller encoder, which has no folds."""

    def arrays(self) -> dict[str, Array]:
        """All that it holds, by name."""

    def nanoseconds_per_row(self, slot: slice) -> float:
        """A rough cost of `encode`, for a column that is stored in `slot`."""


@dataclass(frozen=True)
class Encoders:
    """The encoders of a schema, in the order of its columns, each with the stored columns that it replaces."""

    by_slot: list[tuple[slice, Encoder]]

    @classmethod
    def load(cls, folder: Path, columns: list[tuple[Feature, slice]]) -> Self:
        """Read what `save` wrote in `folder`, for the encoded `columns` with their slots."""
        stored = grouped(load_arrays(folder / FOLDER))
        by_slot: list[tuple[slice, Encoder]] = []
        for index, (feature, slot) in enumerate(columns):
            encoder_type = LevelEncoder if feature.hashed else TextEncoder
            by_slot.append((slot, encoder_type.from_arrays(stored[str(index)])))
        return cls(by_slot)

    def save(self, folder: Path) -> None:
        """Write their arrays into a folder within `folder`."""
        groups = {str(index): encoder.arrays() for index, (_, encoder) in enumerate(self.by_slot)}
        make_folder(folder / FOLDER)
        save_arrays(folder / FOLDER, **ungrouped(groups))

    def for_new_rows(self) -> "Encoders":
        """Smaller encoders, which have no folds."""
        return Encoders([(slot, encoder.for_new_rows()) for slot, encoder in self.by_slot])

    def nanoseconds_per_row(self) -> float:
        """A rough cost of `apply`."""
        return sum(encoder.nanoseconds_per_row(slot) for slot, encoder in self.by_slot)

    def derived_schema(self, schema: Schema) -> Schema:
        """A copy of `schema` in which the encoders' columns stand in place of those that they read."""
        by_start = {slot.start: encoder for slot, encoder in self.by_slot}
        taken = {feature.name for feature in schema.stored}
        features = []
        for feature, slot in list(schema.slots())[: len(schema.inputs)]:
            if slot.start not in by_start:
                features.append(feature)
                continue
            for suffix in by_start[slot.start].column_suffixes(schema):
                name = f"{feature.name}.{suffix}"
                while name in taken:
                    name += "_"
                taken.add(name)
                features.append(Feature(name, "continuous"))
        return msgspec.structs.replace(schema, features=features)

    def apply(self, encoding: Encoding, folds: Folds | None, block: Block) -> Block:
        """The rows of `block` with the columns of `derived_schema`, whose `encoding` they get.

        Training rows come with their `folds`.
        """
        values = []
        offsets = []
        start = 0
        for slot, encoder in self.by_slot:
            encoded = encoder.encode(block, slot, folds)
            values += [block.values[start : slot.start, : block.size], encoded]
            offsets += [block.offsets[start : slot.start], np.zeros(len(encoded))]
            start = slot.stop
        values.append(block.values[start:, : block.size])
        offsets.append(block.offsets[start:])
        joined = np.ascontiguousarray(np.concatenate(values, dtype=block.values.dtype))
        return replace(block, values=joined, offsets=np.concatenate(offsets), encoding=encoding)


@dataclass(frozen=True)
class EncodedModel(Model):
    """Encodes each block, and leaves all else to the model within.

    Attributes:
        inner: The kind's own model.
        encoders: For new rows.
        schema: The columns that `inner` was fitted to.
        encoding: How it reads them.
    """

    inner: Model
    encoders: Encoders
    schema: Schema
    encoding: Encoding

    @property
    def gpu(self) -> GpuLibrary | None:  # type: ignore[override]
        """See `Model.gpu`. The encoders always run on the CPU."""
        return self.inner.gpu

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        return self.inner.predict(self.encoders.apply(self.encoding, None, block))

    def save(self, folder: Path) -> None:
        """See `Model.save`."""
        self.inner.save(folder)
        self.encoders.save(folder)
        write_json(folder / SCHEMA_FILE, self.schema)

    def decision_threshold(self) -> float | None:
        """See `Model.decision_threshold`."""
        return self.inner.decision_threshold()

    def predicted_quantiles(self) -> tuple[float, ...]:
        """See `Model.predicted_quantiles`."""
        return self.inner.predicted_quantiles()

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        return self.encoders.nanoseconds_per_row() + self.inner.nanoseconds_per_row()

    def gpu_nanoseconds_per_row(self) -> float:
        """See `Model.gpu_nanoseconds_per_row`."""
        return self.encoders.nanoseconds_per_row() + self.inner.gpu_nanoseconds_per_row()

    def estimate(self, rows: int, threads: int) -> Estimate:
        """See `Model.estimate`."""
        seconds = rows * self.encoders.nanoseconds_per_row() / 1e9
        inner = self.inner.estimate(rows, threads)
        return Estimate(inner.cpu_seconds + seconds / threads, inner.gpu_seconds + seconds)

    def running(self) -> AbstractContextManager[Any]:
        """See `Model.running`."""
        return self.inner.running()

    def native(self) -> Any:
        """See `Model.native`. It takes the encoded columns."""
        return self.inner.native()
