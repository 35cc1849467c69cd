"""The geometry of charts. The templates turn it into SVG, and escape its text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flagfall.kernels.arrays import Doubles
from flagfall.report.colours import PALETTE

WIDTH, HEIGHT = 520, 280
LEFT, RIGHT, TOP, BOTTOM = 78, 16, 12, 42
INKS = (PALETTE[1], *PALETTE[2:], PALETTE[0])
MAX_DOTS = 30


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def over(cls, label: str, values: ArrayLike, whole: bool = False) -> "Axis":
        """An axis with round ticks that holds the values."""
        finite = np.asarray(values, float)[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        if high - low <= 1e-9 * abs(high):
            room = 1 if whole else abs(high) / 100 or 1
            low, high = low - room, high + room
        power = 10.0 ** floor(log10((high - low) / 5))
        step = max(
            next(power * each for each in (1, 2, 5, 10, 20) if (high - low) / (power * each) <= 6), whole
        )
        places = np.arange(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1) * step
        size, suffix = next(
            (
                (s, x)
                for s, x in ((1e9, "B"), (1e6, "M"), (1e3, "k"))
                if step >= s / 100 and abs(places).max() >= 10 * s
            ),
            (1, ""),
        )
        digits = max(0, -floor(log10(step / size) + 1e-9))
        return cls(
            label,
            places[0],
            places[-1],
            [(at, f"{at / size + 0:,.{digits}f}{suffix * bool(at)}") for at in places],
        )


class Mark(NamedTuple):
    path: str
    colour: str
    style: str = "line"  # or "area", "dots", "guide"
    name: str = ""


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    caption: str = ""
    image: str = ""  # drawn under the marks, filling the axes

    def across(self, values: ArrayLike) -> Doubles:
        return LEFT + (np.asarray(values, float) - self.x.low) / (self.x.high - self.x.low) * (
            WIDTH - LEFT - RIGHT
        )

    def up(self, values: ArrayLike) -> Doubles:
        return TOP + (self.y.high - np.asarray(values, float)) / (self.y.high - self.y.low) * (
            HEIGHT - TOP - BOTTOM
        )

    def draw(self, xs: ArrayLike, ys: ArrayLike, colour: str, style: str = "line", name: str = "") -> None:
        points = [
            f"{x:.1f},{y:.1f}"
            for x, y in zip(self.across(xs), self.up(ys), strict=True)
            if np.isfinite(x + y)
        ]
        path = "".join(f"M{point}h0" for point in points) if style == "dots" else "M" + " ".join(points)
        self.marks.append(Mark(path, colour, style, name))


def line_chart(
    title: str,
    x_label: str,
    y_label: str,
    xs: Sequence[float],
    series: dict[str, Sequence[float]],
    caption: str = "",
) -> Chart:
    x = Axis.over(x_label, xs, whole=all(value == int(value) for value in xs))
    chart = Chart(
        title, x, Axis.over(y_label, np.array(list(series.values()), float).ravel()), caption=caption
    )
    for place, (name, ys) in enumerate(series.items()):
        chart.draw(xs, ys, INKS[place % len(INKS)], name=name if len(series) > 1 else "")
        if len(xs) <= MAX_DOTS:
            chart.draw(xs, ys, INKS[place % len(INKS)], "dots")
    return chart


class Bars(NamedTuple):
    """Each bar is a name, a value and the value as text."""

    title: str
    bars: list[tuple[str, float, str]]
    caption: str = ""
