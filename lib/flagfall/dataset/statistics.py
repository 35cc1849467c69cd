"""Fill in a schema's statistics from the training rows."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from flagfall.dataset.matrix import Block
from flagfall.errors import some_of
from flagfall.kernels.arrays import read_only
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.columns.running_sums import add_rows_to_sums, add_to_sums
from flagfall.schema.features import Feature, Schema

OUTLIER_SHARE = 0.2  # of a column's variance, from its one farthest value
OUTLIER_DEVIATIONS = 100  # a value this far from the mean is wild even if many others share the blame
MIN_ROWS_FOR_OUTLIERS = 100
MAX_COLUMNS_ONE_BY_ONE = 4096  # wider blocks have so few rows that a call for each column would dominate
MERGES_SHOWN = 12  # each feature's `merged` lists all


def with_statistics(schema: Schema, moments: Moments, rows: int) -> Schema:
    """A copy of `schema` whose inputs and targets have statistics, from the stored `moments` of so many `rows`."""
    measured: dict[str, Feature] = {}
    for feature, slot in schema.slots():
        if feature.name not in measured:  # an input can be stored again, as a carried column
            measured[feature.name] = _measure(feature, Moments(*(field[slot] for field in moments)), rows)
    features = [
        feature if feature.kind == "ignored" else measured[feature.name] for feature in schema.features
    ]
    targets = [measured[target.name] for target in schema.targets]
    return replace(schema, features=features, targets=targets)


def block_moments(block: Block) -> Moments:
    """The moments of each of `block`'s stored columns."""
    width = len(block.values)
    sums = new_sums(width)
    if width > MAX_COLUMNS_ONE_BY_ONE:
        rows = np.ascontiguousarray(block.values[:, : block.size].T)
        add_rows_to_sums(read_only(rows), np.zeros(width), sums)
    else:
        every_row = np.ones(block.size, bool)
        for values, totals in zip(block.values, sums, strict=True):
            add_to_sums(read_only(values[: block.size].astype(float, copy=False)), every_row, 0.0, totals)
    sums[:, 3:] += block.offsets[:, None]  # the lowest and the highest values
    return Moments.from_sums(sums, block.offsets)


def _measure(feature: Feature, moments: Moments, rows: int) -> Feature:
    if feature.kind == "text":  # its first stored column counts its words
        return replace(feature, missing=rows - int(moments.present[0]))
    feature = replace(feature, missing=rows - int(moments.present.min()))
    if feature.kind == "categorical":
        return feature
    means = moments.mean.tolist()
    stds = np.sqrt(moments.variance()).tolist()
    if not feature.shape and moments.present[-1]:  # a date's last part is its elapsed time
        feature = replace(feature, low=float(moments.low[-1]), high=float(moments.high[-1]))
    if feature.kind == "date":
        parts = {part: (means[index], stds[index]) for index, part in enumerate(feature.date_parts)}
        return replace(feature, parts=parts)
    if feature.shape:
        variance = moments.variance().mean() + moments.mean.var()
        return replace(feature, mean=float(moments.mean.mean()), std=float(np.sqrt(variance)))
    return replace(feature, mean=means[0], std=stds[0])


def merge_notes(features: Sequence[Feature]) -> list[str]:
    """A note for each of `features` in which several spellings count as one category."""
    notes = []
    for feature in features:
        if feature.merged:
            merges = [f"{spelling!r} as {category!r}" for spelling, category in feature.merged.items()]
            notes.append(
                f"In {feature.name}, other spellings count as one category: {some_of(merges, MERGES_SHOWN)}."
            )
    return notes


def outlier_notes(schema: Schema, moments: Moments) -> list[str]:
    """A note for each input or target of `schema` whose spread, by the stored `moments`, comes from wild values."""
    notes = []
    for feature, slot in list(schema.slots())[: len(schema.inputs) + len(schema.targets)]:
        if feature.kind != "continuous" or feature.shape:
            continue
        if outlier := _outlier(moments, slot.start):
            value, share = outlier
            notes.append(
                f"A few rows give {feature.name} much of its variance: the value {value:,.6g} alone "
                f"gives {share:.1%}. If they are errors, drop them with a keep rule."
            )
    return notes


def _outlier(moments: Moments, column: int) -> tuple[float, float] | None:
    """A stored column's farthest value and its share of the variance, if that value is wild."""
    present, mean, squares, low, high = (field[column] for field in moments)
    if present < MIN_ROWS_FOR_OUTLIERS or high <= low:
        return None
    farthest = low if mean - low > high - mean else high
    share = (farthest - mean) ** 2 / squares
    squared_deviations = share * present
    if share > OUTLIER_SHARE or squared_deviations > OUTLIER_DEVIATIONS**2:
        return farthest, share
    return None
