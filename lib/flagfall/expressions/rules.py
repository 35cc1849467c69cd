"""Keep rules: expressions such as `0 <= price < 1000`, which keep the rows where they are true."""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf, nextafter
from typing import NamedTuple

from flagfall.expressions.comparisons import MIRRORED, as_stored
from flagfall.expressions.expression import Expression
from flagfall.expressions.tree import CallNode, ColumnNode, ComparisonNode, ConstantNode, Node
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array
from flagfall.kernels.columns.filtering import keep_between

LARGEST = nextafter(inf, 0)  # of finite floats


@dataclass(frozen=True)
class Rule:
    """A keep rule.

    Attributes:
        expression: The whole rule.
        conditions: Its parts, which must all be true. `0 <= x < 9 and y > 0` has three.
        waiver: A column. A row with a value there passes, unless the column that the rule tests is missing.
    """

    expression: Expression
    conditions: tuple[Expression, ...]
    waiver: str | None = None

    @property
    def text(self) -> str:
        """The rule as it was written, which is also the reason given for a row that fails it."""
        return self.expression.text

    @property
    def columns(self) -> list[str]:
        """The columns that it reads, with the waiver last."""
        columns = self.expression.columns
        return [*columns, self.waiver] if self.waiver else columns

    def narrow(self, batch: Batch, kept: Array) -> None:
        """Clear, in place, the flags in `kept` of the rows of `batch` for which the rule is false or missing."""
        if not self.waiver:
            self._narrow(batch, kept)
            return
        waived = kept & batch.finite(self.waiver) & batch.finite(self.columns[0])
        self._narrow(batch, kept)
        kept |= waived

    def _narrow(self, batch: Batch, kept: Array) -> None:
        """The bounds on each numeric column are joined into one range, which a compiled loop tests."""
        ranges: dict[str, tuple[float, float]] = {}
        for condition in self.conditions:
            bound = _as_range(condition.root, batch)
            if bound is None:
                kept &= condition.is_true(batch)
                continue
            low, high = ranges.get(bound.column, (-inf, inf))
            ranges[bound.column] = (max(low, bound.low), min(high, bound.high))
        for column, (low, high) in ranges.items():
            keep_between(batch.numbers(column), low, high, kept)


def parse_rule(text: str) -> Rule:
    """The keep rule `text`. Raises `UserError` if it is not an expression."""
    expression = Expression.parse(text, "The keep rule")
    conditions = tuple(replace(expression, root=node) for node in _conditions(expression.root))
    return Rule(expression, conditions)


def _conditions(node: Node) -> list[Node]:
    match node:
        case CallNode("and", arguments):
            return [condition for argument in arguments for condition in _conditions(argument)]
        case ComparisonNode(operators, operands):
            links = zip(operators, pairwise(operands), strict=True)
            return [ComparisonNode((operator,), pair) for operator, pair in links]
    return [node]


class _ClosedRange(NamedTuple):
    column: str
    low: float
    high: float


def _as_range(condition: Node, batch: Batch) -> _ClosedRange | None:
    """The values that pass, if the condition only bounds a numeric column by a constant."""
    match condition:
        case ComparisonNode([operator], [ColumnNode(column), ConstantNode(float(constant) | bool(constant))]):
            pass
        case ComparisonNode([operator], [ConstantNode(float(constant) | bool(constant)), ColumnNode(column)]):
            operator = MIRRORED[operator]
        case _:
            return None
    column_type = batch.arrow(column).type
    if operator == "!=" or not arrays.is_number(column_type):
        return None
    limit = as_stored(constant, column_type)
    low, high = {
        "<": (-LARGEST, nextafter(limit, -inf)),
        "<=": (-LARGEST, limit),
        "==": (limit, limit),
        ">=": (limit, LARGEST),
        ">": (nextafter(limit, inf), LARGEST),
    }[operator]
    return _ClosedRange(column, low, high)
