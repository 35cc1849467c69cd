"""Recognise the row of sums that a spreadsheet puts above or under a table."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa

from flagfall.io import arrays, number_text
from flagfall.kernels.arrays import Array, Doubles

LABEL = re.compile(
    r"(?i)\W*((grand|overall) )?(totals?|sum|all|summe|gesamt|totaal|totale|totalt|somme)\b.{0,20}"
)
MIN_ROWS_LABELLED, MIN_ROWS_UNLABELLED = 2, 5
TOLERANCE = 1e-3  # the rows may be rounded and their sum not

Reader = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]


def is_row_of_totals(row: dict[str, str], read_near: Reader, read_all: Reader) -> bool:
    """Both readers give `row` too. A label alone proves nothing: Total is also a company."""
    is_labelled = any(LABEL.fullmatch(cell) for cell in row.values())
    if not row or not (is_labelled or not next(iter(row.values())).strip()):
        return False
    own = _values(arrays.from_texts(list(row.values())))
    is_number = np.count_nonzero(own, axis=0) > 0
    names = [name for name, wanted in zip(row, is_number.tolist(), strict=True) if wanted]
    own = own[:, is_number]
    needed = 0.5 if is_labelled else 1  # the share of its numbers that must be sums; others may be averages
    if not names or _may_be_sums(own, names, read_near).mean() < needed:
        return False
    sums, rows, _ = _add_up(names, read_all)
    is_sum = np.isclose(sums - own, own, rtol=TOLERANCE, atol=0).any(0)
    is_sum &= rows > (MIN_ROWS_LABELLED if is_labelled else MIN_ROWS_UNLABELLED)
    if is_labelled:  # subtotals count the rows a second time
        is_sum |= np.isclose(sums - own, 2 * own, rtol=TOLERANCE, atol=0).any(0) & (
            rows > MIN_ROWS_UNLABELLED
        )
    return bool(is_sum.mean() >= needed)


def _may_be_sums(own: Doubles, names: list[str], read_near: Reader) -> Array:
    """Spares reading the whole file where the nearby rows already add up to far more."""
    sums, _, has_both_signs = _add_up(names, read_near)
    return ((np.abs(sums) <= 4 * np.abs(own)) & (own != 0)).any(0) | has_both_signs


def _add_up(names: list[str], read: Reader) -> tuple[Doubles, Array, Array]:
    """For each column: its sum under each decimal mark, the rows that add to it, and whether they have both signs."""
    sums = np.zeros((len(number_text.MARKS), len(names)))
    positive, negative = np.zeros((2, len(names)), int)
    for batch in read(names):
        for place, name in enumerate(names):
            values = _values(batch[name])
            sums[:, place] += values.sum(1)
            positive[place] += np.count_nonzero((values > 0).any(0))
            negative[place] += np.count_nonzero((values < 0).any(0))
    return sums, positive + negative, (positive > 0) & (negative > 0)


def _values(texts: pa.Array) -> Doubles:
    """A (decimal mark, row) array, with 0 for what is no number."""
    tidied = number_text.tidy(texts, None)
    return np.nan_to_num(
        [number_text.read_numbers(tidied, mark, number_text.CURRENCIES) for mark in number_text.MARKS]
    )
