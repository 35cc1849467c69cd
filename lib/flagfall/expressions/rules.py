"""Keep rules such as `0 <= fare_amount < 1000`. They are parsed, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from math import inf, nextafter
from typing import Any

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError
from flagfall.io import arrays
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT, Array
from flagfall.kernels.columns.values import keep_between

LONGEST_RULE = 20_000
LARGEST = nextafter(inf, 0)
QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`""")
EXAMPLES = """Write it like "0 <= fare < 1000", "kind in ['a', 'b']" or "`pickup time` >= '2024-01-01'"."""

Constant = float | Decimal | str  # a Decimal is a whole number that a float would round


def _is_in(values: Any, constants: Any) -> Array:
    return np.isin(values, constants)


def _is_not_in(values: Any, constants: Any) -> Array:
    return ~np.isin(values, constants)


OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: _is_in,
    ast.NotIn: _is_not_in,
}
MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Comparison:
    """A column against a constant, a list of them, or another column. A missing value fails."""

    column: str
    test: Callable[[Any, Any], Any]
    other: Column | Constant | list[Constant]

    def range(self, batch: Batch) -> tuple[float, float] | None:
        """The commonest comparisons, as a closed range that one fast loop can test."""
        type_ = batch.arrow(self.column).type
        if not (isinstance(self.other, float) and self.test is not operator.ne and arrays.is_number(type_)):
            return None
        limit = self._number_for(type_)
        below, above = nextafter(limit, -inf), nextafter(limit, inf)
        return {
            operator.lt: (-LARGEST, below),
            operator.le: (-LARGEST, float(limit)),
            operator.eq: (float(limit), float(limit)),
            operator.ge: (float(limit), LARGEST),
            operator.gt: (above, LARGEST),
        }[self.test]

    def _number_for(self, type_: pa.DataType) -> Any:
        # A float32 0.1 is not the double 0.1, though the user means it to be.
        return self._other_as(np.float32 if pa.types.is_float32(type_) else float)

    def passes(self, batch: Batch) -> Array:
        type_ = batch.arrow(self.column).type
        if isinstance(self.other, Column):
            return self._against_column(batch, type_, self.other.name)
        if pa.types.is_null(type_):
            return np.zeros(batch.size, bool)
        if arrays.is_time(type_):
            times = batch.times(self.column)
            return self.test(times, self._other_as(_date)) & ~np.isnat(times)
        if self._is_long and not pa.types.is_floating(type_):
            return self._passes_exactly(batch)
        if arrays.is_text(type_) and np.array(self.other).dtype.kind == "U":
            codes, levels = batch.levels(self.column)
            texts = np.array([(level or "").strip() for level in levels], object)
            return (self.test(texts, self._other_as(str)) & (texts != ""))[codes]
        return self.test(batch.numbers(self.column), self._number_for(type_)) & batch.finite(self.column)

    @property
    def _is_long(self) -> bool:
        return any(
            isinstance(each, Decimal)
            for each in (self.other if isinstance(self.other, list) else [self.other])
        )

    def _passes_exactly(self, batch: Batch) -> Array:
        places, levels = batch.levels(self.column)
        values = np.array([Decimal(level or 0) for level in levels], object)
        passes = self.test(values, self._other_as(Decimal)) & np.array(
            [level is not None for level in levels]
        )
        return passes[places]

    def _against_column(self, batch: Batch, type_: pa.DataType, other: str) -> Array:
        if arrays.is_time(type_):
            left, right = batch.times(self.column), batch.times(other)
            return self.test(left, right) & ~np.isnat(left) & ~np.isnat(right)
        passes = self.test(batch.numbers(self.column), batch.numbers(other))
        return passes & batch.finite(self.column) & batch.finite(other)

    def _other_as(self, convert: Callable[[Any], Any]) -> Any:
        return [convert(one) for one in self.other] if isinstance(self.other, list) else convert(self.other)


