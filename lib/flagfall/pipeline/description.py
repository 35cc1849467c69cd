"""Describe an input's columns."""

from functools import partial
from typing import Any

import msgspec
import numpy as np

from flagfall.dataset.statistics import merge_notes
from flagfall.engine.passes import Engine
from flagfall.errors import UserError, counted
from flagfall.events import Listener
from flagfall.inputs.config import DataSettings
from flagfall.inputs.source import Input
from flagfall.io.formats.array import LABEL
from flagfall.pipeline.preflight import run_preflight
from flagfall.report.description import Description, Example
from flagfall.schema.features import Feature
from flagfall.schema.inference import Guesser
from flagfall.schema.profile import ColumnProfile, profile_columns

BINS = 32
EXAMPLES = 8


def describe_input(source: Input, data: DataSettings, engine: Engine, listener: Listener) -> Description:
    names = data.features or source.names
    lacking = source.require(names)
    source.require(list(data.hints), in_every_file=False)
    run_preflight(engine, source, None)
    measure = partial(profile_columns, source, names, None, engine, listener, shows_unreadable=True)
    profiles = source.with_settled_types(measure, engine, listener)
    guesser = Guesser(source, data)
    features = guesser.with_units(_feature(guesser, name, profile) for name, profile in profiles.items())
    columns = [_column(feature, profiles[feature.name]) for feature in features]
    rows = next(iter(profiles.values())).rows if profiles else 0
    images = [feature.name for feature in features if feature.shape]
    notes = [*_unreadable_notes(source, profiles), *source.notes, *lacking, *merge_notes(features)]
    return Description(source.about, rows, columns, notes, _examples(source, images[0]) if images else [])


def _feature(guesser: Guesser, name: str, profile: ColumnProfile) -> Feature:
    settled = guesser.settled(name)
    if settled and settled.reason != "label":
        return settled
    try:
        return guesser.guess(name, profile)
    except UserError:  # a hint that no model could follow. The column's figures are still of use.
        return Feature(name, "ignored", reason="cannot be categories")


def _unreadable_notes(source: Input, profiles: dict[str, ColumnProfile]) -> list[str]:
    return [
        f"{name} has {counted(found.rows, 'value')} that cannot be read as {source.holds(name)}: {found.text}. "
        "The figures leave them out, and a model would stop at them. Correct them, or list them in data.na_values."
        for name, profile in profiles.items()
        if (found := profile.unreadable).rows
    ]


def _column(feature: Feature, profile: ColumnProfile) -> dict[str, Any]:
    column = msgspec.to_builtins(feature) | {
        "count": profile.present,
        "missing": profile.rows - profile.present - profile.unreadable.rows,
    }
    if profile.unreadable.rows:
        column["unreadable"] = msgspec.to_builtins(profile.unreadable)
    moments, sketch = profile.moments, profile.sketch
    if feature.kind == "categorical":
        return column | {"counts": [count for _, count in profile.categories().counts]}
    if profile.holds not in ({"numbers"}, {"times"}, {"images"}) or not moments.present[0]:
        return column
    numbers = {"mean": moments.mean[0], "min": moments.low[0], "max": moments.high[0]}
    if sketch:
        low, numbers["median"], high = sketch.quantiles([0.005, 0.5, 0.995])
        low, high = (low, high) if high > low and profile.present > 2000 else (numbers["min"], numbers["max"])
        edges = (
            np.arange(low - 0.5, high + 1)
            if profile.whole and high - low < BINS and high < 1e15
            else np.linspace(low, high, BINS + 1)
        )
        counts = np.bincount(
            np.searchsorted(edges[1:-1], sketch.values, "right"), sketch.counts, len(edges) - 1
        )
        column |= {
            "approximate": not sketch.exact,
            "histogram": {"from": float(low), "to": float(high), "counts": counts.round().tolist()},
        }
    if profile.holds == {"times"}:
        ends = {key: _date(column["histogram"][key]) for key in ("from", "to")}
        return (
            column
            | {key: _date(value) for key, value in numbers.items()}
            | {"histogram": column["histogram"] | ends}
        )
    return (
        column
        | {key: float(value) for key, value in numbers.items()}
        | {"std": float(np.sqrt(moments.variance()[0]))}
    )


def _date(seconds: float) -> str:
    return str(np.datetime64(round(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _examples(source: Input, name: str) -> list[Example]:
    """From the first batch of a few partitions, because folders are sorted by class."""
    partitions, examples = source.partitions([name, LABEL]), []
    partitions = partitions[:: -(-len(partitions) // EXAMPLES)]
    for partition in partitions:
        batch = next(partition.batches())
        places, levels = batch.levels(LABEL)
        for row in np.unique(np.linspace(0, batch.size - 1, -(-EXAMPLES // len(partitions))).astype(int)):
            examples.append(Example(batch.pixels(name)[row].copy(), levels[places[row]] or ""))
    return examples[:EXAMPLES]
