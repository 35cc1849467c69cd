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

LETTERS = re.compile(r"[^\W\d_]+")
WORDS = re.compile(r"(?:[^\W\d_]|[ '’-])+")
SHORTEST_WORD = 3  # `a` and `A`, or `Mm` and `mm`, may be different codes
SHORT_WORDS = ("no", "ok")
TRUTHS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(["false", "no", "n", "0"], False)


class Categories(NamedTuple):
    counts: list[tuple[str, int]]  # commonest first
    merged: dict[str, str]  # each other spelling, with the category that it counts as


def merge_spellings(counts: Mapping[str, int]) -> Categories:
    """Spellings that are surely one value take the commonest's name."""
    key_of = _spelling_key(list(counts))
    names: dict[str, str] = {}
    totals: Counter[str] = Counter()
    merged = {}
    for level, rows in sorted(counts.items(), key=_commonest_first):
        is_first = (key := key_of(level)) not in names
        name = names.setdefault(key, _plain(level))
        totals[name] += rows
        if not is_first:
            merged[level] = name
    return Categories(sorted(totals.items(), key=_commonest_first), merged)


def _commonest_first(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]


def _plain(level: str) -> str:
    return normalize("NFC", level.strip())


def _has_mixed_case(level: str) -> bool:
    return any(not (word.isupper() or word[1:] == word[1:].lower()) for word in LETTERS.findall(level))


def _spelling_key(levels: Sequence[str]) -> Callable[[str], str]:
    """What the spellings of one value share, in a column that has these levels."""
    if any(map(_has_mixed_case, levels)):
        return _plain  # as in mPa and MPa, letter case means something here

    def key(level: str) -> str:
        plain = _plain(level)
        is_word = WORDS.fullmatch(plain) and (len(plain) >= SHORTEST_WORD or plain.lower() in SHORT_WORDS)
        return plain.lower() if is_word and not _has_mixed_case(plain) else plain

    return key


def _format_1_key(level: str) -> str:
    return normalize("NFKC", level.strip()).casefold()


class CategoryIndex:
    """Finds the categories that a raw value can stand for."""

    def __init__(self, categories: Sequence[str], is_format_1: bool) -> None:
        self._categories = categories
        if is_format_1:  # it kept long text whole
            self._categories = [arrays.text_level(category) or "" for category in categories]
        self._exact = dict(zip(self._categories, count()))
        self._is_format_1 = is_format_1
        self._by_key: dict[Callable[[str], Hashable], dict[Hashable, list[int]]] = {}

    def code(self, level: str, type_: pa.DataType) -> int | None:
        """The category of a level of a column of this type, or None if training never saw it."""
        if (exact := self._exact.get(level.strip())) is not None:
            return exact
        return next(iter(self.candidates(level, type_)), None)

    def candidates(self, level: str, type_: pa.DataType) -> list[int]:
        """There are several where a number has lost what told codes apart, like 1.1 for `1.10` and `1.1`."""
        type_ = arrays.value_type(type_)
        if self._are_truths and level.strip().lower() in TRUTHS:
            return self._with_same(_as_truth, level)
        if pa.types.is_boolean(type_):
            return self._with_same(str.lower, level)
        if pa.types.is_floating(type_):
            return self._with_same(_as_float, level) or self._with_same(_as_fraction_in_float32, level)
        if arrays.is_number(type_):
            return self._with_same(_as_decimal, level)
        return self._with_same(self._spelling_key, level)[:1]

    @cached_property
    def _are_truths(self) -> bool:
        """Whether the categories are one word for true and one for false, like `Yes` and `No`."""
        truths = [TRUTHS.get(category.lower()) for category in self._categories[:3]]
        return not self._is_format_1 and truths in ([True, False], [False, True])

    @cached_property
    def _spelling_key(self) -> Callable[[str], str]:
        return _format_1_key if self._is_format_1 else _spelling_key(self._categories)

    def _with_same(self, key: Callable[[str], Hashable], level: str) -> list[int]:
        if key not in self._by_key:
            self._by_key[key] = {}
            for code, category in enumerate(self._categories):
                with suppress(ValueError, InvalidOperation, TypeError):  # it is no number
                    self._by_key[key].setdefault(key(category), []).append(code)
        return self._by_key[key].get(key(level), [])


def _as_truth(level: str) -> bool:
    return TRUTHS[level.strip().lower()]


def _as_decimal(level: str) -> Decimal:
    return Decimal(level.replace("_", "?"))  # Python alone reads 1_0 as ten


def _as_float(level: str) -> float:
    return float(_as_decimal(level))


def _as_fraction_in_float32(level: str) -> float:
    """0.1 is the same code whether a file stores it in 32 bits or in 64."""
    value = _as_float(level)
    return float(np.float32(value)) if abs(value) < 1e4 else value