@dataclass(frozen=True)
class Rule:
    text: str
    comparisons: tuple[Comparison, ...]
    waiver: str | None = None  # a row with a value in this column passes, unless it lacks one that is tested

    @property
    def columns(self) -> list[str]:
        others = [each.other.name for each in self.comparisons if isinstance(each.other, Column)]
        return list(
            dict.fromkeys(
                [each.column for each in self.comparisons] + others + ([self.waiver] if self.waiver else [])
            )
        )

    def narrow(self, batch: Batch, kept: Array) -> None:
        """Clear the rows of `kept` that fail."""
        if self.waiver:
            waived = kept & batch.finite(self.waiver) & batch.finite(self.comparisons[0].column)
            replace(self, waiver=None).narrow(batch, kept)
            kept |= waived
            return
        ranges: dict[str, tuple[float, float]] = {}
        for comparison in self.comparisons:
            if ends := comparison.range(batch):
                low, high = ranges.get(comparison.column, ends)
                ranges[comparison.column] = max(low, ends[0]), min(high, ends[1])
                continue
            try:
                kept &= comparison.passes(batch)
            except UserError:
                raise
            except (ValueError, TypeError, ArithmeticError) as error:
                raise UserError(
                    f"The keep rule {self.text!r} does not suit column {comparison.column!r} of "
                    f"{batch.origin}, which holds {batch.arrow(comparison.column).type}. {EXAMPLES}"
                ) from error
        for column, ends in ranges.items():
            keep_between(batch.numbers(column), *ends, kept)


def parse_rule(text: str) -> Rule:
    if len(text) > LONGEST_RULE:
        raise UserError(
            f"The keep rule {text[:40]!r}... has {len(text):,} characters; the limit is {LONGEST_RULE:,}. "
            "Filter the input beforehand."
        )
    names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        names[alias := f"__column_{len(names)}"] = match[2]
        return alias

    try:
        tree = ast.parse(QUOTED.sub(stand_in, text).strip(), mode="eval").body
        parts = tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]
        return Rule(text, tuple(each for part in parts for each in _comparisons(part, names)))
    except (SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError):
        raise UserError(f"The keep rule {text[:200]!r} is not a comparison. {EXAMPLES}") from None


def _comparisons(node: ast.expr, names: dict[str, str]) -> list[Comparison]:
    if not isinstance(node, ast.Compare):
        raise ValueError(node)
    operands = [_operand(each, names) for each in (node.left, *node.comparators)]
    comparisons = []
    for left, sign, right in zip(operands, map(type, node.ops), operands[1:], strict=False):
        if isinstance(right, list) != (sign in (ast.In, ast.NotIn)) or isinstance(left, list):
            raise ValueError(node)
        if isinstance(left, Column):
            comparisons.append(Comparison(left.name, OPERATORS[sign], right))
        elif isinstance(right, Column):
            comparisons.append(Comparison(right.name, OPERATORS[MIRRORED.get(sign, sign)], left))
        else:
            raise ValueError(node)
    return comparisons


def _operand(node: ast.expr, names: dict[str, str]) -> Column | Constant | list[Constant]:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_constant(each) for each in node.elts]
    if isinstance(node, ast.Name) and node.id not in ("true", "false"):
        return Column(names.get(node.id, node.id))
    return _constant(node)


def _constant(node: ast.expr) -> Constant:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Constant(int(number) | float(number)):
            return _number(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return _number(-number)
        case ast.Name("true" | "false" as word):
            return float(word == "true")
    raise ValueError(node)


def _number(value: float) -> float | Decimal:
    is_long = isinstance(value, int) and abs(float(value)) >= EXACT_IN_A_FLOAT
    return Decimal(value) if is_long else float(value)


def _date(text: str) -> np.datetime64:
    return np.datetime64(datetime.fromisoformat(text).replace(tzinfo=None), "us")
