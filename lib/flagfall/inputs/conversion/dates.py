"""Text and numbers as dates. Each reader gives NaT for a value that does not fit."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.inputs.conversion.column_type import DAY_FIRST, DIGITS_OF_DAY, MONTH_FIRST
from flagfall.io import arrays
from flagfall.io.number_text import cast_or_none, matches
from flagfall.kernels.arrays import Array, Doubles

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
# By a month's whole name, or its first three or four letters.
MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(MONTHS, 1) for size in (3, 4, None)}
ZONE = r"Z|UTC|GMT|[+-]\d\d(?::?\d\d)?"
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/. ])"
    r"(?P<second>\d\d?|[a-z]{3,9}),?(?P<other_mark>[-/. ])(?P<third>\d{4}|\d\d?)"
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:[.,]\d+)?))?)?"
    rf" ?(?P<half>[ap]m)? ?(?P<zone>{ZONE})?)?$"
)
DEFAULT_FIRST_YEAR = 1969  # of the hundred that two-digit years stand for, as in POSIX
EPOCH_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}  # microseconds in each
# In seconds. Less may be a year or a spreadsheet's day count, and more lies after the year 9999.
MIN_EPOCH = 1e8
MAX_EPOCH = 3e11
EARLIEST_DIGITS = 1000_01_01
LATEST_DIGITS = 9999_12_31

Years = TypeVar("Years", int, Doubles)


class Dates(NamedTuple):
    """Clock times under each order of day and month, which differ only for dates like 01/02/2024."""

    month_first: Array
    day_first: Array
    offsets: Doubles  # seconds ahead of UTC, or NaN where the text does not say
    short_years: Doubles  # a year that was written with two digits, or NaN

    def in_order(self, order: str) -> Array:
        """The times under `order`, MONTH_FIRST or DAY_FIRST. Without one, only those that both read alike."""
        if order:
            return self.day_first if order == DAY_FIRST else self.month_first
        return np.where(self.month_first == self.day_first, self.month_first, arrays.NAT)


def order_in(date_format: str | None) -> str:
    """The order of day and month in the user's `date_format`, or "" unless it has both."""
    day = re.search("%-?d", date_format or "")
    month = re.search("%-?[mbB]", date_format or "")
    if not (day and month):
        return ""
    return DAY_FIRST if day.start() < month.start() else MONTH_FIRST


def read_iso_dates(texts: pa.Array) -> Dates | None:
    """The dates in `texts`, or None unless each is in ISO 8601 and either all or none have an offset."""
    unknown = np.full(len(texts), np.nan)
    naive = cast_or_none(texts, pa.timestamp("us"))
    if naive is not None:
        clocks = arrays.to_times(naive)
        return Dates(clocks, clocks, offsets=unknown, short_years=unknown)
    instants = cast_or_none(texts, pa.timestamp("us", "UTC"))
    if instants is None:
        return None
    without_zones = pc.replace_substring_regex(texts, f"({ZONE})$", "")
    clocks = arrays.to_times(without_zones.cast(pa.timestamp("us")))
    in_utc = arrays.to_times(instants.cast(pa.timestamp("us")))
    offsets = (clocks - in_utc) / np.timedelta64(1, "s")
    return Dates(clocks, clocks, offsets, short_years=unknown)


def read_dates(texts: pa.Array, first_year: int, date_format: str | None) -> Dates:
    """Parse dates in ISO 8601 and the other common formats.

    Args:
        texts: Text that `number_text.tidy` has trimmed.
        first_year: The first of the hundred years that two digits stand for, or 0 for the default.
        date_format: The user's `strptime` format, for the values that no common format fits.

    Returns:
        The dates under each order of day and month.
    """
    dates = read_iso_dates(texts) or _read_common_formats(texts, first_year or DEFAULT_FIRST_YEAR)
    unread = np.isnat(dates.month_first) & np.isnat(dates.day_first)
    if date_format and date_format != "%s" and unread.any():
        times = arrays.to_times(pc.strptime(texts, date_format, "us", error_is_null=True))
        return dates._replace(
            month_first=np.where(unread, times, dates.month_first),
            day_first=np.where(unread, times, dates.day_first),
        )
    return dates


