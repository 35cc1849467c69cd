"""Which values are one category: at training, and in new data. A level is a distinct value, as text."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from itertools import count
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from flagfall.io import arrays
from flagfall.io.table import FALSE_WORDS, TRUE_WORDS

LETTERS = re.compile(r"[^\W\d_]+")
WORDS = re.compile(r"(?:[^\W\d_]|[ '’-])+")
MIN_WORD_LENGTH = 3  # `a` and `A`, or `Mm` and `mm`, may be different codes
SHORT_WORDS = ("no", "ok")
MAX_FLOAT32_CODE = 1e4  # above this, float32 keeps too few decimals to tell codes apart
TRUTHS = dict.fromkeys(TRUE_WORDS, True) | dict.fromkeys(FALSE_WORDS, False)


class Categories(NamedTuple):
    """A column's categories, once the spellings of each are merged."""

    counts: list[tuple[str, int]]  # each category with its rows, commonest first
    merged: dict[str, str]  # each other spelling, with the category that it counts as


def merge_spellings(counts: Mapping[str, int]) -> Categories:
    """Merge the levels in `counts` that are surely one value, under the name of the commonest."""
    key_of = _spelling_key(list(counts))
    names: dict[str, str] = {}  # of the categories, by spelling key
    totals: Counter[str] = Counter()
    merged = {}
    for level, rows in sorted(counts.items(), key=_commonest_first):
        key = key_of(level)
        if key in names:
            merged[level] = names[key]
        else:
            names[key] = _plain(level)
        totals[names[key]] += rows
    return Categories(sorted(totals.items(), key=_commonest_first), merged)


def _commonest_first(item: tuple[str, int]) -> tuple[int, str]:
    level, rows = item
    return -rows, level


def _plain(level: str) -> str:
    return normalize("NFC", level.strip())


def _has_mixed_case(level: str) -> bool:
    """Whether a word has a capital after its first letter, without being all capitals."""
    return any(not (word.isupper() or word[1:] == word[1:].lower()) for word in LETTERS.findall(level))


def _spelling_key(levels: Sequence[str]) -> Callable[[str], str]:
    """A function that gives one result for all spellings of a value, in a column that has these levels."""
    if any(map(_has_mixed_case, levels)):
        return _plain  # as in mPa and MPa, letter case means something here

    def key(level: str) -> str:
        plain = _plain(level)
        is_word = WORDS.fullmatch(plain) and (len(plain) >= MIN_WORD_LENGTH or plain.lower() in SHORT_WORDS)
        return plain.lower() if is_word and not _has_mixed_case(plain) else plain

    return key


def _format_1_key(level: str) -> str:
    return normalize("NFKC", level.strip()).casefold()


class CategoryIndex:
    """Finds which of a feature's `categories` a raw value can stand for.

    A model saved in format 1 (`is_format_1`) ignores letter case in every category.
    """

    def __init__(self, categories: Sequence[str], is_format_1: bool) -> None:
        self._categories = categories
        if is_format_1:  # that format stored long text whole, and a level shortens it
            self._categories = [arrays.text_level(category) or "" for category in categories]
        self._exact = dict(zip(self._categories, count()))
        self._is_format_1 = is_format_1
        self._codes_by_key: dict[Callable[[str], Hashable], dict[Hashable, list[int]]] = {}

    def code(self, level: str, type_: pa.DataType) -> int | None:
        """The code for `level` of a column of Arrow type `type_`, or None if training never saw it."""
        if level.strip() in self._exact:
            return self._exact[level.strip()]
        return next(iter(self.candidates(level, type_)), None)

    def candidates(self, level: str, type_: pa.DataType) -> list[int]:
        """The codes that `level` can stand for, in a column of Arrow type `type_`.

        There are several where a number has lost what told codes apart, like 1.1 for `1.10` and `1.1`.
        """
        type_ = arrays.value_type(type_)
        if self._are_truths and level.strip().lower() in TRUTHS:
            return self._matching(_as_truth, level)
        if pa.types.is_boolean(type_):
            return self._matching(str.lower, level)
        if pa.types.is_floating(type_):
            return self._matching(_as_float, level) or self._matching(_as_fraction_in_float32, level)
        if arrays.is_number(type_):
            return self._matching(_as_decimal, level)
        return self._matching(self._spelling_key, level)[:1]

    @cached_property
    def _are_truths(self) -> bool:
        """Whether the categories are one word for true and one for false, like `Yes` and `No`."""
        truths = [TRUTHS.get(category.lower()) for category in self._categories[:3]]
        return not self._is_format_1 and truths in ([True, False], [False, True])

    @cached_property
    def _spelling_key(self) -> Callable[[str], str]:
        return _format_1_key if self._is_format_1 else _spelling_key(self._categories)

    def _matching(self, key: Callable[[str], Hashable], level: str) -> list[int]:
        """The codes of the categories that have the same `key` as `level`."""
        if key not in self._codes_by_key:
            codes: dict[Hashable, list[int]] = {}
            for code, category in enumerate(self._categories):
                with suppress(ValueError, InvalidOperation, TypeError):  # the category is not a number
                    codes.setdefault(key(category), []).append(code)
            self._codes_by_key[key] = codes
        return self._codes_by_key[key].get(key(level), [])


def _as_truth(level: str) -> bool:
    return TRUTHS[level.strip().lower()]


def _as_decimal(level: str) -> Decimal:
    return Decimal(level.replace("_", "?"))  # Python alone reads 1_0 as ten


def _as_float(level: str) -> float:
    return float(_as_decimal(level))


def _as_fraction_in_float32(level: str) -> float:
    """0.1 is the same code whether a file stores it in 32 bits or in 64."""
    value = _as_float(level)
    return float(np.float32(value)) if abs(value) < MAX_FLOAT32_CODE else value
