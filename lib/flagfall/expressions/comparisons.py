"""Comparisons. They are more lenient about types than functions are, and more exact about constants."""

import operator as operators
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.expressions.tree import ColumnNode, ConstantNode, ExpressionError, ListNode, Scalar
from flagfall.expressions.values import (
    Operand,
    Texts,
    ValueType,
    is_missing,
    missing,
    parse_time,
    read_column,
    truth,
)
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}  # with the sides swapped

_TESTS = {
    "<": operators.lt,
    "<=": operators.le,
    ">": operators.gt,
    ">=": operators.ge,
    "==": operators.eq,
    "!=": operators.ne,
}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_REMEDY = "Compare a number with a number, text with text in quotes, and a time with one like '2024-01-31'."


def compare(operator: str, left: Operand, right: Operand, batch: Batch) -> Doubles:
    """The booleans of `left` `operator` `right` for the rows of `batch`. They are missing where either side is.

    Raises:
        ExpressionError: If the two sides cannot be read as one type.
    """
    if "nothing" in (left.type, right.type):
        return missing("booleans")
    if isinstance(left.node, ConstantNode) and operator in MIRRORED:
        operator = MIRRORED[operator]
        left, right = right, left
    try:
        if isinstance(right.node, ListNode):
            return _against_constants(operator, left, right.node.values, batch)
        if isinstance(right.node, ConstantNode):
            return _against_constants(operator, left, [right.node.value], batch)
        return _against_operand(operator, left, right, batch)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ExpressionError(
            f"{left.describe()} cannot be compared with {right.describe()}. {_REMEDY}"
        ) from error


def as_stored(constant: Scalar, column_type: pa.DataType) -> float:
    """The number `constant`, rounded as a column of `column_type` would store it.

    A float32 0.1 is not the float64 0.1, though the user means it to be.
    """
    number = float(constant)
    return float(np.float32(number)) if pa.types.is_float32(column_type) else number


def _against_constants(operator: str, operand: Operand, constants: Sequence[Scalar], batch: Batch) -> Doubles:
    if operand.type == "times":
        times = [parse_time(constant) for constant in constants]
        return truth(_test(operator, operand.data, times), is_missing(operand.data))

    stored_type = pa.float64()
    if isinstance(operand.node, ColumnNode):
        stored_type = batch.arrow(operand.node.name).type
        has_long_number = any(isinstance(constant, Decimal) for constant in constants)
        if has_long_number and not pa.types.is_floating(stored_type):
            return _against_long_numbers(operator, batch.levels(operand.node.name), constants)

    if operand.type == "text" and any(isinstance(constant, str) for constant in constants):
        texts = [str(constant) for constant in constants]
        if isinstance(operand.node, ColumnNode) and arrays.is_number(stored_type):
            texts = [_as_number_level(text) for text in texts]
        codes, levels = operand.data
        return truth(_test(operator, levels, texts), levels == "")[codes]

    values = _read_as("numbers", operand, batch)
    numbers = [as_stored(constant, stored_type) for constant in constants]
    return truth(_test(operator, values, numbers), is_missing(values))


def _against_long_numbers(
    operator: str, column: tuple[Array, list[str | None]], constants: Sequence[Scalar]
) -> Doubles:
    """Digit for digit, since floats would take neighbouring identifiers for one."""
    codes, levels = column
    values = np.array([Decimal(level or 0) for level in levels], object)
    flags = _test(operator, values, [Decimal(constant) for constant in constants])
    return truth(flags, np.array([level is None for level in levels]))[codes]


def _as_number_level(text: str) -> str:
    """New data may store as the number 7 a code that training had as the text 007."""
    if _NUMBER.fullmatch(text):
        return arrays.number_level(float(text)) or text
    return text


def _test(operator: str, values: Array, constants: list[Any]) -> Array:
    if operator in _TESTS:
        return _TESTS[operator](values, constants[0])
    return np.isin(values, constants, invert=operator == "not in")


def _against_operand(operator: str, left: Operand, right: Operand, batch: Batch) -> Doubles:
    if left.type == right.type == "text":
        return _compare_texts(operator, left.data, right.data)
    common_type: ValueType = "times" if left.type == "times" else "numbers"
    left_values = _read_as(common_type, left, batch)
    right_values = _read_as(common_type, right, batch)
    flags = _TESTS[operator](left_values, right_values)
    return truth(flags, is_missing(left_values) | is_missing(right_values))


def _read_as(type_: ValueType, operand: Operand, batch: Batch) -> Array:
    """A column of another type is converted, so that codes like 007 can be compared with numbers."""
    if operand.type == type_ or (operand.type, type_) == ("booleans", "numbers"):
        return operand.data
    if isinstance(operand.node, ColumnNode):
        return read_column(batch, operand.node.name, type_)
    raise TypeError(operand.type)


def _compare_texts(operator: str, left: Texts, right: Texts) -> Doubles:
    """As numbers in the rows where both are numbers, and letter for letter in the others."""
    levels = np.concatenate([left.levels, right.levels])
    left_codes = left.codes
    right_codes = right.codes + len(left.levels)

    is_number = np.array([bool(_NUMBER.fullmatch(level)) for level in levels])
    numbers = np.array([Decimal(level) for level in np.where(is_number, levels, "0")], object)
    _, text_ranks = np.unique(levels, return_inverse=True)
    _, number_ranks = np.unique(numbers, return_inverse=True)

    test = _TESTS[operator]
    flags = np.where(
        is_number[left_codes] & is_number[right_codes],
        test(number_ranks[left_codes], number_ranks[right_codes]),
        test(text_ranks[left_codes], text_ranks[right_codes]),
    )
    return truth(flags, is_missing(left) | is_missing(right))