class _DateField(NamedTuple):
    """One of a date's three fields, which may be its year, month or day. Each array has an entry a row."""

    number: Doubles
    length: Doubles  # in characters
    is_month_name: Array

    @classmethod
    def of(cls, texts: pa.Array) -> "_DateField":
        return cls(
            _map_texts(texts, _field_number), _map_texts(texts, len), _map_texts(texts, str.isalpha) == 1
        )


def _read_common_formats(texts: pa.Array, first_year: int) -> Dates:
    # Capturing is slow, so it is spent only on what a plain match accepts.
    captured = pc.extract_regex(arrays.null_unless(texts, matches(texts, DATE)), DATE)
    groups = dict(zip([field.name for field in captured.type], captured.flatten(), strict=True))
    first = _DateField.of(groups["first"])
    second = _DateField.of(groups["second"])
    third = _DateField.of(groups["third"])
    mark = _map_texts(groups["mark"], ord)
    other_mark = _map_texts(groups["other_mark"], ord)

    year_is_first = (first.length == 4) & ~first.is_month_name
    year_is_short = ~year_is_first & (third.length == 2)
    has_year = year_is_first | (third.length > 1)
    names_month = first.is_month_name != second.is_month_name
    # 12 10 2024 may be any code, and 1.2.10 is a version.
    is_version = (mark == ord(".")) & year_is_short & (first.length + second.length < 4)
    is_punctuated = (mark == other_mark) & (mark != ord(" ")) & ~is_version
    is_date = has_year & (is_punctuated | names_month)

    year = np.select(
        [year_is_first, year_is_short], [first.number, full_year(third.number, first_year)], third.number
    )
    year[~is_date] = np.nan
    seconds = _seconds_of_day(groups)

    def times(day_is_first: Array) -> Array:
        month = np.where(year_is_first | day_is_first, second.number, first.number)
        day = np.select([year_is_first, day_is_first], [third.number, first.number], second.number)
        return _compose(year, month, day, seconds)

    # A month's name settles the order, whichever is assumed.
    month_first = times(day_is_first=second.is_month_name)
    day_first = times(day_is_first=~first.is_month_name)
    is_read = ~(np.isnat(month_first) & np.isnat(day_first))
    offsets = np.where(is_read, _map_texts(groups["zone"], offset_seconds), np.nan)
    short_years = np.where(is_read & year_is_short, third.number, np.nan)
    return Dates(month_first, day_first, offsets, short_years)


def full_year(short_year: Years, first_year: int) -> Years:
    """The year that the two digits `short_year` stand for, among the hundred from `first_year` on."""
    return first_year + (short_year - first_year) % 100


def _map_texts(texts: pa.Array, function: Callable[[str], float]) -> Doubles:
    """A function of each text, or NaN for an empty one. It is called once for each distinct text."""
    encoded = texts.dictionary_encode(null_encoding="encode")
    values = [function(text) if text else np.nan for text in encoded.dictionary.to_pylist()]
    return np.array(values, float)[arrays.to_values(encoded.indices)]


def _field_number(text: str) -> float:
    return float(text) if text.isdigit() else MONTH_NUMBERS.get(text.lower(), np.nan)


def _parse_seconds(text: str) -> float:
    return float(text.replace(",", ".")[: len("00.000000")])  # cut to microseconds


def _seconds_of_day(groups: dict[str, pa.Array]) -> Doubles:
    """Zero where there is no time of day, and NaN where it is impossible."""
    hour = np.nan_to_num(_map_texts(groups["hour"], float))
    minute = np.nan_to_num(_map_texts(groups["minute"], float))
    seconds = np.nan_to_num(_map_texts(groups["seconds"], _parse_seconds))
    is_pm = _map_texts(groups["half"], lambda text: text.lower() == "pm")
    is_twelve_hour = ~np.isnan(is_pm)
    max_hour = np.where(is_twelve_hour, 12, 23)
    is_valid = (hour <= max_hour) & (minute < 60) & (seconds < 61)  # 60 is a leap second
    hour = np.where(is_twelve_hour, hour % 12 + 12 * is_pm, hour)
    return np.where(is_valid, 3600 * hour + 60 * minute + seconds, np.nan)


