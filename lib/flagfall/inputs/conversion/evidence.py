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

MANY_VALUES, FEW_WORDS = 100, 5  # distinct ones. Only whether there are more is of interest.
TRUE_OR_FALSE = "(?i)^(true|false)$"
# Quick tests that spare most text the slower readers.
LIKE_A_NUMBER, LIKE_A_DATE = r"^[^A-Za-z]*\d[^A-DF-Za-df-z]*$", r"\d[-/. ,]"
POINT_AS_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
PADDED = r"[.,]\d*[1-9]0+$|[eE]"  # 1.10 and 1E3 may be other codes than 1.1 and 1000


@dataclass
class Forms:
    """Which of two decimal marks, or of two orders of day and month, the values are written in."""

    only: Counter[str] = field(default_factory=Counter)  # values that fit just this form
    doubtful: str = ""  # a value that the two forms read differently

    @property
    def proven(self) -> str:
        return max(sorted(+self.only), key=self.only.__getitem__, default="")

    def add(self, texts: pa.Array, counts: Array, readings: dict[str, Array]) -> None:
        (form, one), (other_form, other) = readings.items()
        fits, other_fits = ~np.isnan(one), ~np.isnan(other)
        self.only[form] += int(counts[fits & ~other_fits].sum())
        self.only[other_form] += int(counts[other_fits & ~fits].sum())
        if (differs := fits & other_fits & (one != other)).any():
            self.doubtful = self.doubtful or texts[int(differs.argmax())].as_py()

    def merge(self, other: Self) -> None:
        self.only.update(other.only)
        self.doubtful = self.doubtful or other.doubtful


@dataclass
class Evidence:
    # Values by kind: "numbers", "booleans", "times", "text", "other", and "placeholders" such as "-".
    counts: Counter[str] = field(default_factory=Counter)
    traits: set[str] = field(default_factory=set)  # "codes", "padding"
    fractions: set[str] = field(default_factory=set)  # the decimal marks under which a number has one
    marks: Forms = field(default_factory=Forms)
    orders: Forms = field(default_factory=Forms)
    currencies: Counter[str] = field(default_factory=Counter)
    low: float = inf
    high: float = -inf
    widths: set[int] = field(default_factory=set)  # of numbers, in characters
    some_values: set[float] = field(default_factory=set)  # numbers and times
    some_words: set[str] = field(default_factory=set)
    short_years: set[int] = field(default_factory=set)
    offsets: set[str] = field(default_factory=set)
    in_named_month: Counter[str] = field(default_factory=Counter)  # dates, by order of day and month

    @classmethod
    def of(cls, raw: pa.Array, options: ReadOptions, named_month: str = "") -> Self:
        """`named_month` is the one in the file's name, like 2016-03."""
        evidence = cls()
        holds = holding(raw.type)
        if holds == "text":
            evidence._add_texts(arrays.to_texts(raw), options, named_month)
        elif holds in ("numbers", "times"):
            values = arrays.to_numbers(raw)
            evidence._add_values(holds, values, np.ones(len(values), int))
            if holds == "numbers" and _has_fractions(values):
                evidence.fractions = set(number_text.MARKS)
            if pa.types.is_integer(raw.type) and max(-evidence.low, evidence.high) >= LONG_NUMBER:
                evidence.traits.add("codes")
        else:
            evidence.counts[holds] += len(raw) - raw.null_count
        return evidence

    @property
    def kinds(self) -> set[str]:
        return set(+self.counts) - {"placeholders"}

    def share(self, kind: str) -> float:
        return self.counts[kind] / max(self.counts.total() - self.counts["placeholders"], 1)

    def merge(self, other: Self) -> None:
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
        distinct, counts = pc.value_counts(raw.drop_null()).flatten()
        counts = arrays.to_values(counts)
        if options.na_values is None and options.decimal != "," and self._add_plain_numbers(distinct, counts):
            return
        texts = number_text.tidy(distinct, options.na_values)
        unread = arrays.valid(texts).copy()
        self.counts["placeholders"] += int(counts[~unread].sum())

        if (candidates := number_text.matches(texts, LIKE_A_NUMBER)).any():
            kept = arrays.null_unless(texts, candidates)
            readings = {
                mark: number_text.read_numbers(kept, options.decimal or mark, number_text.CURRENCIES)
                for mark in number_text.MARKS
            }
            fits = self._add_numbers(kept, counts, readings)
            unread &= ~fits
            for sign in number_text.CURRENCIES:
                self.currencies[sign] += int(
                    counts[fits & arrays.to_flags(pc.match_substring(kept, sign))].sum()
                )
        like_a_date = r"\d" if options.date_format else LIKE_A_DATE
        if (candidates := unread & number_text.matches(texts, like_a_date)).any():
            unread &= ~self._add_dates(arrays.null_unless(texts, candidates), counts, options, named_month)
        truths = number_text.matches(texts, TRUE_OR_FALSE)
        self.counts["booleans"] += int(counts[truths].sum())
        self.counts["text"] += int(counts[unread & ~truths].sum())
        first_words = texts.take(arrays.from_numpy(np.flatnonzero(unread)[: FEW_WORDS + 1]))
        self.some_words = {word[:100] for word in first_words.to_pylist()}

    def _add_plain_numbers(self, texts: pa.Array, counts: Array) -> bool:
        """The usual column, with few patterns to match. Returns whether it is one."""
        plain = number_text.read_plain_numbers(texts, ".")
        if plain is None or not np.isfinite(values := arrays.to_numbers(plain)).all():
            return False
        has_point = arrays.to_flags(pc.match_substring(texts, "."))
        with_comma = np.where(has_point, np.nan, values)
        if has_point.any():
            with_comma = np.where(
                number_text.matches(texts, POINT_AS_THOUSANDS), (1000 * values).round(), with_comma
            )
        self._add_numbers(texts, counts, {".": values, ",": with_comma})
        return True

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
        self.fractions = {mark for mark, reading in readings.items() if _has_fractions(reading)}
        return fits

    def _add_dates(self, texts: pa.Array, counts: Array, options: ReadOptions, named_month: str) -> Array:
        """Returns which texts are dates."""
        found = dates.read_dates(texts, 0, options.date_format)
        readings = {MONTH_FIRST: found.month_first, DAY_FIRST: found.day_first}
        self.orders.add(texts, counts, readings)
        times = np.fmin(found.month_first, found.day_first)
        self._add_values("times", (times - np.datetime64(0, "s")) / np.timedelta64(1, "s"), counts)
        self.short_years = set(map(int, _distinct(found.short_years)))
        self.offsets = set(map(dates.offset_name, _distinct(found.offsets)))
        if named_month:
            for order, reading in readings.items():
                self.in_named_month[order] += int(
                    counts[reading.astype("M8[M]") == np.datetime64(named_month)].sum()
                )
        return ~np.isnat(times)

    def _add_values(self, kind: str, values: Doubles, counts: Array) -> None:
        finite = np.isfinite(values)
        self.counts[kind] += int(counts[finite].sum())
        distinct = np.unique(values[finite])
        self.some_values.update(distinct[: MANY_VALUES + 1].tolist())
        if kind == "numbers" and len(distinct):
            self.low = float(distinct[0])
            self.high = float(distinct[-1])


def _has_fractions(values: Doubles) -> bool:
    return bool((values > np.floor(values)).any())


def _distinct(values: Doubles) -> list[float]:
    return np.unique(values[~np.isnan(values)]).tolist()
