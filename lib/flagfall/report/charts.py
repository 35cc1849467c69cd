"""The geometry of charts. The templates turn it into SVG, and escape its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from flagfall.kernels.arrays import Array, Doubles
from flagfall.report.colours import GREY, LINE_COLOURS

# A chart's size and the margins around its axes, in SVG units.
WIDTH = 520
HEIGHT = 280
LEFT = 78
RIGHT = 16
TOP = 12
BOTTOM = 42

MAX_DOTS = 30  # a line with more points is drawn without them
MAX_TICK_STEPS = 6
ROUNDING = 1e-9
MAGNITUDES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))

MarkStyle = Literal["line", "area", "dots", "scatter", "guide"]  # each is a class in style.css


class Axis(NamedTuple):
    """One axis of a chart, in the data's units."""

    label: str
    low: float
    high: float
    ticks: list[tuple[float, str]]  # a value and its text

    @classmethod
    def over(cls, label: str, values: ArrayLike, whole: bool = False) -> Self:
        """An axis named `label` that holds the finite `values`. Its ticks are round, and integers if `whole`."""
        low, high = _value_range(values, whole)
        step = _round_step(high - low)
        if whole:
            step = max(step, 1)
        first = floor(low / step + ROUNDING)
        last = ceil(high / step - ROUNDING)
        ticks = np.arange(first, last + 1) * step
        return cls(label, ticks[0], ticks[-1], _label_ticks(ticks, step))


def _value_range(values: ArrayLike, whole: bool) -> tuple[float, float]:
    """The lowest and highest finite value, moved apart if they are the same."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    if not len(finite):
        return 0.0, 1.0
    low = float(finite.min())
    high = float(finite.max())
    if high - low > ROUNDING * abs(high):
        return low, high
    room = 1 if whole or not high else abs(high) / 100
    return low - room, high + room


def _round_step(span: float) -> float:
    """The smallest round step that covers `span` in `MAX_TICK_STEPS` steps."""
    power = 10.0 ** floor(log10(span / 5))
    steps = (power * factor for factor in (1, 2, 5, 10, 20))
    return next(step for step in steps if span / step <= MAX_TICK_STEPS)


def _label_ticks(ticks: Array, step: float) -> list[tuple[float, str]]:
    unit, suffix = _magnitude(abs(ticks).max(), step)
    decimals = max(0, -floor(log10(step / unit) + ROUNDING))
    labelled = []
    for tick in ticks:
        text = f"{tick / unit:z,.{decimals}f}"
        labelled.append((tick, text + suffix if tick else text))
    return labelled


def _magnitude(largest: float, step: float) -> tuple[float, str]:
    """The largest unit in which the ticks reach two figures and need at most two decimals, and its suffix."""
    for unit, suffix in MAGNITUDES:
        if step >= unit / 100 and largest >= 10 * unit:
            return unit, suffix
    return 1, ""


class Mark(NamedTuple):
    """Something that is drawn in a chart."""

    path: str  # the `d` of an SVG path
    colour: str
    style: MarkStyle
    name: str  # for the legend, which leaves out marks that have none


@dataclass
class Chart:
    """Marks between two axes."""

    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    caption: str = ""
    image: str = ""  # the URI of a picture that lies under the marks, filling the axes

    def svg_x(self, values: ArrayLike) -> Doubles:
        """Where `values` of the x axis lie in the SVG."""
        shares = (np.asarray(values, float) - self.x.low) / (self.x.high - self.x.low)
        return LEFT + shares * (WIDTH - LEFT - RIGHT)

    def svg_y(self, values: ArrayLike) -> Doubles:
        """Where `values` of the y axis lie in the SVG, whose own y runs downwards."""
        shares = (self.y.high - np.asarray(values, float)) / (self.y.high - self.y.low)
        return TOP + shares * (HEIGHT - TOP - BOTTOM)

    def draw(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, style: MarkStyle = "line", name: str = ""
    ) -> None:
        """Add a mark of this `colour`, `style` and legend `name` through the finite points of `xs` and `ys`."""
        pairs = zip(self.svg_x(xs), self.svg_y(ys), strict=True)
        points = [f"{x:.1f},{y:.1f}" for x, y in pairs if np.isfinite(x + y)]
        self.marks.append(Mark(_path(points, style), colour, style, name))

    def draw_series(self, xs: Sequence[float], series: Mapping[str, Sequence[float | None]]) -> None:
        """Add a line over `xs` for each of `series`. If there are several, the legend has their names."""
        for index, (name, values) in enumerate(series.items()):
            ys = np.array(values, float)
            colour = LINE_COLOURS[index % len(LINE_COLOURS)]
            self.draw(xs, ys, colour, name=name if len(series) > 1 else "")
            if len(xs) <= MAX_DOTS:
                self.draw(xs, ys, colour, "dots")

    def mark_x(self, x: float, name: str) -> None:
        """Add a dashed vertical line at `x`, with `name` in the legend."""
        self.draw([x, x], [self.y.low, self.y.high], GREY, "guide", name)


def _path(points: list[str], style: MarkStyle) -> str:
    if style in ("dots", "scatter"):
        return "".join(f"M{point}h0" for point in points)  # an empty line with round ends is a dot
    return "M" + " ".join(points)


def line_chart(
    title: str,
    x_label: str,
    y_label: str,
    xs: Sequence[float],
    series: Mapping[str, Sequence[float | None]],
    caption: str = "",
) -> Chart:
    """Draw lines between axes that hold them all.

    Args:
        title: The chart's heading.
        x_label: The name of the x axis.
        y_label: The name of the y axis.
        xs: The x values, which all lines share.
        series: The y values of each line, by its name. None and NaN are skipped.
        caption: The text under the chart.

    Returns:
        The chart, to which more marks can be added.
    """
    x_axis = Axis.over(x_label, xs, whole=all(x == int(x) for x in xs))
    y_axis = Axis.over(y_label, np.array(list(series.values()), float).ravel())
    chart = Chart(title, x_axis, y_axis, caption=caption)
    chart.draw_series(xs, series)
    return chart


class Bar(NamedTuple):
    """One line of a bar chart."""

    name: str
    length: float  # a bar that can point either way has a length from -1 to 1
    text: str  # its value, as it is written


class BarChart(NamedTuple):
    """Horizontal bars with their names and values."""

    title: str
    bars: list[Bar]
    caption: str = ""
