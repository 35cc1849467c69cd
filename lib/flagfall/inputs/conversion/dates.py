"""Text and numbers as dates. Each reader gives NaT for a value that does not fit."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.inputs.conversion.column_type import DAY_FIRST, DIGITS_OF_DAY, MONTH_FIRST
from flagfall.io import arrays
from flagfall.io.number_text import cast_or_none, matches
from flagfall.kernels.arrays import Array, Doubles

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTH_NUMBERS = {name[:size]: place for place, name in enumerate(MONTHS, 1) for size in (3, 4, 9)}
ZONE = r"Z|UTC|GMT|[+-]\d\d(?::?\d\d)?"
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/. ])"
    r"(?P<second>\d\d?|[a-z]{3,9}),?(?P<other_mark>[-/. ])(?P<third>\d{4}|\d\d?)"
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?)?"
    rf" ?(?P<half>[ap]m)? ?(?P<zone>{ZONE})?)?$"
)
USUAL_FIRST_YEAR = 1969
EPOCH_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}  # microseconds in each
# In seconds. Less may be a year or a spreadsheet's day count, and more lies after the year 9999.
MIN_EPOCH, GREATEST_EPOCH = 1e8, 3e11
EARLIEST_DIGITS, LATEST_DIGITS = 1000_01_01, 9999_12_31


class Dates(NamedTuple):
    """Clock times under each order of day and month, which differ only for dates like 01/02/2024."""

    month_first: Array
    day_first: Array
    offsets: Doubles  # seconds ahead of UTC, or NaN where the text does not say
    short_years: Doubles  # a year that was written with two digits, or NaN

    def in_order(self, order: str) -> Array:
        """Without an `order`, only what both orders read alike."""
        if order:
            return self.day_first if order == DAY_FIRST else self.month_first
        return np.where(self.month_first == self.day_first, self.month_first, arrays.NAT)


def order_in(date_format: str | None) -> str:
    """The order of day and month in the user's format, if it has both."""
    day, month = (re.search(pattern, date_format or "") for pattern in ("%-?d", "%-?[mbB]"))
    if not (day and month):
        return ""
    return DAY_FIRST if day.start() < month.start() else MONTH_FIRST


def read_iso_dates(texts: pa.Array) -> Dates | None:
    """The dates, if each is in ISO's format and either all or none have an offset."""
    unknown = np.full(len(texts), np.nan)
    if (clocks := cast_or_none(texts, pa.timestamp("us"))) is not None:
        times = arrays.to_times(clocks)
        return Dates(times, times, unknown, unknown)
    if (instants := cast_or_none(texts, pa.timestamp("us", "UTC"))) is None:
        return None
    times = arrays.to_times(pc.replace_substring_regex(texts, f"({ZONE})$", "").cast(pa.timestamp("us")))
    offsets = (times - arrays.to_times(instants.cast(pa.timestamp("us")))) / np.timedelta64(1, "s")
    return Dates(times, times, offsets, unknown)


def read_dates(texts: pa.Array, first_year: int, date_format: str | None) -> Dates:
    """From tidy text. The user's `date_format` is for what the usual formats do not cover."""
    dates = read_iso_dates(texts) or _read_usual_formats(texts, first_year or USUAL_FIRST_YEAR)
    unread = np.isnat(dates.month_first) & np.isnat(dates.day_first)
    if date_format and date_format != "%s" and unread.any():
        times = arrays.to_times(pc.strptime(texts, date_format, "us", error_is_null=True))
        return dates._replace(
            month_first=np.where(unread, times, dates.month_first),
            day_first=np.where(unread, times, dates.day_first),
        )
    return dates


def _read_usual_formats(texts: pa.Array, first_year: int) -> Dates:
    # Capturing is slow, so it is spent only on what a plain match accepts.
    found = pc.extract_regex(arrays.null_unless(texts, matches(texts, DATE)), DATE)
    parts = dict(zip([field.name for field in found.type], found.flatten(), strict=True))
    first, second, third = (_each(parts[name], _number) for name in ("first", "second", "third"))
    first_size, second_size, third_size = (_each(parts[name], len) for name in ("first", "second", "third"))
    first_is_name, second_is_name = (_each(parts[name], str.isalpha) == 1 for name in ("first", "second"))
    mark, other_mark = (_each(parts[name], ord) for name in ("mark", "other_mark"))

    year_first = (first_size == 4) & ~first_is_name
    is_short = ~year_first & (third_size == 2)
    # 12 10 2024 may be any code, and 1.2.10 is a version.
    is_version = (mark == ord(".")) & is_short & (first_size + second_size < 4)
    is_punctuated = (mark == other_mark) & (mark != ord(" ")) & ~is_version
    is_date = (year_first | (third_size > 1)) & (is_punctuated | (first_is_name != second_is_name))

    year = np.select([year_first, is_short], [first, first_year + (third - first_year) % 100], third)
    year[~is_date] = np.nan
    clock = _clock_seconds(parts)

    def times(day_comes_first: Array) -> Array:
        month = np.where(year_first | day_comes_first, second, first)
        day = np.select([year_first, day_comes_first], [third, first], second)
        return compose(year, month, day, clock)

    month_first, day_first = times(second_is_name), times(~first_is_name)
    is_read = ~(np.isnat(month_first) & np.isnat(day_first))
    offsets = np.where(is_read, _each(parts["zone"], offset_seconds), np.nan)
    return Dates(month_first, day_first, offsets, np.where(is_read & is_short, third, np.nan))


