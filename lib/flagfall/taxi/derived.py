"""The columns that every job on trips can name without defining them."""

from collections.abc import Collection
from functools import partial

import pyarrow as pa

from flagfall.expressions.expression import Expression
from flagfall.inputs.layout import ColumnDefinition
from flagfall.inputs.named_table import Columns
from flagfall.io.batch import Batch
from flagfall.taxi.columns import DROPOFF_TIME, PICKUP_TIME, ROLES

_EXPRESSIONS = {
    "duration": Expression.parse(f"minutes({DROPOFF_TIME} - {PICKUP_TIME})"),
    "hour": Expression.parse(f"hour({PICKUP_TIME})"),
    "weekday": Expression.parse(f"weekday({PICKUP_TIME})"),
    "tip_rate": Expression.parse("where(fare_amount > 0, tip_amount / fare_amount)"),
}


def derived_definitions(stored: Collection[str]) -> dict[str, ColumnDefinition]:
    """The definitions of the derived columns that a file's `stored` columns allow, and do not include."""
    definitions = {}
    for name, expression in _EXPRESSIONS.items():
        needs = tuple(expression.columns)
        if name not in stored and all(need in stored for need in needs):
            compute = partial(_evaluate, name)
            definitions[name] = ColumnDefinition(needs, compute, pa.float64(), on_request=True)
    return definitions


def _evaluate(name: str, columns: Columns) -> pa.Array:
    size = len(next(iter(columns.values())))
    return _EXPRESSIONS[name].evaluate(Batch("the trips", size, dict(columns)), ROLES)
