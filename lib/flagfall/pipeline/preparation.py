"""`prepare`: write an input out cleaned, with one set of names and types and only the rows that pass the rules."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.events import Listener
from flagfall.ingest.stage import require_rows
from flagfall.inputs.config import DataSettings
from flagfall.inputs.partitions import Partition
from flagfall.inputs.row_filter import RowFilter
from flagfall.inputs.source import Input
from flagfall.pipeline.applying.table_output import OutputRows, Written
from flagfall.pipeline.applying.writing import write_rows
from flagfall.pipeline.preflight import run_preflight
from flagfall.schema.column_kinds import INDEX_NAME, is_row_index
from flagfall.schema.profile import profile_columns


def prepare_table(
    source: Input, data: DataSettings, out: Path, engine: Engine, listener: Listener
) -> Written:
    """Write the cleaned table.

    Args:
        source: The input.
        data: The settings that choose its columns and rows.
        out: The file or folder to write.
        engine: Where the passes run.
        listener: Called with each progress event.

    Returns:
        What was written, with the counts of the rows that were dropped.
    """
    ignored = {source.find(name) for name, kind in data.hints.items() if kind == "ignored"}
    names = [name for name in data.features or source.names if source.find(name) not in ignored]
    keep_rules = RowFilter.of(data, source)
    missing_column_notes = source.require([*names, *keep_rules.columns])
    source.require(list(data.hints), in_every_file=False)
    run_preflight(engine, source, None)

    def check_counts(rows_read: int, dropped: Counter[str]) -> None:
        require_rows(source, rows_read, dict(dropped))

    def attempt() -> Written:
        # Only a column's values tell whether it is a row index, or is so empty that it would drop every row.
        to_profile = [name for name in names if data.missing == "drop" or INDEX_NAME.fullmatch(name)]
        profiles = profile_columns(source, to_profile, None, engine, listener) if to_profile else {}
        row_indices = [
            name
            for name, profile in profiles.items()
            if name not in data.features and is_row_index(name, profile)
        ]
        types = source.output_types([name for name in names if name not in row_indices], "clean")
        if not types:
            raise UserError(
                f"Every column of {source.label} is ignored or a row index. Name one to write with --features."
            )
        row_filter = keep_rules
        if data.missing == "drop":
            row_filter = keep_rules.requiring([name for name in types if profiles[name].present])

        partitions = source.partitions(row_filter.columns, list(types), "clean")
        clean = _PartitionCleaner(row_filter, types)
        written = write_rows(
            "prepare", source, partitions, clean, out, engine, listener, check_counts, with_sources=False
        )
        index_notes = [f"{name} is left out, because it is a row index." for name in row_indices]
        return written._replace(notes=[*source.notes, *missing_column_notes, *index_notes])

    return source.with_settled_types(attempt, engine, listener)


@dataclass(frozen=True)
class _PartitionCleaner:
    row_filter: RowFilter
    types: dict[str, pa.DataType]

    def __call__(self, partition: Partition) -> Iterator[OutputRows]:
        for batch in partition.batches():
            kept, dropped = self.row_filter.apply(batch)
            rows = np.flatnonzero(kept)
            counts = dict(zip(self.row_filter.reasons, dropped.tolist(), strict=True))
            yield OutputRows(batch, rows, batch.copy(rows, self.types), counts)
