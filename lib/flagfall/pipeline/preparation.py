"""Write an input out cleaned: one set of names and types, and only the rows that pass the rules."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.features.guessing import INDEX_NAME, is_row_index
from flagfall.features.ingest import require_rows
from flagfall.features.profile import profile_columns
from flagfall.features.screen import Screen
from flagfall.features.settings import DataSettings
from flagfall.pipeline.reach import check_reach
from flagfall.pipeline.table_output import Rows, Transform, Written, write_rows
from flagfall.sources.batch import Batch
from flagfall.sources.plan import Input
from flagfall.sources.portions import Portion


def prepare_table(
    source: Input, data: DataSettings, out: Path, engine: Engine, listener: Listener
) -> Written:
    ignored = {source.find(name) for name, kind in data.hints.items() if kind == "ignored"}
    names = [name for name in data.features or source.names if source.find(name) not in ignored]
    screen = Screen.of(data, source)
    lacking = source.require([*names, *screen.columns])
    source.require(list(data.hints), in_every_file=False)
    check_reach(engine, source, None)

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
        rules = screen
        if data.missing == "drop":
            rules = screen.requiring([name for name in types if profiles[name].present])
        portions = source.portions(rules.columns, list(types), "clean")
        written = write_rows(
            "prepare",
            source,
            portions,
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
    screen: Screen
    types: dict[str, pa.DataType]

    def __call__(self, portion: Portion) -> Transform:
        return self._clean

    def _clean(self, batch: Batch) -> Rows:
        kept, dropped = self.screen.apply(batch)
        rows = np.flatnonzero(kept)
        return Rows(
            rows, batch.copy(rows, self.types), dict(zip(self.screen.reasons, dropped.tolist(), strict=True))
        )
