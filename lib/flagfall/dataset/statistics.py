"""Fill in a schema's statistics from the training rows."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from flagfall.dataset.matrix import Block
from flagfall.errors import some_of
from flagfall.kernels.arrays import read_only
from flagfall.kernels.columns.moments import Moments, new_sums
from flagfall.kernels.columns.values import add_rows_to_sums, add_to_sums
from flagfall.schema.features import Feature, Schema

OUTLIER_SHARE = 0.2  # of a column's variance, from its one farthest value
MIN_ROWS_FOR_OUTLIERS = 100
MAX_COLUMNS_ONE_BY_ONE = 4096  # wider blocks have so few rows that a call for each column would dominate
MERGES_SHOWN = 12  # each feature's `merged` lists all


def with_statistics(schema: Schema, moments: Moments, rows: int) -> Schema:
    measured = {
        feature.name: _measure(feature, Moments(*(field[slot] for field in moments)), rows)
        for feature, slot in reversed(list(schema.slots()))
    }
    return replace(
        schema,
        features=[
            feature if feature.kind == "ignored" else measured[feature.name] for feature in schema.features
        ],
        targets=[measured[target.name] for target in schema.targets],
    )


def block_moments(block: Block) -> Moments:
    """Of the stored columns."""
    width = len(block.values)
    sums = new_sums(width)
    if width > MAX_COLUMNS_ONE_BY_ONE:
        rows = np.ascontiguousarray(block.values[:, : block.size].T)
        add_rows_to_sums(read_only(rows), np.zeros(width), sums)
    else:
        everyone = np.ones(block.size, bool)
        for values, totals in zip(block.values, sums, strict=True):
            add_to_sums(read_only(values[: block.size].astype(float, copy=False)), everyone, 0.0, totals)
    sums[:, 3:] += block.offsets[:, None]
    return Moments.from_sums(sums, block.offsets)


def _measure(feature: Feature, moments: Moments, rows: int) -> Feature:
    feature = replace(feature, missing=rows - int(moments.present.min()))
    means, stds = moments.mean.tolist(), np.sqrt(moments.variance()).tolist()
    if feature.kind == "categorical":
        return feature
    if not feature.shape and moments.present[-1]:  # a date's last part is its elapsed time
        feature = replace(feature, low=float(moments.low[-1]), high=float(moments.high[-1]))
    if feature.kind == "date":
        return replace(
            feature, parts=dict(zip(feature.date_parts, zip(means, stds, strict=True), strict=True))
        )
    if feature.shape:
        variance = moments.variance().mean() + moments.mean.var()
        return replace(feature, mean=float(moments.mean.mean()), std=float(np.sqrt(variance)))
    return replace(feature, mean=means[0], std=stds[0])


def merge_notes(features: Sequence[Feature]) -> list[str]:
    return [
        f"In {feature.name}, other spellings count as one category: "
        f"{some_of([f'{level!r} as {name!r}' for level, name in feature.merged.items()], MERGES_SHOWN)}."
        for feature in features
        if feature.merged
    ]


def outlier_notes(schema: Schema, moments: Moments) -> list[str]:
    """Name each column whose spread, and so its scaling, is decided by a few wild values."""
    notes = []
    for feature, slot in list(schema.slots())[: len(schema.inputs) + len(schema.targets)]:
        present, mean, squares, low, high = (field[slot.start] for field in moments)
        if feature.kind == "continuous" and not feature.shape and present >= MIN_ROWS_FOR_OUTLIERS:
            farthest = low if mean - low > high - mean else high
            share = (farthest - mean) ** 2 / squares if high > low else 0
            # Many rows can share the blame, so a value that is absurdly far out counts whatever its share.
            if share > OUTLIER_SHARE or share * present > 100**2:
                notes.append(
                    f"A few rows give {feature.name} much of its variance: the value {farthest:,.6g} alone "
                    f"gives {share:.1%}. If they are errors, drop them with a keep rule."
                )
    return notes
