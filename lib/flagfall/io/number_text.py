"""Text as numbers and truth values. Each reader gives NaN for a value that does not fit."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flagfall.io import arrays
from flagfall.kernels.arrays import LONG_NUMBER, Array, Doubles

MARKS = (".", ",")
CURRENCIES = "$€£"
SPACES = "[ \u00a0\u202f'’]"
NUMBER = {
    point: rf"^[+-]?((\d+|[1-9]\d{{0,2}}(({re.escape(group)}|{SPACES})\d{{3}})+)"
    rf"([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?$"
    for point, group in (".,", ",.")
}
# (12.50) and 12.50- are negative amounts. A bare (12) or 2- may be a code or a grade.
AMOUNT = rf"[^()+-]*[.,{CURRENCIES}][^()+-]*"
ACCOUNTING_NEGATIVE = rf"^(?:\(({AMOUNT})\)|({AMOUNT})-)$"
SIGNS = f"[(−{CURRENCIES}]|-$"
PLACEHOLDER = r"(?i)^(|na|n/a|nan|nat|null|none|#n/a|<na>|\\n|-|\?|\.)$"  # among numbers and dates
NOT_FINITE = r"(?i)^(|[+-]?nan|[+-]?inf(inity)?)$"
CODE = r"^(0\d+|-?\d{16,}|-?\d{17,}[.,]\d*)$"  # as a number, it would lose its zeros or its last digits
TRUE, FALSE = r"(?i)^(true|t|yes|y|1([.,]0*)?)$", r"(?i)^(false|f|no|n|0([.,]0*)?)$"
TRIAL_ROWS = 16


def tidy(texts: pa.Array, na_values: Sequence[str] | None) -> pa.Array:
    """Without surrounding spaces, and null where a word stands for no value."""
    trimmed = pc.utf8_trim_whitespace(texts)
    if na_values is None:
        absent = matches(trimmed, f"{PLACEHOLDER}|{NOT_FINITE}")
    else:
        absent = matches(trimmed, NOT_FINITE) | arrays.to_flags(
            pc.is_in(trimmed, arrays.from_texts(na_values))
        )
    return arrays.null_unless(trimmed, ~absent)


def matches(texts: pa.Array, pattern: str) -> Array:
    return arrays.to_flags(pc.match_substring_regex(texts, pattern))


def cast_or_none(texts: pa.Array, type_: pa.DataType) -> pa.Array | None:
    """Arrow's own parser, which is fast if every value fits and slow if few do."""
    try:
        texts.slice(0, TRIAL_ROWS).cast(type_)
        return texts.cast(type_)
    except pa.ArrowInvalid:
        return None


def read_plain_numbers(texts: pa.Array, mark: str) -> pa.Array | None:
    """The numbers, if each is written with nothing but digits, signs and the decimal mark."""
    if mark != ".":
        if pc.match_substring(texts, ".").true_count:
            return None
        texts = pc.replace_substring(texts, ",", ".") if mark else texts
    return cast_or_none(texts, pa.float64())


def read_numbers(texts: pa.Array, mark: str, currencies: str) -> Doubles:
    """From tidy text. Without a `mark`, only what both marks read alike."""
    if not mark:
        with_point, with_comma = (read_numbers(texts, each, currencies) for each in MARKS)
        return np.where(with_point == with_comma, with_point, np.nan)
    if matches(texts, SIGNS).any():
        texts = pc.replace_substring_regex(texts, ACCOUNTING_NEGATIVE, r"-\1\2")
        texts = pc.replace_substring(texts, "−", "-")
        if currencies:
            texts = pc.replace_substring_regex(texts, f"[{currencies}] ?| ?[{currencies}]", "")
    fits = matches(texts, NUMBER[mark])
    if not fits.any():
        return np.full(len(texts), np.nan)
    fitting = arrays.null_unless(texts, fits)
    digits = pc.replace_substring_regex(fitting, rf"[^\d{mark}eE+-]", "")
    return arrays.to_numbers(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def read_truths(texts: pa.Array) -> Doubles:
    """1 for true and 0 for false, from tidy text."""
    return np.select([matches(texts, TRUE), matches(texts, FALSE)], [1.0, 0.0], np.nan)


def has_codes(texts: pa.Array, values: Doubles) -> bool:
    """Whether reading the texts as these values loses a leading zero or a digit."""
    is_whole = values == np.floor(values)
    if not is_whole.any():
        return False
    is_long = np.abs(values) >= LONG_NUMBER
    is_padded = arrays.to_flags(pc.starts_with(texts, "0")) & (arrays.to_values(pc.binary_length(texts)) > 1)
    suspects = np.flatnonzero(is_whole & (is_padded | is_long))
    return len(suspects) > 0 and bool(matches(texts.take(arrays.from_numpy(suspects)), CODE).any())


def has_digits(texts: pa.Array) -> bool:
    """Whether a number or a date can be among them. The bytes are searched as one, which is fast."""
    content = arrays.to_texts(texts.dictionary if pa.types.is_dictionary(texts.type) else texts).buffers()[2]
    return content is not None and bool(((np.frombuffer(content, np.uint8) - ord("0")) < 10).any())
