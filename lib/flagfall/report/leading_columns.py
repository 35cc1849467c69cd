"""For each leading column: how the prediction moves with it, and the error in each of its segments."""

from typing import NamedTuple

import numpy as np

from flagfall.formatting import number
from flagfall.kernels.arrays import Doubles
from flagfall.report.charts import Axis, Chart
from flagfall.report.colours import LINE_COLOURS
from flagfall.schema.features import Feature
from flagfall.tasks.findings import Dependence, LeadingColumns, Segment

MAX_LINES = 5  # classes in one chart
MIN_WORST_ROWS = 20  # a smaller segment has the highest error by chance too often
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
DATE_TICKS = 4
MAX_TICK_CHARACTERS = 7  # longer ones need more room
MAX_NAME_CHARACTERS = 40


class SegmentRow(NamedTuple):
    """A segment, as it is shown."""

    name: str
    rows: str
    error: str
    length: float  # of its bar, from 0 to 1
    is_worst: bool


class LevelRow(NamedTuple):
    """The mean predictions with a category set to one level."""

    name: str
    positions: list[float]  # of each line's dot, from 0 to 1
    text: str


class LevelChart(NamedTuple):
    """Partial dependence on a category, with a row for each level so that its name fits."""

    title: str
    label: str
    legend: list[tuple[str, str]]  # each dot's name and colour
    rows: list[LevelRow]
    ends: tuple[str, str]  # of the scale


class ColumnCards(NamedTuple):
    """What is shown of one column."""

    name: str
    chart: Chart | None
    levels: LevelChart | None
    segments: list[SegmentRow]


def column_cards(leading: LeadingColumns, features: list[Feature], target: Feature) -> list[ColumnCards]:
    """The cards of the `leading` columns, which are among `features`, for a model of this first `target`."""
    by_name = {feature.name: feature for feature in features}
    dependences = {dependence.feature: dependence for dependence in leading.dependences}
    every_segment = [segment for segments in leading.segments.values() for segment in segments]
    highest_error = max((segment.error for segment in _large(every_segment) or every_segment), default=0)
    cards = []
    for name, segments in leading.segments.items():
        card = ColumnCards(name, None, None, _segment_rows(segments, highest_error))
        if dependence := dependences.get(name):
            label, lines = _lines(dependence.means, target)
            if dependence.axis == "level":
                card = card._replace(levels=_level_chart(dependence, by_name[name], label, lines))
            else:
                card = card._replace(chart=_curve_chart(dependence, by_name[name], label, lines))
        cards.append(card)
    return cards


def _large(segments: list[Segment]) -> list[Segment]:
    return [segment for segment in segments if segment.rows >= MIN_WORST_ROWS]


def _segment_rows(segments: list[Segment], highest_error: float) -> list[SegmentRow]:
    large = _large(segments)
    worst = max(large, key=lambda segment: segment.error) if len(large) > 1 else None
    return [
        SegmentRow(
            segment.name,
            f"{segment.rows:,}",
            number(segment.error, 3),
            min(segment.error / highest_error, 1) if highest_error else 0,
            segment is worst,
        )
        for segment in segments
    ]


def _lines(means: Doubles, target: Feature) -> tuple[str, dict[str, Doubles]]:
    """What is predicted, in words, and the mean outputs to draw by name."""
    classes = target.categories
    if not classes:
        return f"Predicted {_shortened(target.name)}", {target.name: means[:, 0]}
    if len(classes) == 2:
        return f'Probability of "{_shortened(classes[1])}"', {classes[1]: means[:, 1]}
    moved_most = np.argsort(-np.ptp(means, axis=0), kind="stable")[:MAX_LINES]
    return "Probability", {classes[index]: means[:, index] for index in sorted(moved_most)}


def _shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME_CHARACTERS else f"{name[: MAX_NAME_CHARACTERS - 1]}…"


def _curve_chart(dependence: Dependence, feature: Feature, label: str, lines: dict[str, Doubles]) -> Chart:
    y_axis = Axis.over(label, np.concatenate(list(lines.values())))
    chart = Chart(f"Prediction by {feature.name}", _x_axis(dependence, feature), y_axis)
    chart.draw_series(dependence.points.tolist(), {name: ys.tolist() for name, ys in lines.items()})
    return chart


def _x_axis(dependence: Dependence, feature: Feature) -> Axis:
    points = dependence.points
    name = _shortened(feature.name)
    if dependence.axis == "weekday":
        return Axis(f"Weekday of {name}", -0.3, 6.3, list(enumerate(WEEKDAYS)))
    if dependence.axis == "hour":
        return Axis(f"Hour of {name}", 0, 24, [(hour, str(hour)) for hour in range(0, 25, 4)])
    if dependence.axis == "date":
        # The ticks keep away from the ends, where their long texts would be cut off.
        shares = (np.arange(DATE_TICKS) + 0.5) / DATE_TICKS
        days = np.unique(np.round(points[0] + shares * np.ptp(points)))
        ticks = [(day, str(np.datetime64(int(day), "D"))) for day in days]
        return Axis(name, points[0] - 0.5, points[-1] + 0.5, ticks)
    label = f"{name} ({feature.unit})" if feature.unit else name
    axis = Axis.over(label, points, whole=bool((points == points.round()).all()))
    if max(len(text) for _, text in axis.ticks) > MAX_TICK_CHARACTERS:
        return axis._replace(ticks=axis.ticks[1:-1:2] or axis.ticks[:1])
    return axis


def _level_chart(
    dependence: Dependence, feature: Feature, label: str, lines: dict[str, Doubles]
) -> LevelChart:
    means = np.column_stack(list(lines.values()))
    scale = Axis.over("", means.ravel())
    positions = (means - scale.low) / (scale.high - scale.low)
    order = np.argsort(-means[:, 0], kind="stable") if len(lines) == 1 else np.arange(len(means))
    rows = [
        LevelRow(
            feature.categories[int(dependence.points[index])],
            positions[index].tolist(),
            number(means[index, 0], 3) if len(lines) == 1 else "",
        )
        for index in order
    ]
    if len(rows) < len(feature.categories):
        label += f", for the {len(rows)} commonest of {len(feature.categories):,} levels"
    legend = list(zip(lines, LINE_COLOURS, strict=False))
    return LevelChart(
        f"Prediction by {feature.name}", label, legend, rows, (scale.ticks[0][1], scale.ticks[-1][1])
    )
