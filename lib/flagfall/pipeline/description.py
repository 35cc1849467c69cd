"""`describe`: measure each column of an input."""

from dataclasses import replace
from functools import partial
from math import ceil

import msgspec
import numpy as np

from flagfall.dataset.statistics import merge_notes
from flagfall.engine.passes import Engine
from flagfall.errors import UserError, counted
from flagfall.events import Listener
from flagfall.inputs.config import DataSettings
from flagfall.inputs.source import Input
from flagfall.io.formats.array import LABEL
from flagfall.kernels.arrays import Doubles
from flagfall.pipeline.preflight import run_preflight
from flagfall.report.description import (
    ColumnDescription,
    ColumnHistogram,
    ColumnStatistics,
    ColumnValue,
    Description,
    UnreadableValues,
)
from flagfall.report.pictures import LabelledImage
from flagfall.schema.features import Feature
from flagfall.schema.inference import TypeInference
from flagfall.schema.profile import ColumnProfile, profile_columns
from flagfall.tasks.result import InputInfo

HISTOGRAM_BINS = 32
# With more values than this, a histogram's range leaves out the share `TAIL` at each end.
MAX_VALUES_WITH_TAILS = 2000
TAIL = 0.005
MAX_EXACT_HALVES = 1e15  # a larger float cannot lie halfway between two whole numbers
EXAMPLE_IMAGES = 8


def describe_input(source: Input, data: DataSettings, engine: Engine, listener: Listener) -> Description:
    """Measure the columns over every row, in one pass.

    Args:
        source: The opened input.
        data: Its `features` limit the columns, and its `hints` set their kinds. No keep rule is applied.
        engine: Where the pass runs.
        listener: Called with each progress event.

    Returns:
        Each column's kind and figures, with notes on the input and a few of its images.
    """
    names = data.features or source.names
    missing_column_notes = source.require(names)
    source.require(list(data.hints), in_every_file=False)
    run_preflight(engine, source, None)
    measure = partial(profile_columns, source, names, None, engine, listener, shows_unreadable=True)
    profiles = source.with_settled_types(measure, engine, listener)

    inference = TypeInference(source, data, with_encoders=True)
    features = inference.with_units(_feature(inference, name, profile) for name, profile in profiles.items())
    columns = [_describe_column(feature, profiles[feature.name]) for feature in features]
    rows = next(iter(profiles.values())).rows if profiles else 0
    notes = [
        *_unreadable_notes(source, profiles),
        *source.notes,
        *missing_column_notes,
        *merge_notes(features),
    ]
    image_columns = [feature.name for feature in features if feature.shape]
    examples = _example_images(source, image_columns[0]) if image_columns else []
    return Description(msgspec.convert(source.about, InputInfo), rows, columns, notes, examples)


def _feature(inference: TypeInference, name: str, profile: ColumnProfile) -> Feature:
    settled = inference.settled(name)
    if settled and settled.reason != "label":
        return settled
    try:
        return inference.guess(name, profile)
    except UserError:  # a hint that no model could follow. The column's figures are still of use.
        return Feature(name, "ignored", reason="cannot be categories")


def _unreadable_notes(source: Input, profiles: dict[str, ColumnProfile]) -> list[str]:
    notes = []
    for name, profile in profiles.items():
        unreadable = profile.unreadable
        if unreadable.rows:
            notes.append(
                f"{name} has {counted(unreadable.rows, 'value')} that cannot be read as {source.holds(name)}: "
                f"{unreadable.text}. The figures leave them out, and a model would stop at them. "
                "Correct them, or list them in data.na_values."
            )
    return notes


def _describe_column(feature: Feature, profile: ColumnProfile) -> ColumnDescription:
    unreadable = UnreadableValues(profile.unreadable.rows, profile.unreadable.examples)
    column = ColumnDescription(
        feature,
        count=profile.present,
        missing=profile.rows - profile.present - unreadable.rows,
        unreadable=unreadable if unreadable.rows else None,
    )
    if feature.needs_encoder:
        return column
    if feature.kind == "categorical":
        return replace(column, category_counts=[count for _, count in profile.categories().counts])
    is_measurable = profile.holds in ({"numbers"}, {"times"}, {"images"})
    if is_measurable and profile.moments.present[0]:
        return replace(column, statistics=_statistics(profile))
    return column


def _statistics(profile: ColumnProfile) -> ColumnStatistics:
    moments = profile.moments
    statistics = ColumnStatistics(
        mean=_column_value(profile, moments.mean[0]),
        min=_column_value(profile, moments.low[0]),
        max=_column_value(profile, moments.high[0]),
    )
    if not _holds_times(profile):
        statistics.std = float(np.sqrt(moments.variance()[0]))
    sketch = profile.sketch
    if not sketch:
        return statistics

    low, median, high = sketch.quantiles([TAIL, 0.5, 1 - TAIL])
    if high <= low or profile.present <= MAX_VALUES_WITH_TAILS:
        low = moments.low[0]
        high = moments.high[0]
    edges = _bin_edges(low, high, profile.whole)
    bins = np.searchsorted(edges[1:-1], sketch.values, "right")
    counts = np.bincount(bins, sketch.counts, len(edges) - 1).round().tolist()
    statistics.histogram = ColumnHistogram(_column_value(profile, low), _column_value(profile, high), counts)
    statistics.median = _column_value(profile, median)
    statistics.approximate = not sketch.exact
    return statistics


def _bin_edges(low: float, high: float, whole: bool) -> Doubles:
    """A few whole numbers get a bin each."""
    if whole and high - low < HISTOGRAM_BINS and high < MAX_EXACT_HALVES:
        return np.arange(low - 0.5, high + 1)
    return np.linspace(low, high, HISTOGRAM_BINS + 1)


def _holds_times(profile: ColumnProfile) -> bool:
    return profile.holds == {"times"}


def _column_value(profile: ColumnProfile, value: float) -> ColumnValue:
    """A profile measures times in seconds since 1970."""
    if _holds_times(profile):
        return str(np.datetime64(round(value), "s")).replace("T", " ").removesuffix(" 00:00:00")
    return float(value)


def _example_images(source: Input, name: str) -> list[LabelledImage]:
    """From the first batch of partitions all through the input, because folders are sorted by class."""
    partitions = source.partitions([name, LABEL])
    partitions = partitions[:: ceil(len(partitions) / EXAMPLE_IMAGES)]
    images_per_partition = ceil(EXAMPLE_IMAGES / len(partitions))
    examples = []
    for partition in partitions:
        batch = next(partition.batches())
        label_indices, labels = batch.levels(LABEL)
        rows = np.unique(np.linspace(0, batch.size - 1, images_per_partition).astype(int))
        for row in rows:
            examples.append(LabelledImage(batch.pixels(name)[row].copy(), labels[label_indices[row]] or ""))
    return examples[:EXAMPLE_IMAGES]
