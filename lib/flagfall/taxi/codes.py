"""One set of codes for every era. Until 2015 they were words, in any letter case and cut to any length."""

import re
from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa

from flagfall.inputs.layout import ColumnDefinition
from flagfall.inputs.named_table import Columns
from flagfall.io import arrays
from flagfall.io.names import normalised_name
from flagfall.taxi.columns import FLAG

_LETTERS_MATCHED = 3
_CODES_BY_WORD = {
    "payment_type": {"crd": 1, "cre": 1, "csh": 2, "cas": 2, "noc": 3, "no": 3, "dis": 4, "unk": 5},
    "VendorID": {"cmt": 1, "vts": 2, "dds": 3},
}
_WHOLE_NUMBER = re.compile(r"(\d+)([.,]0*)?")
_FLAG_LEVELS = ["N", "Y"]
_FLAGS_BY_INITIAL = {"n": 0, "0": 0, "f": 0, "y": 1, "1": 1, "t": 1}  # as indices into the levels
_NO_FLAG = -1


def code_definitions(stored: Collection[str]) -> dict[str, ColumnDefinition]:
    """The definitions of those of a file's `stored` columns whose values may be words."""
    definitions = {
        name: ColumnDefinition((name,), partial(_codes, name), pa.int64())
        for name in _CODES_BY_WORD
        if name in stored
    }
    if FLAG in stored:
        definitions[FLAG] = ColumnDefinition((FLAG,), _flags, pa.string())
    return definitions


def _codes(name: str, columns: Columns) -> pa.Array:
    if arrays.is_number(columns[name].type):
        return columns[name]
    indices, levels = arrays.to_levels(columns[name])
    level_codes = [_code(_CODES_BY_WORD[name], (level or "").strip()) for level in levels]
    return arrays.from_numbers(np.array(level_codes, float)[indices])


def _code(codes_by_word: dict[str, int], text: str) -> float:
    if number := _WHOLE_NUMBER.fullmatch(text):
        return float(number[1])
    return codes_by_word.get(normalised_name(text)[:_LETTERS_MATCHED], np.nan)


def _flags(columns: Columns) -> pa.Array:
    indices, levels = arrays.to_levels(columns[FLAG])
    initials = [(level or "").strip()[:1].lower() for level in levels]
    flags = np.array([_FLAGS_BY_INITIAL.get(initial, _NO_FLAG) for initial in initials])[indices]
    return arrays.from_levels(flags.clip(0), _FLAG_LEVELS, flags != _NO_FLAG)
