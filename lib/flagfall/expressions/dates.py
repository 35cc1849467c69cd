"""The parts of a date, as numbers."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles

_EPOCH_YEAR = 1970
# In microseconds.
_MINUTE = 60_000_000
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR


class _SinceEpoch:
    """Times as counts since 1970. Each is computed once, and only if a part needs it."""

    def __init__(self, times: Array) -> None:
        self.microseconds = times.view(np.int64)

    @cached_property
    def days(self) -> Array:
        return self.microseconds // _DAY

    @cached_property
    def months(self) -> Array:
        return self.days.view("M8[D]").astype("M8[M]").view(np.int64)

    @property
    def microseconds_of_day(self) -> Array:
        return self.microseconds - self.days * _DAY

    @property
    def days_to_month(self) -> Array:
        return self.months.view("M8[M]").astype("M8[D]").view(np.int64)


_PARTS: dict[str, Callable[[_SinceEpoch], Array]] = {
    "year": lambda since: since.months // 12 + _EPOCH_YEAR,
    "month": lambda since: since.months % 12 + 1,
    "day": lambda since: since.days - since.days_to_month + 1,
    "weekday": lambda since: arrays.weekdays(since.days),
    "hour": lambda since: since.microseconds_of_day // _HOUR,
    "minute": lambda since: since.microseconds // _MINUTE % 60,
    "fractional_hour": lambda since: since.microseconds_of_day / _HOUR,
    "elapsed": lambda since: since.microseconds / _DAY,
}


def date_parts(times: Array, parts: Sequence[str]) -> Doubles:
    """Split times into their parts.

    Args:
        times: Clock times, as datetime64 in microseconds.
        parts: Any of "year", "month" and "day" (from 1), "weekday" (Monday is 0), "hour" and "minute"
            (whole), "fractional_hour" (13.5 at half past one) and "elapsed" (days since 1970).

    Returns:
        A (part, row) array, which is NaN where the time is NaT.
    """
    since = _SinceEpoch(times)
    values = np.empty((len(parts), len(times)))
    for index, part in enumerate(parts):
        values[index] = _PARTS[part](since)
    np.copyto(values, np.nan, where=np.isnat(times))
    return values
