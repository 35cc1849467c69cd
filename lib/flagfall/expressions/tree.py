"""The nodes of a parsed expression."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

Scalar = bool | float | Decimal | str  # a Decimal is a whole number that a float would round


class ExpressionError(Exception):
    """The cause of a fault in an expression, and its remedy. `Expression` adds which expression it is."""


@dataclass(frozen=True)
class ColumnNode:
    """A column, under the name that the expression gives it."""

    name: str


@dataclass(frozen=True)
class ConstantNode:
    """A number, a text, true or false."""

    value: Scalar


@dataclass(frozen=True)
class ListNode:
    """The constants that follow `in` or `not in`."""

    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class CallNode:
    """A function or an operator, applied to its arguments."""

    function: str  # a key of `functions.FUNCTIONS`, like "log", "+" or "and"
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class ComparisonNode:
    """A chain like `0 <= x < 10`, in which operator `i` stands between operands `i` and `i + 1`."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


Node = ColumnNode | ConstantNode | ListNode | CallNode | ComparisonNode


def walk(node: Node) -> Iterator[Node]:
    """Yield `node` and every node under it, from left to right."""
    yield node
    if isinstance(node, CallNode):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, ComparisonNode):
        for operand in node.operands:
            yield from walk(operand)
