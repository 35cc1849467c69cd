"""A run's own kept rows, each with its cluster, led back to its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.features.dataset import Dataset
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
        first = sum(self.dataset.manifest.portion_blocks[: portion.index])
        chunks = self._chunks(range(first, first + self.dataset.manifest.portion_blocks[portion.index]))
        kept, labels = np.empty(0, bool), np.empty(0, np.int32)

        def transform(batch: Batch) -> tuple[Array, dict[str, pa.Array]]:
            nonlocal kept, labels
            while len(kept) < batch.size:
                kept, labels = map(np.concatenate, zip((kept, labels), next(chunks), strict=True))
            rows, kept = np.flatnonzero(kept[: batch.size]), kept[batch.size :]
            chosen, labels = labels[: len(rows)], labels[len(rows) :]
            return rows, batch.take(rows, self.types) | {"prediction": arrays.from_numpy(chosen)}

        return transform

    def _chunks(self, chunks: range) -> Iterator[tuple[Array, Array]]:
        for chunk in chunks:
            yield (
                self.dataset.kept(chunk),
                self.dataset.labels(self.clusters).read(chunk)[: self.dataset.rows[chunk]],
            )
