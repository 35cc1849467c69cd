"""A schema from Python: split it, ask its width, and encode any table with it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from flagfall.api.column_names import column_name
from flagfall.api.inputs import flatten, is_location, locations
from flagfall.dataset.encoding import Encoding
from flagfall.dataset.statistics import block_moments, with_statistics
from flagfall.engine.passes import Engine, Threads
from flagfall.errors import UserError, suggest
from flagfall.events import Listener
from flagfall.ingest.packing import batch_blocks
from flagfall.ingest.stage import require_rows
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition
from flagfall.inputs.passes import reduce_partitions
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.kernels.arrays import Floats
from flagfall.kernels.columns.moments import Moments
from flagfall.pipeline.opening.job_input import open_input
from flagfall.pipeline.opening.new_input import open_for
from flagfall.schema.features import Feature, Schema
from flagfall.schema.inference import infer_schema

MAX_FEATURES_IN_REPR = 30


@dataclass(frozen=True, repr=False)
class TableSchema:
    """Columns with their kinds and statistics. It applies to new data unchanged.

    `flagfall.infer_schema` and `Run.schema` give one. Index it by a column's name to get that column.
    """

    _schema: Schema
    _data: DataSettings

    @classmethod
    def infer(cls, data: DataSettings, engine: Engine, listener: Listener) -> Self:
        """The schema of the input that `data` names. Its passes run on `engine`, and report to `listener`."""
        source = open_input(data, listener)
        attempt = partial(_infer_and_measure, source, data, engine, listener)
        schema, total = source.with_settled_types(attempt, engine, listener)
        require_rows(source, total.read, {"data.keep or data.missing": total.read - total.kept})
        return cls(with_statistics(schema, total.moments, total.kept), data)

    @property
    def features(self) -> list[Feature]:
        """Every column, with any targets last. Those of the kind "ignored" are not encoded."""
        return self._schema.features + self._schema.targets

    def __getitem__(self, label: Any) -> Feature:
        name = column_name(label)
        for feature in self.features:
            if feature.name == name:
                return feature
        names = [feature.name for feature in self.features]
        raise UserError(f"The schema has no column {name!r}. {suggest(name, names)}")

    @property
    def columns(self) -> list[str]:
        """The names of the encoded columns. A category or a date becomes several."""
        return Encoding.of(self._schema).names

    @property
    def width(self) -> int:
        """The number of encoded columns."""
        return len(self.columns)

    def split(self, *targets: str) -> tuple["TableSchema", "TableSchema"]:
        """Divide the columns between two schemas.

        Args:
            *targets: The columns of the second. By default, the schema's own targets.

        Returns:
            The schema of the inputs, and that of the targets, whose numbers stay in their own units.

        Example:
            >>> inputs, target = flagfall.infer_schema(homes).split("price")
        """
        target_features = [self[name] for name in targets] or self._schema.targets
        input_features = [feature for feature in self._schema.features if feature not in target_features]
        schema = self._without_targets()
        return (
            TableSchema(replace(schema, features=input_features), self._data),
            TableSchema(replace(schema, features=target_features, scale="none"), self._data),
        )

    def to_dask_array(self, *inputs: Any) -> Any:
        """Encode a table. No keep rule is applied, and targets are left out.

        Args:
            *inputs: Paths, globs, URLs, catalogue names, or pandas or Dask frames.

        Returns:
            A float32 Dask array of `width` columns, with a row for each input row. It is lazy unless an
            input is a frame.

        Example:
            >>> flagfall.infer_schema("train.csv").to_dask_array("test.csv").mean(0).compute()
        """
        import dask
        import dask.array as da

        schema = self._without_targets()
        with locations(inputs) as names:
            source = open_for(schema, self._data, names)
            with Threads() as engine:
                partitions = source.settled_partitions(schema.input_names, engine)
            tasks = [
                dask.delayed(partial(_encode, schema, partition), pure=False) for partition in partitions
            ]
            parts = [task() for task in tasks]
            if all(map(is_location, flatten(inputs))):
                chunks = [da.from_delayed(part, (np.nan, self.width), np.float32) for part in parts]
            else:  # a frame's files last only as long as this block
                chunks = [da.from_array(part, part.shape) for part in dask.compute(*parts)]
        return da.concatenate(chunks)

    def _without_targets(self) -> Schema:
        return replace(self._schema, targets=[], carried=[])

    def __repr__(self) -> str:
        kinds = (f"{feature.name}: {feature.kind}" for feature in self.features[:MAX_FEATURES_IN_REPR])
        return f"<TableSchema {', '.join(kinds)}>"


class _RowMoments(NamedTuple):
    """How many rows were read and kept, and the moments of the kept ones."""

    read: int
    kept: int
    moments: Moments

    def merge(self, other: "_RowMoments") -> "_RowMoments":
        return _RowMoments(self.read + other.read, self.kept + other.kept, self.moments.merge(other.moments))


def _infer_and_measure(
    source: Input, data: DataSettings, engine: Engine, listener: Listener
) -> tuple[Schema, _RowMoments]:
    row_filter = RowFilter.of(data, source)
    schema = infer_schema(source, data, row_filter, [], engine, listener)
    row_filter = row_filter.for_features(schema.input_names, data)
    stored_names = [feature.name for feature in schema.stored]
    partitions = source.partitions([*stored_names, *row_filter.columns])
    if not partitions:
        return schema, _RowMoments(0, 0, Moments.empty(schema.stored_width))
    measure = partial(_measure, schema, row_filter)
    return schema, reduce_partitions("measure", measure, _RowMoments.merge, partitions, engine, listener)


def _measure(schema: Schema, row_filter: RowFilter, partition: Partition) -> _RowMoments:
    encoding = Encoding.of(schema)
    read = 0
    kept = 0
    moments = Moments.empty(schema.stored_width)
    for batch in partition.batches():
        read += batch.size
        is_kept, _ = row_filter.apply(batch)
        for block in batch_blocks(schema, encoding, batch, is_kept, "float64"):
            kept += block.size
            moments = moments.merge(block_moments(block))
    return _RowMoments(read, kept, moments)


def _encode(schema: Schema, partition: Partition) -> Floats:
    encoding = Encoding.of(schema)
    parts = [np.empty((0, encoding.width), np.float32)]  # a partition may have no rows
    for batch in partition.batches():
        every_row = np.ones(batch.size, bool)
        parts += [block.dense() for block in batch_blocks(schema, encoding, batch, every_row, "float32")]
    return np.concatenate(parts)
