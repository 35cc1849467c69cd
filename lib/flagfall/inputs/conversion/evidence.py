"""What a column's values show about its type. Evidence adds up to the same however the rows are split."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.inputs.conversion import dates
from flagfall.inputs.conversion.column_type import DAY_FIRST, MONTH_FIRST, holding
from flagfall.io import arrays, number_text
from flagfall.io.table import ReadOptions
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles

# Of distinct values and words, it only matters whether there are more than these.
MANY_VALUES = 100
FEW_WORDS = 5
MAX_WORD_LENGTH = 100  # characters kept
TRUE_OR_FALSE = "(?i)^(true|false)$"
# Quick tests that spare most text the slower readers.
LIKE_A_NUMBER = r"^[^A-Za-z]*\d[^A-DF-Za-df-z]*$"
LIKE_A_DATE = r"\d[-/. ,]"
POINT_AS_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"  # like 1.250
PADDED = r"[.,]\d*[1-9]0+$|[eE]"  # 1.10 and 1E3 may be other codes than 1.1 and 1000


@dataclass
class Forms:
    """Which of two decimal marks, or of two orders of day and month, the values are written in."""

    only: Counter[str] = field(default_factory=Counter)  # by form, how many values fit it and not the other
    doubtful: str = ""  # a value that the two forms read differently

    @property
    def proven(self) -> str:
        """The form that most of the unambiguous values are in, or "" if there are none."""
        return commonest(self.only)

    def add(self, texts: pa.Array, counts: Array, readings: dict[str, Array]) -> None:
        """Add distinct `texts` with their `counts`. `readings` has their values under each form, or NaN."""
        (form, values), (other_form, other_values) = readings.items()
        fits = ~np.isnan(values)
        fits_other = ~np.isnan(other_values)
        self.only[form] += int(counts[fits & ~fits_other].sum())
        self.only[other_form] += int(counts[fits_other & ~fits].sum())
        differs = fits & fits_other & (values != other_values)
        if differs.any() and not self.doubtful:
            self.doubtful = texts[int(differs.argmax())].as_py()

    def merge(self, other: Self) -> None:
        """Add the values that `other` has seen."""
        self.only.update(other.only)
        self.doubtful = self.doubtful or other.doubtful


@dataclass
class Evidence:
    """What some values of one column show.

    Attributes:
        counts: Values by kind: "numbers", "booleans", "times", "text", "other", and "placeholders" like "-".
        traits: "codes" if a number would lose zeros or digits as a float, and "padding" if one is like 1.10.
        fractions: The decimal marks under which some number is not whole.
        marks: Which decimal mark the numbers have.
        orders: Which order of day and month the dates have.
        currencies: How many numbers have each currency sign.
        low: The least number.
        high: The greatest number.
        widths: The lengths of the numbers, in characters.
        some_values: Distinct numbers and times, up to one more than MANY_VALUES.
        some_words: Distinct other texts, up to one more than FEW_WORDS.
        short_years: The years that are written with two digits.
        offsets: The times' offsets from UTC.
        in_named_month: Under each order of day and month, how many dates lie in the month that names the file.
    """

    counts: Counter[str] = field(default_factory=Counter)
    traits: set[str] = field(default_factory=set)
    fractions: set[str] = field(default_factory=set)
    marks: Forms = field(default_factory=Forms)
    orders: Forms = field(default_factory=Forms)
    currencies: Counter[str] = field(default_factory=Counter)
    low: float = inf
    high: float = -inf
    widths: set[int] = field(default_factory=set)
    some_values: set[float] = field(default_factory=set)
    some_words: set[str] = field(default_factory=set)
    short_years: set[int] = field(default_factory=set)
    offsets: set[str] = field(default_factory=set)
    in_named_month: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, raw: pa.Array, options: ReadOptions, named_month: str = "") -> Self:
        """The evidence of the values `raw` under `options`. `named_month` is in the file's name, like 2016-03."""
        evidence = cls()
        holds = holding(raw.type)
        if holds == "text":
            evidence._add_texts(arrays.to_texts(raw), options, named_month)
        elif holds in ("numbers", "times"):
            values = arrays.to_numbers(raw)
            evidence._add_values(holds, values, np.ones(len(values), int))
            if holds == "numbers" and has_fractions(values):
                evidence.fractions = set(number_text.MARKS)
            if pa.types.is_integer(raw.type) and max(-evidence.low, evidence.high) >= LONG_NUMBER:
                evidence.traits.add("codes")
        else:
            evidence.counts[holds] += len(raw) - raw.null_count
        return evidence

    @property
    def kinds(self) -> set[str]:
        """The kinds of value that occur, other than placeholders."""
        return set(+self.counts) - {"placeholders"}

    def share(self, kind: str) -> float:
        """The fraction of the values, leaving out placeholders, that are of this `kind`."""
        return self.counts[kind] / max(self.counts.total() - self.counts["placeholders"], 1)

    def merge(self, other: Self) -> None:
        """Add the values that `other` has seen of the same column."""
        self.counts.update(other.counts)
        self.traits |= other.traits
        self.fractions |= other.fractions
        self.marks.merge(other.marks)
        self.orders.merge(other.orders)
        self.currencies.update(other.currencies)
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)
        self.widths |= other.widths
        self.some_values = set(islice(self.some_values | other.some_values, MANY_VALUES + 1))
        self.some_words = set(islice(self.some_words | other.some_words, FEW_WORDS + 1))
        self.short_years |= other.short_years
        self.offsets |= other.offsets
        self.in_named_month.update(other.in_named_month)

    def _add_texts(self, raw: pa.Array, options: ReadOptions, named_month: str) -> None:
        """Each distinct text is tried as a number, then as a date, then as true or false."""
        distinct, counts = pc.value_counts(raw.drop_null()).flatten()
        counts = arrays.to_values(counts)
        may_be_plain = options.na_values is None and options.decimal != ","
        if may_be_plain and self._add_plain_numbers(distinct, counts):
            return
        texts = number_text.tidy(distinct, options.na_values)
        unread = arrays.valid(texts).copy()
        self.counts["placeholders"] += int(counts[~unread].sum())

        like_numbers = number_text.matches(texts, LIKE_A_NUMBER)
        if like_numbers.any():
            unread &= ~self._add_formatted_numbers(arrays.null_unless(texts, like_numbers), counts, options)

        date_pattern = r"\d" if options.date_format else LIKE_A_DATE
        like_dates = unread & number_text.matches(texts, date_pattern)
        if like_dates.any():
            unread &= ~self._add_dates(arrays.null_unless(texts, like_dates), counts, options, named_month)

        truths = number_text.matches(texts, TRUE_OR_FALSE)
        self.counts["booleans"] += int(counts[truths].sum())
        self.counts["text"] += int(counts[unread & ~truths].sum())
        first_words = texts.take(arrays.from_numpy(np.flatnonzero(unread)[: FEW_WORDS + 1]))
        self.some_words = {word[:MAX_WORD_LENGTH] for word in first_words.to_pylist()}

    def _add_plain_numbers(self, texts: pa.Array, counts: Array) -> bool:
        """A short cut for a column of nothing but numbers like -1.5. Returns whether this is one."""
        plain = number_text.read_plain_numbers(texts, ".")
        if plain is None:
            return False
        values = arrays.to_numbers(plain)
        if not np.isfinite(values).all():
            return False
        # With a decimal comma, a point can only separate thousands.
        has_point = arrays.to_flags(pc.match_substring(texts, "."))
        with_comma = np.where(has_point, np.nan, values)
        if has_point.any():
            is_thousands = number_text.matches(texts, POINT_AS_THOUSANDS)
            with_comma = np.where(is_thousands, (1000 * values).round(), with_comma)
        self._add_numbers(texts, counts, {".": values, ",": with_comma})
        return True

    def _add_formatted_numbers(self, texts: pa.Array, counts: Array, options: ReadOptions) -> Array:
        """They may have separators and currency signs. Returns which texts are numbers."""
        readings = {
            mark: number_text.read_numbers(texts, options.decimal or mark, number_text.CURRENCIES)
            for mark in number_text.MARKS
        }
        fits = self._add_numbers(texts, counts, readings)
        for sign in number_text.CURRENCIES:
            has_sign = arrays.to_flags(pc.match_substring(texts, sign))
            self.currencies[sign] += int(counts[fits & has_sign].sum())
        return fits

    def _add_numbers(self, texts: pa.Array, counts: Array, readings: dict[str, Doubles]) -> Array:
        """From the texts' values under each decimal mark. Returns which texts are numbers."""
        self.marks.add(texts, counts, readings)
        values = np.where(np.isnan(readings["."]), readings[","], readings["."])
        fits = ~np.isnan(values)
        if not fits.any():
            return fits
        self._add_values("numbers", values, counts)
        texts = arrays.null_unless(texts, fits)
        self.widths = set(np.unique(arrays.to_values(pc.binary_length(texts))[fits]).tolist())
        if number_text.has_codes(texts, values):
            self.traits.add("codes")
        if number_text.matches(texts, PADDED).any():
            self.traits.add("padding")
        self.fractions = {mark for mark, reading in readings.items() if has_fractions(reading)}
        return fits

    def _add_dates(self, texts: pa.Array, counts: Array, options: ReadOptions, named_month: str) -> Array:
        """Returns which texts are dates."""
        parsed = dates.read_dates(texts, 0, options.date_format)
        readings = {MONTH_FIRST: parsed.month_first, DAY_FIRST: parsed.day_first}
        self.orders.add(texts, counts, readings)
        times = np.fmin(parsed.month_first, parsed.day_first)
        seconds = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        self._add_values("times", seconds, counts)
        self.short_years = set(map(int, _distinct(parsed.short_years)))
        self.offsets = set(map(dates.offset_name, _distinct(parsed.offsets)))
        if named_month:
            for order, reading in readings.items():
                is_in_month = reading.astype("M8[M]") == np.datetime64(named_month)
                self.in_named_month[order] += int(counts[is_in_month].sum())
        return ~np.isnat(times)

    def _add_values(self, kind: str, values: Doubles, counts: Array) -> None:
        finite = np.isfinite(values)
        self.counts[kind] += int(counts[finite].sum())
        distinct = np.unique(values[finite])
        self.some_values.update(distinct[: MANY_VALUES + 1].tolist())
        if kind == "numbers" and len(distinct):
            self.low = float(distinct[0])
            self.high = float(distinct[-1])


def commonest(counts: Counter[str]) -> str:
    """The key with the highest of `counts`, the first in sorted order among ties, or "" if all are zero."""
    return max(sorted(+counts), key=counts.__getitem__, default="")


def has_fractions(values: Doubles) -> bool:
    """Whether any of `values` is finite and not whole."""
    return bool((values > np.floor(values)).any())


def _distinct(values: Doubles) -> list[float]:
    return np.unique(values[~np.isnan(values)]).tolist()
