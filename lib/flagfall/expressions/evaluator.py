"""Walk a tree over a batch of rows, checking types on the way."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from flagfall.expressions import values
from flagfall.expressions.comparisons import compare
from flagfall.expressions.functions import FUNCTIONS, logical_and
from flagfall.expressions.tree import (
    CallNode,
    ColumnNode,
    ComparisonNode,
    ConstantNode,
    ExpressionError,
    ListNode,
    Node,
)
from flagfall.expressions.values import Operand, ValueType
from flagfall.io.batch import Batch


@dataclass(frozen=True)
class Evaluator:
    """Evaluates nodes for one batch."""

    batch: Batch
    column_types: Mapping[str, ValueType]  # a column that is not listed has the type of its Arrow array

    def evaluate(self, node: Node) -> Operand:
        """The type and the values of `node`. Raises `ExpressionError` if types do not fit."""
        match node:
            case ColumnNode(name):
                type_ = self.column_types.get(name) or values.type_of(self.batch.arrow(name).type)
                return Operand(node, type_, values.read_column(self.batch, name, type_))
            case ConstantNode(value):
                return Operand(node, *values.constant(value))
            case ListNode():
                return Operand(node, "other", None)  # a comparison reads the constants from the node
            case ComparisonNode():
                return self._comparison(node)
            case CallNode("and" | "or"):
                return self._fold(node)
            case CallNode():
                return _apply(node, [self.evaluate(argument) for argument in node.arguments])

    def _comparison(self, node: ComparisonNode) -> Operand:
        pairs = pairwise(map(self.evaluate, node.operands))
        links = (
            compare(operator, left, right, self.batch)
            for operator, (left, right) in zip(node.operators, pairs, strict=True)
        )
        return Operand(node, "booleans", reduce(logical_and, links))

    def _fold(self, node: CallNode) -> Operand:
        """`and` and `or` take any number of arguments, which are combined two at a time."""
        result = self.evaluate(node.arguments[0])
        for argument in node.arguments[1:]:
            result = _apply(node, [result, self.evaluate(argument)])
        return result


def _apply(call: CallNode, arguments: Sequence[Operand]) -> Operand:
    function = FUNCTIONS[call.function]
    for signature in function.signatures:
        if len(signature.parameters) != len(arguments):
            continue
        converted = list(map(_convert, arguments, signature.parameters))
        if any(data is None for data in converted):
            continue
        return Operand(call, signature.result, signature.compute(*converted))
    given = " and ".join(argument.describe() for argument in arguments)
    raise ExpressionError(f"{call.function!r} cannot take {given}. {function.usage}")


def _convert(argument: Operand, parameter: ValueType) -> Any:
    """The argument's data as the parameter's type, or None if it does not fit."""
    if argument.type == parameter or (argument.type, parameter) == ("booleans", "numbers"):
        return argument.data
    if argument.type == "nothing":
        return values.missing(parameter)
    if isinstance(argument.node, ConstantNode) and (argument.type, parameter) == ("text", "times"):
        with suppress(ValueError):
            return np.array([values.parse_time(argument.node.value)])
    return None
