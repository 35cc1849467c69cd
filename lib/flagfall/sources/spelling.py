"""How a text file spells its numbers and dates, and those spellings as values."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.sources import arrays

BLANKS = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N", "NaT"]
NO_VALUE = r"(?i)^(|na|n/a|nan|null|none|#n/a|-|\?|\.|[+-]?inf(inity)?)$"  # among numbers and dates
CURRENCY, SPACES = "[$€£] ?| ?[$€£]", "[ \u00a0\u202f'’]"
NUMBERS = {
    point: rf"^[+-]?((\d+|[1-9]\d{{0,2}}(({re.escape(group)}|{SPACES})\d{{3}})+)"
    rf"([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?$"
    for point, group in (".,", ",.")
}
CODE = r"^(0\d+|\d{16,})$"  # as a number, it would lose its zeros or its last digits
MOSTLY = 0.95  # a column with this share of numbers is one of numbers, and the rest are errors
ISO = "ISO"
ISO_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d([.,]\d+)?)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$"
LIKE_A_DATE = r"^(\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]|[A-Za-z]{3,9} \d\d?,? )\d{1,4}([ T,]|$)"
NUMERIC_DAYS = [mark.join(order) for mark in "/-." for order in (("%m", "%d", "%Y"), ("%d", "%m", "%Y"))]
DAYS = [*NUMERIC_DAYS, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%b %d %Y"]
CLOCKS = [" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S", ", %H:%M:%S", ", %I:%M:%S %p"]


class Misspelt(ValueError):
    """A value that its column cannot take. The message is the cause and the remedy."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Spelling:
    """A column's type. `forms` holds its possible decimal marks or date formats; several are a doubt."""

    type: pa.DataType
    forms: tuple[str, ...] = ()

    def convert(self, texts: pa.Array) -> pa.Array:
        if pa.types.is_string(self.type):
            trimmed = pc.utf8_trim_whitespace(texts)
            return pc.if_else(
                pc.is_in(trimmed, arrays.from_texts(BLANKS)), pa.nulls(len(texts), texts.type), trimmed
            )
        if self.forms in ((".",), (ISO,)):
            with suppress(pa.ArrowInvalid):
                return texts.cast(self.type)
        tidy = _tidy(texts)
        readings = [self._read(tidy, form) for form in self.forms]
        whole = [reading for reading in readings if reading.null_count == tidy.null_count]
        if not whole:
            best = min(readings, key=lambda reading: reading.null_count)
            what = "a date" if arrays.is_time(self.type) else "a number" if self.forms[0] else "true or false"
            raise Misspelt(
                int(np.argmax(arrays.valid(tidy) & ~arrays.valid(best))),
                f"is not {what} like the column's others. Correct or empty it, or hint that the column is "
                '"categorical" or "ignored" in data.hints',
            )
        if not whole[0].equals(whole[-1]):
            setting = "date_format" if arrays.is_time(self.type) else "decimal"
            choices = " or ".join(f"--set data.{setting}='{form}'" for form in self.forms)
            differ = arrays.to_numbers(pc.not_equal(whole[0], whole[-1])) == 1
            raise Misspelt(int(np.argmax(differ)), f"can be read in two ways. Say which with {choices}")
        return whole[0]

    def _read(self, tidy: pa.Array, form: str) -> pa.Array:
        """Null where a value does not fit."""
        if pa.types.is_boolean(self.type):
            return _where(tidy, "(?i)^(true|false)$").cast(self.type)
        return _times(tidy, form) if arrays.is_time(self.type) else _numbers(tidy, form)


