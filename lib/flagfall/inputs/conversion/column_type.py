"""What a job expects of a column, and what the column turns out to be."""

from typing import Literal, NamedTuple

import pyarrow as pa
from msgspec import Struct

from flagfall.io import arrays

# "other" is images, nested values and whatever else has no conversion.
Holding = Literal["numbers", "booleans", "times", "text", "nothing", "other"]
# Left to the values ("infer"), left to them as long as no two codes become one ("codes"), or fixed.
# Among "number codes", a word is no error: it is a code that training never saw.
Role = Literal["infer", "codes", "number codes", "numbers", "booleans", "times", "text"]
# A column is read for the model and the rules, for `prepare`, or to be copied beside predictions.
Purpose = Literal["model", "clean", "copy"]

MONTH_FIRST, DAY_FIRST = "%m/%d/%Y", "%d/%m/%Y"
DIGITS_OF_DAY = "%Y%m%d"


class ColumnType(Struct, frozen=True, omit_defaults=True):
    """What a column holds, and how a file writes that. An empty field is one that nothing settles."""

    holds: Holding
    decimal: str = ""
    currency: str = ""
    whole: bool = False  # only known for a column that is copied to the output
    date_order: str = ""  # MONTH_FIRST or DAY_FIRST
    first_year: int = 0  # of the hundred that two-digit years stand for
    zones: tuple[str, ...] = ()  # the time zone of its clock, or each offset from UTC that it has
    written_as: str = ""  # for numbers, "booleans"; for times, an epoch's unit or DIGITS_OF_DAY


class Expectation(NamedTuple):
    role: Role = "infer"
    saved: ColumnType | None = None  # what training found


class NeedsSurvey(Exception):
    """The first rows do not settle a column's type, or a later row contradicts them."""


def holding(type_: pa.DataType) -> Holding:
    """What a column of this Arrow type holds, before any text in it is read."""
    type_ = arrays.value_type(type_)
    if pa.types.is_boolean(type_):
        return "booleans"
    if arrays.is_number(type_):
        return "numbers"
    if arrays.is_time(type_):
        return "times"
    if arrays.is_text(type_) or pa.types.is_time(type_):
        return "text"
    return "nothing" if pa.types.is_null(type_) else "other"
