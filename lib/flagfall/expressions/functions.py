"""The table of the language's functions and operators. A new function needs only an entry in `FUNCTIONS`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flagfall.expressions import haversine
from flagfall.expressions.dates import date_parts
from flagfall.expressions.tree import CallNode, ColumnNode, ExpressionError, walk
from flagfall.expressions.values import TYPE_NOUNS, Texts, ValueType, is_missing, missing, without_infinity
from flagfall.kernels.arrays import Array, Doubles

_MICROSECONDS_PER_SECOND = 1e6


class Signature(NamedTuple):
    """One way to call a function."""

    parameters: tuple[ValueType, ...]
    result: ValueType
    compute: Callable[..., Any]  # takes and gives data as `values` describes it


class Function(NamedTuple):
    """A function or an operator."""

    signatures: list[Signature]  # the first that the arguments fit is used
    usage: str  # the remedy for a wrong call
    check: Callable[[CallNode], None] | None = None  # refuses, on parsing, a call that is surely a mistake


def logical_and(left: Doubles, right: Doubles) -> Doubles:
    """`left` and `right`, as in SQL: false if either is false, even where the other is missing."""
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def _logical_or(left: Doubles, right: Doubles) -> Doubles:
    return np.where((left == 1) | (right == 1), 1.0, left + right)


def _logical_not(operand: Doubles) -> Doubles:
    return 1 - operand


def _power(base: Doubles, exponent: Doubles) -> Doubles:
    powers = base**exponent
    # NumPy has NaN ** 0 and 1 ** NaN as 1.
    np.copyto(powers, np.nan, where=np.isnan(base) | np.isnan(exponent))
    return powers


def _seconds_between(later: Array, earlier: Array) -> Doubles:
    # NumPy subtracts and divides integers several times faster than times.
    seconds = (later.view(np.int64) - earlier.view(np.int64)) / _MICROSECONDS_PER_SECOND
    np.copyto(seconds, np.nan, where=np.isnat(later) | np.isnat(earlier))
    return seconds


def _where(type_: ValueType, condition: Doubles, if_true: Any, if_false: Any = None) -> Any:
    if type_ == "text":
        return _where_text(condition, if_true, if_false or missing("text"))
    otherwise = missing(type_)
    if if_false is not None:
        otherwise = np.where(condition == 0, if_false, otherwise)
    return np.where(condition == 1, if_true, otherwise)


def _where_text(condition: Doubles, if_true: Texts, if_false: Texts) -> Texts:
    levels = np.concatenate([if_true.levels, if_false.levels, missing("text").levels])
    otherwise = np.where(condition == 0, len(if_true.levels) + if_false.codes, len(levels) - 1)
    return Texts(np.where(condition == 1, if_true.codes, otherwise), levels)


def _where_function() -> Function:
    signatures = []
    for type_ in ("nothing", "booleans", "numbers", "text", "times"):
        signatures.append(Signature(("booleans", type_), type_, partial(_where, type_)))
        signatures.append(Signature(("booleans", type_, type_), type_, partial(_where, type_)))
    return Function(signatures, "Write it like where(x > 0, a, b), with a and b of one type.")


def _is_missing_function() -> Function:
    def compute(data: Any) -> Doubles:
        return is_missing(data).astype(np.float64)

    return Function(
        [Signature((type_,), "booleans", compute) for type_ in TYPE_NOUNS], "Write is_missing(x)."
    )


def _finite(compute: Callable[..., Doubles]) -> Callable[..., Doubles]:
    """The function, with NaN for an infinite result. Otherwise 1 / (1 / 0) would be 0 and not missing."""
    return lambda *arguments: without_infinity(compute(*arguments))


def _arithmetic(compute: Callable[..., Any]) -> Function:
    return Function([Signature(("numbers", "numbers"), "numbers", _finite(compute))], _NEEDS_NUMBERS)


def _mathematical(compute: Callable[..., Any]) -> Function:
    return Function([Signature(("numbers",), "numbers", _finite(compute))], "Give it one number.")


def _logical(compute: Callable[..., Any], *parameters: ValueType) -> Function:
    return Function([Signature(parameters, "booleans", compute)], "Give it tests, like x > 0.")


def _date_part(part: str) -> Function:
    def compute(times: Array) -> Doubles:
        return date_parts(times, [part])[0]

    usage = (
        'Give it one time, and hint that a column is a "date" if it is not read as one. '
        "For a length of time, write hours(end - start) or days(end - start)."
    )
    return Function([Signature(("times",), "numbers", compute)], usage)


def _time_unit(unit: str, seconds_in_unit: int) -> Function:
    usage = f"Give it a difference of times, like {unit}(end - start). For a part of a date, use hour or day."

    def compute(seconds: Doubles) -> Doubles:
        return seconds / seconds_in_unit

    def check(call: CallNode) -> None:
        # `end - start > days(3)` reads as if it meant three days.
        if not any(isinstance(node, ColumnNode) for node in walk(call)):
            raise ExpressionError(f"{unit} does not take a constant. Write it like {unit}(end - start) > 3.")

    return Function([Signature(("numbers",), "numbers", compute)], usage, check)


_NEEDS_NUMBERS = 'Give it numbers, and hint that a column is "continuous" if its text is meant as numbers.'
_MINUS = Function(
    [
        Signature(("numbers",), "numbers", np.negative),
        Signature(("numbers", "numbers"), "numbers", _finite(np.subtract)),
        Signature(("times", "times"), "numbers", _seconds_between),
    ],
    'Give it two numbers or two times, and hint that a column is "continuous" or a "date" if it is meant as one.',
)
_OPERATORS = {
    "+": _arithmetic(np.add),
    "-": _MINUS,
    "*": _arithmetic(np.multiply),
    "/": _arithmetic(np.divide),
    "//": _arithmetic(np.floor_divide),
    "%": _arithmetic(np.mod),
    "**": _arithmetic(_power),
    "and": _logical(logical_and, "booleans", "booleans"),
    "or": _logical(_logical_or, "booleans", "booleans"),
    "not": _logical(_logical_not, "booleans"),
}
FUNCTIONS = {
    **_OPERATORS,
    "where": _where_function(),
    "is_missing": _is_missing_function(),
    "abs": _mathematical(np.abs),
    "sqrt": _mathematical(np.sqrt),
    "exp": _mathematical(np.exp),
    "log": _mathematical(np.log),
    "log1p": _mathematical(np.log1p),
    "year": _date_part("year"),
    "month": _date_part("month"),
    "day": _date_part("day"),
    "weekday": _date_part("weekday"),
    "hour": _date_part("hour"),
    "minute": _date_part("minute"),
    "seconds": _time_unit("seconds", 1),
    "minutes": _time_unit("minutes", 60),
    "hours": _time_unit("hours", 3600),
    "days": _time_unit("days", 86_400),
    "haversine": Function(
        [Signature(("numbers", "numbers", "numbers", "numbers"), "numbers", haversine.haversine)],
        haversine.USAGE,
        haversine.check_order,
    ),
}
NAMED_FUNCTIONS = [name for name in FUNCTIONS if name not in _OPERATORS]