def _each(texts: pa.Array, function: Callable[[str], float]) -> Doubles:
    """A function of each text, or NaN for an empty one. A date's parts have few distinct values."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    values = [function(text) if text else np.nan for text in encoded.dictionary.to_pylist()]
    return np.array(values, float)[arrays.to_values(encoded.indices)]


def _number(text: str) -> float:
    return float(text) if text.isdigit() else MONTH_NUMBERS.get(text.lower(), np.nan)


def _clock_seconds(parts: dict[str, pa.Array]) -> Doubles:
    hour, minute = (np.nan_to_num(_each(parts[name], float)) for name in ("hour", "minute"))
    seconds = np.nan_to_num(_each(parts["seconds"], lambda text: float(text.replace(",", ".")[:9])))
    afternoon = _each(parts["half"], lambda text: text.lower() == "pm")
    has_half = ~np.isnan(afternoon)
    is_valid = (hour <= np.where(has_half, 12, 23)) & (minute < 60) & (seconds < 61)
    hour = np.where(has_half, hour % 12 + 12 * afternoon, hour)
    return np.where(is_valid, 3600 * hour + 60 * minute + seconds, np.nan)


def compose(year: Doubles, month: Doubles, day: Doubles, seconds: Doubles | float) -> Array:
    """NaT where a part is NaN, or the month has no such day."""
    is_valid = np.isfinite(year + seconds) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)

    def count(values: Doubles | float, unit: str) -> Array:
        return np.where(is_valid, values, 0).round().astype(np.int64).view(unit)

    months = count(12 * (year - 1970) + month - 1, "M8[M]")
    days = months.astype("M8[D]") + count(day - 1, "m8[D]")
    is_valid &= days.astype("M8[M]") == months
    return np.where(is_valid, days + count(seconds * 1e6, "m8[us]"), arrays.NAT)


def is_offset(zone: str) -> bool:
    return zone[0] in "+-"


def offset_seconds(zone: str) -> float:
    """Of `Z`, `UTC` or an offset like `-05:00`."""
    if not is_offset(zone):
        return 0
    digits = zone[1:].replace(":", "")
    seconds = 3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)
    return -seconds if zone[0] == "-" else seconds


def offset_name(seconds: float) -> str:
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def epoch_unit(low: float, high: float) -> str:
    """How numbers from `low` to `high` can stand for dates, if they can."""
    if low >= EARLIEST_DIGITS and high <= LATEST_DIGITS:
        return DIGITS_OF_DAY
    for unit, microseconds in EPOCH_UNITS.items():
        if MIN_EPOCH <= max(-low, high) * microseconds / 1e6 < GREATEST_EPOCH:
            return unit
    return ""


def read_epoch(numbers: Doubles, unit: str) -> tuple[Array, Doubles]:
    """Clock times and their offsets. An epoch counts in UTC."""
    if unit == DIGITS_OF_DAY:
        digits = np.where((numbers >= EARLIEST_DIGITS) & (numbers <= LATEST_DIGITS), numbers, np.nan)
        times = compose(digits // 10_000, digits // 100 % 100, digits % 100, 0)
        return times, np.full(len(numbers), np.nan)
    microseconds = numbers * EPOCH_UNITS.get(unit, np.nan)
    is_valid = np.abs(microseconds) < GREATEST_EPOCH * 1e6
    times = np.where(is_valid, microseconds, 0).round().astype(np.int64).view("M8[us]")
    times[~is_valid] = arrays.NAT
    return times, np.where(is_valid, 0, np.nan)


def clocks_and_offsets(times: pa.Array) -> tuple[Array, Doubles]:
    clocks = arrays.to_times(times)
    if not getattr(times.type, "tz", None):
        return clocks, np.full(len(times), np.nan)
    in_utc = arrays.to_times(times.cast(pa.timestamp(times.type.unit)))
    return clocks, (clocks - in_utc) / np.timedelta64(1, "s")


def move_to_zone(clocks: Array, offsets: Doubles, zone: str) -> Array:
    """What the clock of `zone` shows at the same instants."""
    in_utc = clocks - np.nan_to_num(offsets).astype(np.int64).view("m8[s]")
    if is_offset(zone):
        return in_utc + np.timedelta64(int(offset_seconds(zone)), "s")
    return arrays.to_times(arrays.from_times(in_utc).cast(pa.timestamp("us", zone)))
