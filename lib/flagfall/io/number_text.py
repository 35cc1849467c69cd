"""Text as numbers and truth values. Each reader gives NaN for a value that does not fit."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.io import arrays
from flagfall.io.table import FALSE_WORDS, TRUE_WORDS
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles

MARKS = (".", ",")  # the decimal marks
CURRENCIES = "$€£"
GROUPING_SPACE = "[ \u00a0\u202f'’]"  # spaces and apostrophes separate thousands under either mark
TRIAL_ROWS = 16


def _number_pattern(decimal_mark: str, thousands_mark: str) -> str:
    grouped_digits = rf"[1-9]\d{{0,2}}(({re.escape(thousands_mark)}|{GROUPING_SPACE})\d{{3}})+"
    with_whole_part = rf"(\d+|{grouped_digits})([{decimal_mark}]\d*)?"
    fraction_alone = rf"[{decimal_mark}]\d+"
    exponent = r"[eE][+-]?\d+"
    return rf"^[+-]?({with_whole_part}|{fraction_alone})({exponent})?$"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
# (12.50) and 12.50- are negative amounts. A bare (12) or 2- may be a code or a grade.
AMOUNT = rf"[^()+-]*[.,{CURRENCIES}][^()+-]*"
ACCOUNTING_NEGATIVE = rf"^(?:\(({AMOUNT})\)|({AMOUNT})-)$"
UNUSUAL_SIGN = f"[(−{CURRENCIES}]|-$"
PLACEHOLDER = r"(?i)^(|na|n/a|nan|nat|null|none|#n/a|<na>|\\n|-|\?|\.)$"  # among numbers and dates
NOT_FINITE = r"(?i)^(|[+-]?nan|[+-]?inf(inity)?)$"
CODE = r"^(0\d+|-?\d{16,}|-?\d{17,}[.,]\d*)$"  # as a number, it would lose its zeros or its last digits
TRUE = rf"(?i)^({'|'.join(TRUE_WORDS)}|1[.,]0*)$"
FALSE = rf"(?i)^({'|'.join(FALSE_WORDS)}|0[.,]0*)$"


def tidy(texts: pa.Array, na_values: Sequence[str] | None) -> pa.Array:
    """`texts` without surrounding spaces, and with null where a word stands for no value.

    The words are `na_values`, or the usual placeholders if that is None. NaN and infinity always count.
    """
    trimmed = pc.utf8_trim_whitespace(texts)
    if na_values is None:
        is_missing = matches(trimmed, f"{PLACEHOLDER}|{NOT_FINITE}")
    else:
        is_listed = arrays.to_flags(pc.is_in(trimmed, arrays.from_texts(na_values)))
        is_missing = is_listed | matches(trimmed, NOT_FINITE)
    return arrays.null_unless(trimmed, ~is_missing)


def matches(texts: pa.Array, pattern: str) -> Array:
    """For each of `texts`, whether the RE2 `pattern` is found in it. A null gives False."""
    return arrays.to_flags(pc.match_substring_regex(texts, pattern))


def cast_or_none(texts: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """`texts` as `type_`, by Arrow's own parser, or None if any value does not fit."""
    try:
        texts.slice(0, TRIAL_ROWS).cast(type_)  # the parser is slow where few values fit, so fail early
        return texts.cast(type_)
    except pa.ArrowInvalid:
        return None


def read_plain_numbers(texts: pa.Array, mark: str) -> pa.Array | None:
    """The fast path: `texts` as floats, or None unless each has only digits, signs and the decimal `mark`.

    An empty `mark` is one that is not known, and allows whole numbers only.
    """
    if mark != "." and pc.match_substring(texts, ".").true_count:
        return None
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    return cast_or_none(texts, pa.float64())


def read_numbers(texts: pa.Array, mark: str, currencies: str) -> Doubles:
    """Read numbers that may have thousands separators, a currency sign or an accountant's minus.

    Args:
        texts: Text that has been through `tidy`.
        mark: The decimal mark. If it is empty, only numbers that both marks read alike are read.
        currencies: The currency signs that may stand beside a number.

    Returns:
        A float for each text, with NaN for one that is no such number.
    """
    if not mark:
        with_point = read_numbers(texts, ".", currencies)
        with_comma = read_numbers(texts, ",", currencies)
        return np.where(with_point == with_comma, with_point, np.nan)
    if matches(texts, UNUSUAL_SIGN).any():
        texts = _with_plain_signs(texts, currencies)
    is_number = matches(texts, NUMBER[mark])
    if not is_number.any():
        return np.full(len(texts), np.nan)
    numbers = arrays.null_unless(texts, is_number)
    ungrouped = pc.replace_substring_regex(numbers, rf"[^\d{mark}eE+-]", "")
    plain = pc.replace_substring(ungrouped, ",", ".")
    return arrays.to_numbers(plain.cast(pa.float64()))


def _with_plain_signs(texts: pa.Array, currencies: str) -> pa.Array:
    """With a leading hyphen for every kind of minus, and without the currency signs."""
    texts = pc.replace_substring_regex(texts, ACCOUNTING_NEGATIVE, r"-\1\2")
    texts = pc.replace_substring(texts, "−", "-")
    if currencies:
        texts = pc.replace_substring_regex(texts, f"[{currencies}] ?| ?[{currencies}]", "")
    return texts


def read_booleans(texts: pa.Array) -> Doubles:
    """1 for true, 0 for false and NaN for anything else, from `texts` that have been through `tidy`."""
    return np.select([matches(texts, TRUE), matches(texts, FALSE)], [1.0, 0.0], np.nan)


def has_codes(texts: pa.Array, values: Doubles) -> bool:
    """Whether reading `texts` as the numbers `values` loses a leading zero or a digit."""
    is_whole = values == np.floor(values)
    if not is_whole.any():
        return False
    # Cheap tests pick out the few texts that are worth matching.
    is_long = np.abs(values) >= LONG_NUMBER
    lengths = arrays.to_values(pc.binary_length(texts))
    is_padded = arrays.to_flags(pc.starts_with(texts, "0")) & (lengths > 1)
    suspects = np.flatnonzero(is_whole & (is_padded | is_long))
    if not len(suspects):
        return False
    return bool(matches(texts.take(arrays.from_numpy(suspects)), CODE).any())


def has_digits(texts: pa.Array) -> bool:
    """Whether a number or a date can be among `texts`. Their bytes are searched as one, which is fast."""
    if pa.types.is_dictionary(texts.type):
        texts = texts.dictionary
    _validity, _offsets, content = arrays.to_texts(texts).buffers()
    if content is None:
        return False
    digit_values = np.frombuffer(content, np.uint8) - ord("0")  # bytes below "0" wrap round to over 200
    return bool((digit_values < 10).any())
