"""Leave out the parts of a date that a linear model would mistake for its trend.

Within one year the month only rises, just as elapsed time does. A fit would share a trend between the two, and
the month's share would be lost when it starts again in January.
"""

import numpy as np
from msgspec.structs import replace

from flagfall.features.problem import Problem
from flagfall.models.linear.design import Design

# A part is left out when the training rows lie within this many calendar months. Within two, the year can be
# worked out from the day and the elapsed time.
MOST_MONTHS = {"year": 2, "month": 12, "day": 1}


def without_false_trends(design: Design, problem: Problem) -> tuple[Design, list[str]]:
    """The design, with those parts unused, and the notes that say so."""
    schema = problem.schema
    encoding = problem.matrix.encoding
    unused: set[int] = set()
    notes = []
    for feature, slot in list(schema.slots())[: len(schema.inputs)]:
        if feature.kind != "date" or "elapsed" not in feature.date_parts:
            continue
        months = _months_spanned(problem, slot.start + feature.date_parts.index("elapsed"))
        names = []
        for part, most in MOST_MONTHS.items():
            source = slot.start + feature.date_parts.index(part)
            is_constant = feature.parts[part][1] == 0
            if months <= most or is_constant:
                column = encoding.sources.tolist().index(source)
                unused.add(column)
                names.append(encoding.names[column])
        if names:
            notes.append(
                f"The training rows span too short a time to tell {' or '.join(names)} from a trend. "
                f"{feature.name}.elapsed carries the trend, and what was left out has the coefficient 0."
            )
    return replace(design, unused=design.columns_using(unused)), notes


def _months_spanned(problem: Problem, elapsed: int) -> int:
    """How many calendar months there are from the first training row to the last."""
    days = np.array([problem.moments.low[elapsed], problem.moments.high[elapsed]])
    if not np.isfinite(days).all():
        return 0
    # Rounding must not move a midnight back into the day before.
    first, last = np.floor(days + 1e-3).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)
    return int(last - first) + 1
