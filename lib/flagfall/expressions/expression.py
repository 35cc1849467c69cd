"""An expression such as `minutes(end - start) / distance`: parsed once, and evaluated for each batch of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError
from flagfall.expressions.evaluator import Evaluator
from flagfall.expressions.parser import parse
from flagfall.expressions.tree import ColumnNode, ExpressionError, Node, walk
from flagfall.expressions.values import TYPE_NOUNS, Operand, ValueType, to_arrow
from flagfall.io.batch import Batch
from flagfall.kernels.arrays import Array, Doubles

_MAX_CHARACTERS_SHOWN = 100
_AS_STORED: Mapping[str, ValueType] = MappingProxyType({})


@dataclass(frozen=True)
class Expression:
    """A parsed expression. Each of its methods raises `UserError` for a fault in it.

    Attributes:
        text: What the user wrote.
        root: Its tree.
        subject: What a message calls it, in front of its text, like "The keep rule".
    """

    text: str
    root: Node
    subject: str

    @classmethod
    def parse(cls, text: str, subject: str = "The expression") -> Self:
        """The expression `text`, which messages call `subject`. It must use at least one column."""
        try:
            expression = cls(text, parse(text), subject)
        except ExpressionError as error:
            raise UserError(f"{_named(subject, text)} is not valid: {error}") from None
        if not expression.columns:
            raise UserError(
                f"{_named(subject, text)} is not valid: it uses no column. Name one without quotes, "
                "and put backticks round a name that is not a plain word."
            )
        return expression

    @property
    def columns(self) -> list[str]:
        """The columns that it uses, once each, from left to right."""
        return list(dict.fromkeys(node.name for node in walk(self.root) if isinstance(node, ColumnNode)))

    def result_type(self, column_types: Mapping[str, ValueType], origin: str) -> ValueType:
        """The type of its values, given the `column_types` of the input that `origin` names. No row is read."""
        no_rows = Batch(origin, 0, {})
        return self._compute(no_rows, column_types).type

    def evaluate(self, batch: Batch, column_types: Mapping[str, ValueType] = _AS_STORED) -> pa.Array:
        """Compute the expression for each row.

        Args:
            batch: The rows. A column that it lacks is all missing.
            column_types: What to read columns as. By default, each has the type of its Arrow array.

        Returns:
            Floats, booleans, timestamps or dictionary-encoded text. A missing value is null, or NaN in floats.
        """
        return to_arrow(self._compute(batch, column_types), batch.size)

    def numbers(self, batch: Batch) -> Doubles:
        """Its value for each row of `batch`, which must be a number, true (1) or false (0). Missing is NaN."""
        result = self._compute(batch, _AS_STORED)
        if result.type not in ("numbers", "booleans", "nothing"):
            raise self.error(batch.origin, f"it gives {TYPE_NOUNS[result.type]}. Make it give a number.")
        return np.broadcast_to(result.data, batch.size)

    def is_true(self, batch: Batch) -> Array:
        """For each row of `batch`, whether its value is true, and not false or missing."""
        result = self._compute(batch, _AS_STORED)
        if result.type not in ("booleans", "nothing"):
            raise self.error(
                batch.origin, f"{result.describe()} is not true or false. Make it a test, like x > 0."
            )
        return np.broadcast_to(result.data == 1, batch.size)

    def error(self, origin: str, cause_and_remedy: str) -> UserError:
        """The error for an expression that does not suit the input `origin`, ending in `cause_and_remedy`."""
        return UserError(f"{_named(self.subject, self.text)} does not suit {origin}: {cause_and_remedy}")

    def _compute(self, batch: Batch, column_types: Mapping[str, ValueType]) -> Operand:
        try:
            with np.errstate(all="ignore"):  # what NumPy would warn of becomes a missing value
                result = Evaluator(batch, column_types).evaluate(self.root)
        except ExpressionError as error:
            raise self.error(batch.origin, str(error)) from error
        if result.type == "other":
            raise self.error(batch.origin, f"{result.describe()} can only be tested, with is_missing(x).")
        return result


def _named(subject: str, text: str) -> str:
    ellipsis = "..." if len(text) > _MAX_CHARACTERS_SHOWN else ""
    return f"{subject} {text[:_MAX_CHARACTERS_SHOWN]!r}{ellipsis}"
