"""Partial dependence: the mean prediction when one column is set to the same value in every row."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.expressions.dates import date_parts
from flagfall.kernels.arrays import Doubles
from flagfall.schema.features import Feature
from flagfall.tasks.findings import Dependence, DependenceAxis
from flagfall.tasks.probe import Probe, known_values, weights_or_ones

POINTS = 10  # on a curve, or levels of a category
SAMPLE_ROWS = (40, 500)  # the fewest and the most
TAIL = 0.02  # the share of the values at each end that a curve leaves out
HOURS = np.arange(0, 24, 2.0)
WEEKDAYS = np.arange(7.0)
MICROSECONDS_PER_DAY = 86_400e6
SWEEPS_OF_A_DATE = 3


class _Sweep(NamedTuple):
    """Values along an axis, and what a feature's stored columns hold at each."""

    axis: DependenceAxis
    points: Doubles
    stored: list[Doubles]


def partial_dependence(
    probe: Probe, features: list[tuple[Feature, slice]], seconds: float
) -> list[Dependence]:
    """Measure how the prediction moves with each of some features.

    Args:
        probe: The model, and the rows to average over.
        features: Numbers, dates and categories, each with its stored columns.
        seconds: About how long to predict for, which sizes the sample.

    Returns:
        A curve for each feature that has two values or more. A date's is along whichever of time itself, the
        weekday and the hour moves the prediction most.
    """
    if not features:
        return []
    sweep_count = sum(SWEEPS_OF_A_DATE if feature.kind == "date" else 1 for feature, _ in features)
    size = int(np.clip(probe.affordable(seconds) / (sweep_count * POINTS), *SAMPLE_ROWS))
    rows = probe.sample.take(np.arange(min(size, probe.sample.size)))
    weights = weights_or_ones(rows)

    dependences = []
    for feature, slot in features:
        curves = []
        for sweep in _sweeps(feature, probe.sample.stored(slot), rows, slot):
            if len(sweep.points) < 2:
                continue
            outputs = probe.predict_changed(rows, [(slot, values) for values in sweep.stored])
            means = np.array([np.average(each[:, : probe.output_width], 0, weights) for each in outputs])
            curves.append(Dependence(feature.name, sweep.axis, sweep.points, means, rows.size))
        if curves:
            dependences.append(max(curves, key=lambda curve: np.ptp(curve.means, axis=0).max()))
    return dependences


def _sweeps(feature: Feature, sampled: Doubles, rows: Block, slot: slice) -> Iterator[_Sweep]:
    """`sampled` has the feature's stored columns in the whole sample."""
    if feature.kind == "date":
        yield from _date_sweeps(feature, sampled, rows.stored(slot))
    elif feature.kind == "categorical":
        codes = np.arange(min(len(feature.categories), POINTS), dtype=float)
        yield _Sweep("level", codes, list(codes.reshape(-1, 1, 1)))
    else:
        points = _quantiles(sampled[0])
        yield _Sweep("number", points, list(points.reshape(-1, 1, 1)))


def _quantiles(values: Doubles) -> Doubles:
    """Values that occur, spread over the rows. One that most rows share takes only one point."""
    distinct, counts = np.unique(known_values(values), return_counts=True)
    if len(distinct) <= POINTS:
        return distinct
    capped = np.minimum(counts, counts[counts < counts.sum() / POINTS].sum() / POINTS + 1)
    ranks = np.linspace(TAIL, 1 - TAIL, POINTS) * capped.sum()
    return np.unique(distinct[np.searchsorted(capped.cumsum(), ranks)])


def _date_sweeps(feature: Feature, sampled: Doubles, own: Doubles) -> Iterator[_Sweep]:
    """Each sweep moves the rows' `own` dates, so that their parts always agree with each other."""
    if not {"elapsed", "hour", "weekday"} <= set(feature.date_parts):
        return
    all_parts = dict(zip(feature.date_parts, sampled, strict=True))
    parts = dict(zip(feature.date_parts, own, strict=True))
    time_of_day = parts["hour"] / 24
    days = np.round(parts["elapsed"] - time_of_day)
    part_names = ["fractional_hour" if part == "hour" else part for part in feature.date_parts]

    def stored(elapsed: Doubles) -> Doubles:
        times = (elapsed * MICROSECONDS_PER_DAY).round().astype("M8[us]")
        return date_parts(times, part_names)

    # Whole weeks keep each row's weekday and hour, whose effects would otherwise make the curve jagged.
    dates = _quantiles(np.round(all_parts["elapsed"] - all_parts["hour"] / 24))
    step = 7 if len(dates) and np.ptp(dates) > 7 * POINTS else 1
    moved = [days + step * np.round((date - days) / step) for date in dates]
    yield _Sweep("date", dates, [stored(day + time_of_day) for day in moved])

    weekdays = WEEKDAYS[np.isin(WEEKDAYS, all_parts["weekday"].round())]
    mondays = days - parts["weekday"].round()
    yield _Sweep("weekday", weekdays, [stored(mondays + weekday + time_of_day) for weekday in weekdays])

    hours = HOURS[np.isin(HOURS, all_parts["hour"] // 2 * 2)]
    yield _Sweep("hour", hours, [stored(days + hour / 24) for hour in hours])
