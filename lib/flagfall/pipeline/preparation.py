"""Write an input out cleaned: one set of names and types, and only the rows that pass the rules."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from flagfall.engine.passes import Engine
from flagfall.events import Listener
from flagfall.features.guessing import INDEX_NAME, ROW_INDEX, guess_feature
from flagfall.features.ingest import require_rows
from flagfall.features.profile import Profile, profile_columns
from flagfall.features.screen import Screen
from flagfall.features.settings import DataSettings
from flagfall.pipeline.reach import check_reach
from flagfall.pipeline.table_output import Rows, Transform, Written, write_rows
from flagfall.sources import arrays
from flagfall.sources.batch import Batch
from flagfall.sources.layout import folded
from flagfall.sources.plan import Input, Portion


def prepare_table(
    source: Input, data: DataSettings, out: Path, engine: Engine, listener: Listener
) -> Written:
    ignored = {folded(name) for name, kind in data.hints.items() if kind == "ignored"}
    names = [name for name in data.features or source.names if folded(name) not in ignored]
    screen = Screen.of(data, source)
    source.require([*names, *screen.columns])
    check_reach(engine, source, None)
    types = {name: source.common_type(name) for name in names}
    guessed = not all(table.typed for table in source.tables)
    doubtful = [name for name in names if guessed or data.missing == "drop" or INDEX_NAME.fullmatch(name)]
    profiles = profile_columns(source, doubtful, None, engine, listener) if doubtful else {}
    for name, profile in profiles.items():
        if guess_feature(name, profile, None, name in data.features, False, source.label).reason == ROW_INDEX:
            del types[name]
        elif guessed:
            types[name] = _type(types[name], profile)
    if data.missing == "drop":
        screen = screen.requiring([name for name in types if profiles[name].present])

    def check(read: int, counts: Counter[str]) -> None:
        require_rows(source, read, dict(counts))

    return write_rows(
        "prepare",
        source,
        [*types, *screen.columns],
        _Cleaner(screen, types),
        out,
        engine,
        listener,
        check,
        with_sources=False,
    )


def _type(type_: pa.DataType, profile: Profile) -> pa.DataType:
    """A CSV file's numbers are read as floats, which whole ones should not stay."""
    if profile.holds == {"numbers"} and not pa.types.is_integer(type_):
        return pa.int64() if profile.whole else type_ if arrays.is_number(type_) else pa.float64()
    return pa.string() if "text" in profile.holds else type_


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
            rows, batch.take(rows, self.types), dict(zip(self.screen.reasons, dropped.tolist(), strict=True))
        )
