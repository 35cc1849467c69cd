"""A model's error in segments of the rows: the levels of a category, or quantile bins of a number or a date."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.formatting import number
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature
from flagfall.tasks.findings import Segment
from flagfall.tasks.probe import known_values

QUANTILE_BINS = 6
MAX_LEVELS = 10  # the commonest. A number with no more values than this has a segment for each.
MISSING = "(missing)"
OTHER = "(other)"
MIN_DIGITS = 3
MAX_DIGITS = 12
FLOAT32_SLACK = 1e-6  # of a column's spread. A stored value can be this far below the edge that it equals.
MINUTES_PER_DAY = 24 * 60


@dataclass(frozen=True)
class Segmenter:
    """Divides rows by one feature."""

    feature: str
    column: int  # stored
    names: list[str]  # of the segments. The last is for missing values.
    edges: Array  # at which each segment after the first begins
    is_category: bool = False

    @classmethod
    def of(cls, feature: Feature, slot: slice, sample: Block) -> Self:
        """The segments of `feature`, which is stored in `slot`, by its values in `sample`."""
        if feature.kind == "categorical":
            names = feature.categories[:MAX_LEVELS]
            edges = np.arange(len(names)) + 0.5
            return cls(feature.name, slot.start, [*names, OTHER, MISSING], edges, is_category=True)
        column = slot.stop - 1  # a date's last part is its elapsed time
        known = known_values(sample.stored(column))
        if not len(known):
            return cls(feature.name, column, ["(present)", MISSING], np.empty(0))
        edges, names = _date_bins(known) if feature.kind == "date" else _number_bins(known)
        return cls(feature.name, column, [*names, MISSING], edges - FLOAT32_SLACK * _gap(edges, known))

    def sums(self, block: Block, losses: Doubles, weights: Doubles | None) -> Doubles:
        """A (3, segment) array of the rows in `block`, their `weights`, and their weighted `losses`."""
        segments = self._segments(block.stored(self.column))
        total = partial(np.bincount, segments, minlength=len(self.names))
        rows = total()
        if weights is None:
            return np.array([rows, rows, total(losses)], float)
        return np.array([rows, total(weights), total(weights * losses)], float)

    def segments(self, sums: Doubles, error: Callable[[float], float]) -> list[Segment]:
        """The segments that have weight in these `sums`, each with the `error` of its mean loss."""
        return [
            Segment(name, int(rows), error(loss / weight))
            for name, rows, weight, loss in zip(self.names, *sums, strict=True)
            if weight > 0
        ]

    def _segments(self, values: Doubles) -> Array:
        segments = np.zeros(len(values), np.uint8)
        for edge in self.edges:  # for so few edges, this is several times faster than a binary search
            segments += values >= edge
        if self.is_category:
            segments[values < 0] = len(self.edges)  # a level that training never saw
        segments[~np.isfinite(values)] = len(self.names) - 1
        return segments.astype(np.intp)


def _gap(edges: Doubles, values: Doubles) -> float:
    """The scale of the values around the edges. Unlike their range, a few wild values do not change it."""
    return float(np.ptp(np.r_[edges, np.median(values)]))


def _quantile_edges(values: Doubles) -> Doubles:
    """Where each bin but the first begins. A value that fills several bins gets one to itself."""
    quantiles = np.quantile(values, np.arange(QUANTILE_BINS) / QUANTILE_BINS, method="lower")
    edges, repeats = np.unique(quantiles, return_counts=True)
    for common in edges[repeats > 1]:
        if len(above := values[values > common]):
            edges = np.union1d(edges, [above.min()])
    return edges[1:]


def _number_bins(values: Doubles) -> tuple[Doubles, list[str]]:
    distinct = np.unique(values)
    if len(distinct) <= MAX_LEVELS:
        names = [number(value, MAX_DIGITS, trim=True) for value in distinct]
        return (distinct[:-1] + distinct[1:]) / 2, names
    edges, names = _rounded(_quantile_edges(values), distinct[0])
    return edges, _range_names(names, "under")


def _rounded(numbers: Doubles, lower: float) -> tuple[Doubles, list[str]]:
    """Rising `numbers` with as few digits as keep them well apart, and above a `lower` one, and their texts."""
    gaps = np.diff(numbers, prepend=lower)
    allowed = np.minimum(gaps, np.r_[gaps[1:], np.inf]) / 10
    for digits in range(MIN_DIGITS, MAX_DIGITS + 1):
        rounded = np.array([float(f"{value:.{digits}g}") for value in numbers])
        if (np.abs(rounded - numbers) <= allowed).all():
            break
    return rounded, [number(value, digits, trim=True) for value in rounded]


def _date_bins(days: Doubles) -> tuple[Doubles, list[str]]:
    """Bins begin at midnight, or on a whole minute if the dates span only a few days."""
    unit, per_day = ("D", 1) if np.ptp(days) > 2 * QUANTILE_BINS else ("m", MINUTES_PER_DAY)
    edges = np.unique(np.round(_quantile_edges(days) * per_day))
    texts = [str(time).replace("T", " ") for time in edges.astype(np.int64).astype(f"M8[{unit}]")]
    return edges / per_day, _range_names(texts, "before")


def _range_names(edges: list[str], below: str) -> list[str]:
    if not edges:
        return ["(present)"]
    between = [f"{low} to {below} {high}" for low, high in pairwise(edges)]
    return [f"{below} {edges[0]}", *between, f"from {edges[-1]}"]