def _compose(year: Doubles, month: Doubles, day: Doubles, seconds: Doubles | float) -> Array:
    """Times from their parts. NaT where a part is NaN, or the month has no such day."""
    is_valid = np.isfinite(year + seconds) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)

    def as_units(counts: Doubles | float, dtype: str) -> Array:
        return np.where(is_valid, counts, 0).round().astype(np.int64).view(dtype)

    months = as_units(12 * (year - 1970) + month - 1, "M8[M]")
    days = months.astype("M8[D]") + as_units(day - 1, "m8[D]")
    is_valid &= days.astype("M8[M]") == months  # or the day ran into the next month
    return np.where(is_valid, days + as_units(seconds * 1e6, "m8[us]"), arrays.NAT)


def is_offset(zone: str) -> bool:
    """Whether `zone` is an offset like `-05:00`, and not a name."""
    return zone[0] in "+-"


def offset_seconds(zone: str) -> float:
    """How many seconds `zone` is ahead of UTC. It is `Z`, `UTC`, `GMT` or an offset like `-05:00`."""
    if not is_offset(zone):
        return 0
    digits = zone[1:].replace(":", "")
    seconds = 3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)
    return -seconds if zone[0] == "-" else seconds


def offset_name(seconds: float) -> str:
    """An offset of `seconds` from UTC, written like `-05:00`."""
    hours, minutes = divmod(round(abs(seconds) / 60), 60)
    sign = "-" if seconds < 0 else "+"
    return f"{sign}{hours:02}:{minutes:02}"


def epoch_unit(low: float, high: float) -> str:
    """How numbers from `low` to `high` can be dates: DIGITS_OF_DAY, a key of EPOCH_UNITS, or "" if they cannot."""
    if low >= EARLIEST_DIGITS and high <= LATEST_DIGITS:
        return DIGITS_OF_DAY
    for unit, microseconds in EPOCH_UNITS.items():
        if MIN_EPOCH <= max(-low, high) * microseconds / 1e6 < MAX_EPOCH:
            return unit
    return ""


def read_epoch(numbers: Doubles, unit: str) -> tuple[Array, Doubles]:
    """Clock times and their offsets from `numbers`, in a `unit` that `epoch_unit` gave. An epoch counts in UTC."""
    if unit == DIGITS_OF_DAY:
        digits = np.where((numbers >= EARLIEST_DIGITS) & (numbers <= LATEST_DIGITS), numbers, np.nan)
        times = _compose(year=digits // 10_000, month=digits // 100 % 100, day=digits % 100, seconds=0)
        return times, np.full(len(numbers), np.nan)
    microseconds = numbers * EPOCH_UNITS.get(unit, np.nan)
    is_valid = np.abs(microseconds) < MAX_EPOCH * 1e6
    times = np.where(is_valid, microseconds, 0).round().astype(np.int64).view("M8[us]")
    times[~is_valid] = arrays.NAT
    return times, np.where(is_valid, 0, np.nan)


def clocks_and_offsets(times: pa.Array) -> tuple[Array, Doubles]:
    """The local clock times of the typed column `times`, and their offsets in seconds: NaN without a zone."""
    clocks = arrays.to_times(times)
    if not getattr(times.type, "tz", None):
        return clocks, np.full(len(times), np.nan)
    in_utc = arrays.to_times(times.cast(pa.timestamp(times.type.unit)))
    return clocks, (clocks - in_utc) / np.timedelta64(1, "s")


def move_to_zone(clocks: Array, offsets: Doubles, zone: str) -> Array:
    """What the clock of `zone` shows at the instants that `clocks` and their `offsets` give."""
    in_utc = clocks - np.nan_to_num(offsets).astype(np.int64).view("m8[s]")
    if is_offset(zone):
        return in_utc + np.timedelta64(int(offset_seconds(zone)), "s")
    return arrays.to_times(arrays.from_times(in_utc).cast(pa.timestamp("us", zone)))
