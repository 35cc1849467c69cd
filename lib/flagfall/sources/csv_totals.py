"""Recognise the row of sums that a spreadsheet puts under a table."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flagfall.kernels.arrays import Doubles
from flagfall.sources import arrays
from flagfall.sources.conversion import numbers

LABEL = re.compile(
    r"(?i)\W*((grand|overall) )?(totals?|sum|all|summe|gesamt|totaal|totale|totalt|somme)\b.{0,20}"
)
FEWEST_ROWS_LABELLED, FEWEST_ROWS_UNLABELLED = 2, 5
TOLERANCE = 1e-3  # the rows may be rounded and their sum not


def is_row_of_totals(last: dict[str, str], read: Callable[[Sequence[str]], Iterator[pa.RecordBatch]]) -> bool:
    """`read` gives all rows, the `last` too. A label alone proves nothing: Total is also a company."""
    is_labelled = any(LABEL.fullmatch(cell) for cell in last.values())
    if not last or not (is_labelled or not next(iter(last.values())).strip()):
        return False
    own = _values(arrays.from_texts(list(last.values())))
    is_number = np.count_nonzero(np.nan_to_num(own), axis=0) > 0
    names = [name for name, wanted in zip(last, is_number.tolist(), strict=True) if wanted]
    if not names:
        return False
    own = own[:, is_number]
    sums = np.zeros_like(own)
    others = np.full(len(names), -1)  # rows above that add something
    for batch in read(names):
        for place, name in enumerate(names):
            values = np.nan_to_num(_values(batch[name]))
            sums[:, place] += values.sum(1)
            others[place] += np.count_nonzero(values.any(0))
    is_sum = np.isclose(sums - own, own, rtol=TOLERANCE, atol=0).any(0)
    if is_labelled:
        return bool((is_sum & (others >= FEWEST_ROWS_LABELLED)).any())
    return bool((is_sum & (others >= FEWEST_ROWS_UNLABELLED)).all())


def _values(texts: pa.Array) -> Doubles:
    """A (decimal mark, row) array."""
    tidied = numbers.tidy(texts, None)
    return np.array([numbers.read_numbers(tidied, mark, numbers.CURRENCIES) for mark in numbers.MARKS])
