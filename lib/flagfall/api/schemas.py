"""A schema from Python: split it, ask its width, and encode any table with it."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from flagfall.api.inputs import column_name, locations
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.statistics import block_moments, with_statistics
from flagfall.engine.passes import Engine, Threads
from flagfall.errors import UserError, suggest
from flagfall.events import Listener
from flagfall.ingest.packing import batch_blocks
from flagfall.ingest.stage import require_rows
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition, read_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.kernels.arrays import Floats
from flagfall.kernels.columns.moments import Moments
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.opening.new_input import open_for
from flagfall.schema.features import Feature, Schema
from flagfall.schema.inference import infer_schema


@dataclass(frozen=True, repr=False)
class TableSchema:
    """Columns with their kinds and statistics. It applies to new data unchanged."""

    _schema: Schema
    _data: DataSettings

    @classmethod
    def infer(cls, data: DataSettings, engine: Engine, listener: Listener) -> Self:
        source = open_input(data, listener)

        def measure() -> tuple[Schema, list[tuple[int, int, Moments]]]:
            row_filter = RowFilter.of(data, source)
            schema = infer_schema(source, data, row_filter, [], engine, listener)
            row_filter = row_filter.for_features(schema.input_names, data)
            partitions = source.partitions(
                [*(feature.name for feature in schema.stored), *row_filter.columns]
            )
            return schema, list(
                read_partitions(
                    "measure", partial(_measure, schema, row_filter), partitions, engine, listener
                )
            )

        schema, found = source.with_settled_types(measure, engine, listener)
        read, kept = sum(each[0] for each in found), sum(each[1] for each in found)
        require_rows(source, read, {"data.keep or data.missing": read - kept})
        return cls(with_statistics(schema, reduce(Moments.merge, (each[2] for each in found)), kept), data)

    @property
    def features(self) -> list[Feature]:
        return self._schema.features + self._schema.targets

    def __getitem__(self, name: Any) -> Feature:
        name = column_name(name)
        for feature in self.features:
            if feature.name == name:
                return feature
        raise UserError(
            f"The schema has no column {name!r}. {suggest(name, [each.name for each in self.features])}"
        )

    @property
    def columns(self) -> list[str]:
        """The names of the matrix's columns."""
        return Encoding.of(self._schema).names

    @property
    def width(self) -> int:
        return len(self.columns)

    def split(self, *targets: str) -> tuple["TableSchema", "TableSchema"]:
        """The inputs, and the targets. Numbers among the targets stay in their own units."""
        chosen = [self[name] for name in targets] or self._schema.targets
        inputs = [each for each in self._schema.features if each not in chosen]
        bare = replace(self._schema, targets=[], carried=[])
        return (
            TableSchema(replace(bare, features=inputs), self._data),
            TableSchema(replace(bare, features=chosen, scale="none"), self._data),
        )

    def to_dask_array(self, *inputs: Any) -> Any:
        """A float32 matrix with a row for each input row. No keep rule is applied."""
        import dask
        import dask.array as da

        schema = replace(self._schema, targets=[], carried=[])
        with locations(inputs) as names:
            source = open_for(schema, self._data, names)
            with Threads() as engine:
                partitions = source.settled_partitions([feature.name for feature in schema.inputs], engine)
            parts = [
                dask.delayed(partial(_encode, schema, partition), pure=False)() for partition in partitions
            ]
            if not all(isinstance(each, str) or hasattr(each, "__fspath__") for each in inputs):
                # A frame's files are about to go.
                return da.concatenate([da.from_array(part, part.shape) for part in dask.compute(*parts)])
        return da.concatenate([da.from_delayed(part, (np.nan, self.width), np.float32) for part in parts])

    def __repr__(self) -> str:
        return f"<TableSchema {', '.join(f'{each.name}: {each.kind}' for each in self.features[:30])}>"


def _measure(schema: Schema, row_filter: RowFilter, partition: Partition) -> tuple[int, int, Moments]:
    read, kept, moments = 0, 0, Moments.empty(len(schema.stored_names))
    for batch in partition.batches():
        read += batch.size
        for block in batch_blocks(schema, Encoding.of(schema), batch, row_filter.apply(batch)[0], "float64"):
            kept, moments = kept + block.size, moments.merge(block_moments(block))
    return read, kept, moments


def _encode(schema: Schema, partition: Partition) -> Floats:
    encoding = Encoding.of(schema)
    blocks = (
        block
        for batch in partition.batches()
        for block in batch_blocks(schema, encoding, batch, np.ones(batch.size, bool), "float32")
    )
    return np.concatenate([np.empty((0, encoding.width), np.float32), *(block.dense() for block in blocks)])
