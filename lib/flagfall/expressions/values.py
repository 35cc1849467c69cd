"""The types of the language, and how a column of each is held while an expression is evaluated.

| Type | Held as | Missing is |
|---|---|---|
| numbers | float64 | NaN. Infinity is turned into NaN wherever it appears. |
| booleans | float64, 1 for true and 0 for false | NaN |
| times | datetime64 in microseconds | NaT |
| text | `Texts` | the level "" |
| nothing, for a column that a file lacks | float64 | every value |
| other, such as lists | float64, of which only the gaps mean anything | NaN |

A constant is an array of one element, which NumPy broadcasts.
"""

from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from flagfall.expressions.tree import ColumnNode, ConstantNode, ListNode, Node, Scalar
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles

ValueType = Literal["numbers", "booleans", "times", "text", "nothing", "other"]

TYPE_NOUNS: dict[ValueType, str] = {
    "numbers": "a number",
    "booleans": "true or false",
    "times": "a time",
    "text": "text",
    "nothing": "empty",
    "other": "a nested value",
}


class Texts(NamedTuple):
    """Dictionary-encoded text, so that each distinct value is compared only once."""

    codes: Array  # for each row, an index into `levels`
    levels: Array  # of Python strings


class Operand(NamedTuple):
    """The values of one node for a batch of rows."""

    node: Node
    type: ValueType
    data: Any  # as the module's table says

    def describe(self) -> str:
        """The operand as a message names it, like "kind (text)"."""
        noun = TYPE_NOUNS[self.type]
        match self.node:
            case ColumnNode(name):
                return f"{name} ({noun})"
            case ConstantNode(str(text)):
                return f"{text[:40]!r} ({noun})"
            case ListNode():
                return "the values in the list"
        return noun


def type_of(arrow_type: pa.DataType) -> ValueType:
    """The type that a column of `arrow_type` has in an expression."""
    if pa.types.is_boolean(arrays.value_type(arrow_type)):
        return "booleans"
    if arrays.is_number(arrow_type):
        return "numbers"
    if arrays.is_time(arrow_type):
        return "times"
    if arrays.is_text(arrow_type):
        return "text"
    return "nothing" if pa.types.is_null(arrow_type) else "other"


def read_column(batch: Batch, name: str, type_: ValueType) -> Any:
    """The column `name` of `batch`, as data of `type_`. Text loses the spaces round it."""
    column = batch.arrow(name)
    if type_ == "nothing" or pa.types.is_null(column.type):
        return missing(type_)
    if type_ == "times":
        return batch.times(name)
    if type_ == "text":
        codes, levels = batch.levels(name)
        return Texts(codes, np.array([(level or "").strip() for level in levels], object))
    if type_ == "other":
        return np.where(arrays.valid(column), 0.0, np.nan)
    return without_infinity(batch.numbers(name))


def constant(value: Scalar) -> tuple[ValueType, Any]:
    """The type and the data of the constant `value`."""
    if isinstance(value, str):
        return "text", Texts(np.zeros(1, np.intp), np.array([value], object))
    data = without_infinity(np.array([float(value)]))
    return "booleans" if isinstance(value, bool) else "numbers", data


def missing(type_: ValueType) -> Any:
    """Data of `type_` that is missing in every row."""
    if type_ == "text":
        return Texts(np.zeros(1, np.intp), np.array([""], object))
    return np.array([arrays.NAT if type_ == "times" else np.nan])


def is_missing(data: Any) -> Array:
    """Which rows of `data`, of any type, have no value."""
    if isinstance(data, Texts):
        return (data.levels == "")[data.codes]
    return np.isnat(data) if data.dtype.kind == "M" else np.isnan(data)


def truth(flags: Array, unknown: Array) -> Doubles:
    """NumPy's `flags` as the language's booleans, which are missing in the rows that `unknown` marks."""
    return np.where(unknown, np.nan, flags) if unknown.any() else flags.astype(np.float64)


def without_infinity(numbers: Doubles) -> Doubles:
    """`numbers`, with NaN in place of infinity. The array is not changed."""
    infinite = np.isinf(numbers)
    return np.where(infinite, np.nan, numbers) if infinite.any() else numbers


def parse_time(text: Any) -> np.datetime64:
    """The clock time in the ISO date `text`. Raises ValueError or TypeError if it is not one."""
    return np.datetime64(datetime.fromisoformat(text).replace(tzinfo=None), "us")


def to_arrow(operand: Operand, size: int) -> pa.Array:
    """The values of `operand` as an Arrow array of `size` rows. A missing number stays NaN."""
    if operand.type == "nothing":
        return pa.nulls(size)
    if operand.type == "text":
        levels, level_codes = np.unique(operand.data.levels, return_inverse=True)
        codes = np.broadcast_to(level_codes[operand.data.codes], size)
        return arrays.from_levels(codes, levels.tolist(), (levels != "")[codes])
    data = np.broadcast_to(operand.data, size)
    if operand.type == "times":
        return arrays.from_times(data)
    if operand.type == "booleans":
        return arrays.from_flags(data == 1, ~np.isnan(data))
    return arrays.from_numpy(data)
