"""Write an input out cleaned: one set of names and types, and only the rows that pass the rules."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.ingest.stage import require_rows
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.io.batch import Batch
from flagfall.pipeline.applying.table_output import OutputRows, Transform, Written, write_rows
from flagfall.pipeline.preflight import run_preflight
from flagfall.schema.guessing import INDEX_NAME, is_row_index
from flagfall.schema.profile import profile_columns


def prepare_table(
    source: Input, data: DataSettings, out: Path, engine: Engine, listener: Listener
) -> Written:
    ignored = {source.find(name) for name, kind in data.hints.items() if kind == "ignored"}
    names = [name for name in data.features or source.names if source.find(name) not in ignored]
    row_filter = RowFilter.of(data, source)
    lacking = source.require([*names, *row_filter.columns])
    source.require(list(data.hints), in_every_file=False)
    run_preflight(engine, source, None)

    def check(read: int, counts: Counter[str]) -> None:
        require_rows(source, read, dict(counts))

    def attempt() -> Written:
        doubtful = [name for name in names if data.missing == "drop" or INDEX_NAME.fullmatch(name)]
        profiles = profile_columns(source, doubtful, None, engine, listener) if doubtful else {}
        indexes = [
            name
            for name, profile in profiles.items()
            if name not in data.features and is_row_index(name, profile)
        ]
        types = source.output_types([name for name in names if name not in indexes], "clean")
        rules = row_filter
        if data.missing == "drop":
            rules = row_filter.requiring([name for name in types if profiles[name].present])
        partitions = source.partitions(rules.columns, list(types), "clean")
        written = write_rows(
            "prepare",
            source,
            partitions,
            _Cleaner(rules, types),
            out,
            engine,
            listener,
            check,
            with_sources=False,
        )
        left_out = [f"{name} is left out, because it is a row index." for name in indexes]
        return written._replace(notes=[*source.notes, *lacking, *left_out])

    return source.with_settled_types(attempt, engine, listener)


@dataclass(frozen=True)
class _Cleaner:
    row_filter: RowFilter
    types: dict[str, pa.DataType]

    def __call__(self, partition: Partition) -> Transform:
        return self._clean

    def _clean(self, batch: Batch) -> OutputRows:
        kept, dropped = self.row_filter.apply(batch)
        rows = np.flatnonzero(kept)
        return OutputRows(
            rows,
            batch.copy(rows, self.types),
            dict(zip(self.row_filter.reasons, dropped.tolist(), strict=True)),
        )
