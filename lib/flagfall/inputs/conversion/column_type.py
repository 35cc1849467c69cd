"""What a job expects of a column, and what the column turns out to be."""

from typing import Final, Literal, NamedTuple

import pyarrow as pa
from msgspec import Struct

from flagfall.io import arrays

# "other" is images, nested values and whatever else has no conversion.
Holding = Literal["numbers", "booleans", "times", "text", "nothing", "other"]
# What a job requires a column to hold:
#   "infer": whatever its values show.
#   "codes": likewise, as long as no two codes become one, as 01 and 1 would.
#   "number codes": numbers, among which a word is not an error but a code that training never saw.
#   The others: just that.
Role = Literal["infer", "codes", "number codes", "numbers", "booleans", "times", "text"]
# A column is read for the model and the rules, for `prepare`, or to be copied beside predictions.
Purpose = Literal["model", "clean", "copy"]

INFERRED_ROLES: Final = ("infer", "codes")
MONTH_FIRST = "%m/%d/%Y"
DAY_FIRST = "%d/%m/%Y"
DIGITS_OF_DAY = "%Y%m%d"


class ColumnType(Struct, frozen=True, omit_defaults=True):
    """What a column holds, and how a file writes that. An empty field is one that nothing settles."""

    holds: Holding
    decimal: str = ""  # the decimal mark
    currency: str = ""  # the sign that its amounts may carry
    whole: bool = False  # only known for a column that is copied to the output
    date_order: str = ""  # MONTH_FIRST or DAY_FIRST
    first_year: int = 0  # of the hundred that two-digit years stand for
    zones: tuple[str, ...] = ()  # the time zone of its clock, or each offset from UTC that it has
    written_as: str = ""  # for numbers, "booleans"; for times, an epoch's unit or DIGITS_OF_DAY


class Expectation(NamedTuple):
    """What a job or a saved model expects of a column."""

    role: Role = "infer"
    saved: ColumnType | None = None  # what training found


class NeedsSurvey(Exception):
    """The first rows do not settle a column's type, or a later row contradicts them."""


def holding(type_: pa.DataType) -> Holding:
    """What a column of the Arrow type `type_` holds, before any text in it is parsed."""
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
