"""Recognise the row of sums that a spreadsheet puts above or under a table.

The file's decimal mark is not yet known, so every number is read under both, and either may prove a sum.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flagfall.io import arrays, number_text
from flagfall.kernels.arrays import Array, Doubles

LABEL = re.compile(
    r"(?i)\W*((grand|overall) )?(totals?|sum|all|summe|gesamt|totaal|totale|totalt|somme)\b.{0,20}"
)
# The other rows that must add to a sum before it is taken for more than chance.
MIN_ROWS_LABELLED = 2
MIN_ROWS_UNLABELLED = 5
# The share of a row's numbers that must be sums. Beside a label, the others may be averages.
MIN_SHARE_LABELLED = 0.5
MIN_SHARE_UNLABELLED = 1.0
# A column adds up to twice its total, or to three times with subtotals.
MAX_SUM_OVER_TOTAL = 4
TOLERANCE = 1e-3  # the rows may be rounded and their sum not

ColumnReader = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]


class _ColumnSums(NamedTuple):
    sums: Doubles  # (decimal mark, column)
    rows: Array  # for each column, those that add something
    has_both_signs: Array  # for each column


def is_row_of_totals(row: dict[str, str], read_nearby: ColumnReader, read_all: ColumnReader) -> bool:
    """Whether a row holds the sums of the table's other rows.

    Only a row with a label like "Total", or with an empty first cell, is suspected. A label alone proves
    nothing: Total is also a company.

    Args:
        row: The row's cells, by column name.
        read_nearby: Gives the named columns of the rows round `row`, itself included.
        read_all: Gives the named columns of the whole table, `row` included. It is seldom called.
    """
    cells = list(row.values())
    if not cells:
        return False
    is_labelled = any(LABEL.fullmatch(cell) for cell in cells)
    if not is_labelled and cells[0].strip():
        return False

    values = _numbers(arrays.from_texts(cells))
    is_numeric = (values != 0).any(axis=0)
    if not is_numeric.any():
        return False
    names = [name for name, numeric in zip(row, is_numeric.tolist(), strict=True) if numeric]
    totals = values[:, is_numeric]

    min_share = MIN_SHARE_LABELLED if is_labelled else MIN_SHARE_UNLABELLED
    if _may_be_sums(totals, _add_up(names, read_nearby)).mean() < min_share:
        return False
    return bool(_are_sums(totals, _add_up(names, read_all), is_labelled).mean() >= min_share)


def _may_be_sums(totals: Doubles, nearby: _ColumnSums) -> Array:
    """False for a column whose nearby rows already add up to far more, which spares reading the whole file."""
    is_large_enough = (np.abs(nearby.sums) <= MAX_SUM_OVER_TOTAL * np.abs(totals)) & (totals != 0)
    return is_large_enough.any(axis=0) | nearby.has_both_signs


def _are_sums(totals: Doubles, table: _ColumnSums, is_labelled: bool) -> Array:
    """For each column, whether its would-be total is the sum of its other rows."""
    other_sums = table.sums - totals
    other_rows = table.rows - 1
    is_sum = _agree(other_sums, totals)
    has_many_rows = other_rows >= MIN_ROWS_UNLABELLED
    if not is_labelled:
        return is_sum & has_many_rows
    is_sum_with_subtotals = _agree(other_sums, 2 * totals)  # they count each row a second time
    return (is_sum & (other_rows >= MIN_ROWS_LABELLED)) | (is_sum_with_subtotals & has_many_rows)


def _agree(sums: Doubles, totals: Doubles) -> Array:
    """For each column, whether they are nearly equal under either decimal mark."""
    is_close = np.isclose(sums, totals, rtol=TOLERANCE, atol=0)
    return np.asarray(is_close.any(axis=0))


def _add_up(names: list[str], read: ColumnReader) -> _ColumnSums:
    sums = np.zeros((len(number_text.MARKS), len(names)))
    positive = np.zeros(len(names), int)
    negative = np.zeros(len(names), int)
    for batch in read(names):
        for index, name in enumerate(names):
            values = _numbers(batch[name])
            sums[:, index] += values.sum(axis=1)
            positive[index] += np.count_nonzero((values > 0).any(axis=0))
            negative[index] += np.count_nonzero((values < 0).any(axis=0))
    return _ColumnSums(sums, rows=positive + negative, has_both_signs=(positive > 0) & (negative > 0))


def _numbers(texts: pa.Array) -> Doubles:
    """A (decimal mark, text) array, with 0 for what is no number."""
    tidied = number_text.tidy(texts, None)
    by_mark = [number_text.read_numbers(tidied, mark, number_text.CURRENCIES) for mark in number_text.MARKS]
    return np.nan_to_num(by_mark)