def guess_spellings(
    sample: dict[str, pa.Array], separator: str, decimal: str | None, date_format: str | None, name: str
) -> dict[str, Spelling]:
    """A decimal mark or an order of day and month that one column proves holds for the whole file."""
    guesses = {
        column: _guess(_tidy(texts).drop_null(), decimal, date_format) for column, texts in sample.items()
    }
    proven = {each.forms[0] for each in guesses.values() if len(each.forms) == 1}
    if separator != ";" and "," not in proven:
        proven.add(".")
    for column, guess in guesses.items():
        if len(guess.forms) > 1:
            forms = [form for form in guess.forms if form in proven]
            if not forms and arrays.is_time(guess.type):
                forms = _in_named_month(_tidy(sample[column]), guess.forms, name)
            guesses[column] = Spelling(guess.type, tuple(forms) or guess.forms)
    return guesses


def _guess(values: pa.Array, decimal: str | None, date_format: str | None) -> Spelling:
    marks = (decimal,) if decimal else (".", ",")
    if not len(values):
        return Spelling(pa.null(), marks)
    if _share(values, "(?i)^(true|false)$") == 1:
        return Spelling(pa.bool_(), ("",))
    bare = _bare(values)
    if forms := _best_fits({mark: _share(bare, NUMBERS[mark]) for mark in marks}):
        return Spelling(pa.string()) if _share(values, CODE) else Spelling(pa.float64(), forms)
    candidates = [date_format] if date_format else DAYS if _share(values, LIKE_A_DATE) >= MOSTLY else []
    if _share(values, ISO_TIME) >= MOSTLY:
        return Spelling(pa.timestamp("us"), (ISO,))
    values = values.unique()
    forms = _best_fits({form: 1 - _times(values, form).null_count / len(values) for form in candidates})
    return Spelling(pa.timestamp("us"), forms) if forms else Spelling(pa.string())


def _best_fits(shares: dict[str, float]) -> tuple[str, ...]:
    return tuple(form for form, share in shares.items() if share == max(shares.values()) >= MOSTLY)


def _in_named_month(texts: pa.Array, forms: tuple[str, ...], name: str) -> list[str]:
    """The formats that put most dates in the month of a file named like trips_2016-03.csv."""
    month = re.search(r"(?<!\d)(19|20)\d\d-(0[1-9]|1[0-2])(?![\d-])", name)
    months = {form: arrays.to_times(_times(texts, form)).astype("M8[M]") for form in forms if month}
    return [form for form, each in months.items() if month and (each == np.datetime64(month[0])).mean() > 0.9]


def _tidy(texts: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.match_substring_regex(trimmed, NO_VALUE), pa.nulls(len(texts), texts.type), trimmed)


def _share(texts: pa.Array, pattern: str) -> float:
    return pc.match_substring_regex(texts, pattern).true_count / len(texts)


def _where(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, pa.nulls(len(texts), texts.type))


def _bare(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring_regex(texts, CURRENCY, ""), "−", "-")


def _numbers(texts: pa.Array, mark: str) -> pa.Array:
    fitting = _where(_bare(texts), NUMBERS[mark])
    digits = pc.replace_substring_regex(fitting, rf"[^\d{mark}eE+-]", "")
    return pc.replace_substring(digits, ",", ".").cast(pa.float64())


def _times(texts: pa.Array, form: str) -> pa.Array:
    """Clock times as they are written: an offset from UTC is left off."""
    texts = pc.replace_substring_regex(
        texts, r"(:\d\d)(([.,]\d{1,6})\d*)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$", r"\1\3"
    )
    if form == ISO:
        with suppress(pa.ArrowInvalid):
            return _where(pc.replace_substring(texts, ",", "."), ISO_TIME).cast(pa.timestamp("us"))
        form = "%Y-%m-%d"
    texts = pc.replace_substring_regex(texts, r"(:\d\d:\d\d)[.,]\d+", r"\1")
    # Two-digit years go first, because %Y would read 16 as the year 16.
    days = [form] if form.startswith("%Y") else list(dict.fromkeys([form.replace("%Y", "%y"), form]))
    if form.startswith("%Y") and form in DAYS:
        texts = _where(texts, r"^\d{4}")
    readings = [pc.strptime(texts, day + clock, "us", error_is_null=True) for day in days for clock in CLOCKS]
    return reduce(pc.coalesce, readings)
