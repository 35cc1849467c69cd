"""A pandas frame in the types that Arrow stores faithfully."""

from collections import Counter

import pandas as pd

from flagfall.api.column_names import column_name
from flagfall.errors import UserError, some_of

# What pandas calls the columns of objects that no one Arrow type holds.
MIXED_KINDS = ("mixed", "mixed-integer", "interval", "period")


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with text for its columns' names, plain types, and each named level of its index as a column."""
    names = [column_name(label) for label in frame.columns]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise UserError(
            f"The frame has duplicate column names: {some_of(repeated)}. Give each column its own name."
        )
    columns = {}
    for level, label in enumerate(frame.index.names):
        if label is not None and column_name(label) not in names:
            columns[column_name(label)] = pd.Series(frame.index.get_level_values(level))
    for name, (_, column) in zip(names, frame.items(), strict=True):
        columns[name] = column.reset_index(drop=True)
    return pd.DataFrame({name: _plain(column) for name, column in columns.items()}, copy=False)


def _plain(column: pd.Series) -> pd.Series:
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _plain(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(dtype, pd.CategoricalDtype):
        return _plain_categorical(column)
    if isinstance(dtype, pd.IntervalDtype):
        return _as_text(column.map(_interval_text, na_action="ignore"))
    if pd.api.types.is_object_dtype(dtype):
        return _plain_objects(column)
    return column


def _plain_categorical(column: pd.Series) -> pd.Series:
    """It stays categorical only if its categories already have a plain type."""
    given = column.cat.categories
    categories = _plain(pd.Series(given))
    if categories.dtype == given.dtype and not pd.api.types.is_object_dtype(given.dtype):
        return column
    return pd.Series(categories.array.take(column.cat.codes.to_numpy(), allow_fill=True))


def _plain_objects(column: pd.Series) -> pd.Series:
    """As text, if no one Arrow type holds them all."""
    kind = pd.api.types.infer_dtype(column)
    values = column.dropna()
    if kind == "integer" and values.abs().max() >= 2**63:
        return _as_text(column)
    if kind in MIXED_KINDS and not values.map(pd.api.types.is_list_like).any():
        return _as_text(column)
    return column


def _as_text(column: pd.Series) -> pd.Series:
    return column.astype(object).map(str, na_action="ignore").astype("string")


def _interval_text(interval: pd.Interval) -> str:
    """The same whether pandas holds its ends as integers or, beside a missing value, as floats."""
    left, right = (str(end).removesuffix(".0") for end in (interval.left, interval.right))
    opening = "[" if interval.closed_left else "("
    closing = "]" if interval.closed_right else ")"
    return f"{opening}{left}, {right}{closing}"
