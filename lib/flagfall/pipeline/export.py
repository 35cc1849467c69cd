"""A run's own kept rows, each with its cluster, led back to its source."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.features.dataset import DROPPED, Dataset, SourceLabels
from flagfall.kernels.arrays import Array
from flagfall.pipeline.saved_model import ModelCard
from flagfall.pipeline.table_output import Transform, copied_columns, write_rows
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.locate import open_table
from flagfall.sources.plan import Input, Portion
from flagfall.store.run_folder import DATA, MODEL, read_result


def export_rows(run: Path, out: Path, columns: Sequence[str], engine: Engine, listener: Listener) -> int:
    clusters = len(read_result(run)["model"]["sizes"])
    dataset, card = Dataset(run / DATA), ModelCard.read(run / MODEL)
    source = Input([open_table(file.path) for file in dataset.manifest.files], card.data.layout)
    for table, file in zip(source.tables, dataset.manifest.files, strict=True):
        if table.file != file:
            raise UserError(
                f"{file.path} has changed since the run read it, so its rows may no longer match. "
                "Run the job again with --overwrite."
            )
    types = copied_columns(source, card.schema, columns)
    exporter = _Exporter(dataset, clusters, types)
    return write_rows("export", source.portions(list(types)), exporter, out, engine, listener)


@dataclass(frozen=True)
class _Exporter:
    dataset: Dataset
    clusters: int
    types: dict[str, pa.DataType]

    def __call__(self, portion: Portion) -> Transform:
        stored = SourceLabels(self.dataset, self.clusters, portion.index)

        def transform(batch: Batch) -> tuple[Array, dict[str, pa.Array]]:
            labels = stored.take(batch.size)
            rows = np.flatnonzero(labels != DROPPED)
            return rows, batch.take(rows, self.types) | {"prediction": arrays.from_numpy(labels[rows])}

        return transform
