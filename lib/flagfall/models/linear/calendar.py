"""Leave out the parts of a date that a linear model would mistake for its trend.

Within one year the month only rises, just as elapsed time does. A fit would share a trend between the two, and
the month's share would be lost when it starts again in January. The year is always left out: it follows from the
other parts so nearly that their coefficients would be huge, and cancel.
"""

import numpy as np
from msgspec.structs import replace

from flagfall.dataset.problem import Problem
from flagfall.models.linear.design import Design

DAY_ROUNDING = 1e-3  # added to a count of days, so that rounding cannot move a midnight into the day before


def without_false_trends(design: Design, problem: Problem) -> tuple[Design, list[str]]:
    """A copy of `design` with those parts of `problem`'s dates marked unused, and the notes that say so."""
    schema = problem.schema
    encoding = problem.matrix.encoding
    unused: set[int] = set()
    notes = []
    for feature, slot in list(schema.slots())[: len(schema.inputs)]:
        if feature.kind != "date" or "elapsed" not in feature.date_parts:
            continue
        parts = _false_trends(problem, slot.start + feature.date_parts.index("elapsed"))
        sources = [slot.start + feature.date_parts.index(part) for part in parts]
        columns = np.flatnonzero(np.isin(encoding.sources, sources)).tolist()
        unused.update(columns)
        if columns:
            notes.append(_trend_note(feature.name, [encoding.names[column] for column in columns]))
    return replace(design, unused=design.columns_using(unused)), notes


def _false_trends(problem: Problem, elapsed: int) -> list[str]:
    """The parts to leave out of the date whose elapsed days are in that stored column."""
    days = np.array([problem.moments.low[elapsed], problem.moments.high[elapsed]])
    if not np.isfinite(days).all():
        return []
    dates = np.floor(days + DAY_ROUNDING).astype(np.int64).astype("M8[D]")
    first, last = dates.astype("M8[M]").astype(np.int64)
    months = last - first + 1
    parts = ["year"]
    if months <= 12:
        parts.append("month")
    if months == 1:
        parts.append("day")
    return parts


def _trend_note(feature: str, left_out: list[str]) -> str:
    return (
        f"{feature}.elapsed carries the trend, by the day. Training cannot tell {' or '.join(left_out)} "
        "from it, so what is left out has the coefficient 0."
    )
