"""Formulas such as `medv ~ crim + rm:age + log(lstat)`. Nothing in one is run as Python.

A formula's right side is a sum of terms, and a term is a product of factors. Formulaic parses that structure,
and each factor is a column or an expression in the language of `flagfall.expressions`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, NamedTuple

from flagfall.dataset.encoding import Encoding
from flagfall.errors import UserError, first_line
from flagfall.expressions.expression import Expression
from flagfall.expressions.parser import MAX_CHARACTERS
from flagfall.expressions.tree import CallNode, ColumnNode, walk
from flagfall.models.linear.design import (
    ComputedFactor,
    Design,
    Factor,
    parse_factor,
    plain_factor,
    plain_index,
)

_MAX_STARS = 10
_HIGH_POWER = re.compile(r"(\*\*|\^)\s*(\d\d|[3-9])")
_TOKEN = re.compile(r"""`[^`]+`|"[^"]*"|'[^']*'|\w+\(?|.""", re.DOTALL)
_ALIAS = re.compile(r"__column_\d+__")
_WRAPPER = re.compile(r"(?P<function>[CI])\((?P<inside>.*)\)", re.DOTALL)
# A frame's columns are often numbered. As the only argument, in log(2020) or I(2020**2), a number names one.
_NUMBERED_COLUMN = re.compile(r"^(\w+\()(\d+)(\)| \*\* \d\))$")
_ALLOWED = "Terms take column names, +, -, :, *, C(x), and expressions like log(x), I(x**2) or I(a / b)."


class Use(NamedTuple):
    """One use of a column in a formula."""

    column: str
    function: str = ""  # "C" where the formula makes the column categorical


@dataclass(frozen=True)
class _ColumnFactor:
    """A column as it is: a number, or all the levels of a category, or all the parts of a date."""

    text: str
    use: Use

    @property
    def uses(self) -> list[Use]:
        return [self.use]

    def expand(self, encoding: Encoding) -> list[tuple[str, Factor]]:
        """Its factors in the design, each with its name."""
        indices = _encoded_columns(self.use.column, encoding)
        if _is_one_number(indices, encoding):
            return [(self.text, plain_factor(indices[0]))]
        return [(encoding.names[index], plain_factor(index)) for index in indices]


@dataclass(frozen=True)
class _ExpressionFactor:
    """A number that is computed from numeric columns."""

    text: str
    expression: Expression

    @property
    def uses(self) -> list[Use]:
        return [Use(column) for column in self.expression.columns]

    def expand(self, encoding: Encoding) -> list[tuple[str, Factor]]:
        """Its one factor in the design, with its name."""
        columns = {}
        for column in self.expression.columns:
            indices = _encoded_columns(column, encoding)
            if not _is_one_number(indices, encoding):
                raise UserError(
                    f"{column} is not a number, so the formula cannot have {self.text}. "
                    "Use it as it is, or compute the term in data.derive."
                )
            columns[column] = indices[0]
        return [(self.text, ComputedFactor(self.expression.text, columns))]


_Term = list[_ColumnFactor | _ExpressionFactor]


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes:
        target: The column on the left.
        terms: The terms on the right, without the intercept. Each is a list of factors.
        intercept: False if the formula has `- 1`.
    """

    target: str
    terms: list[_Term]
    intercept: bool

    @property
    def uses(self) -> list[Use]:
        """Every use of a column on the right, in order."""
        return [use for term in self.terms for factor in term for use in factor.uses]

    def interaction_width(self, encoding: Encoding) -> int:
        """How many columns its interactions have under `encoding`, without making them."""
        interactions = [term for term in self.terms if len(term) > 1]
        return sum(prod(len(factor.expand(encoding)) for factor in term) for term in interactions)

    def design(self, encoding: Encoding) -> Design:
        """Its design over the columns of `encoding`, followed by their indicators of missing values."""
        names = []
        terms = []
        for term in self.terms:
            for combination in product(*(factor.expand(encoding) for factor in term)):
                names.append(":".join(name for name, _ in combination))
                terms.append([factor for _, factor in combination])
        for index in _missing_indicators(encoding):
            names.append(encoding.names[index])
            terms.append([plain_factor(index)])
        centre, spread = self._scaling(terms, encoding)
        return Design(names, centre, spread, terms, self.intercept)

    def _scaling(self, terms: list[list[Factor]], encoding: Encoding) -> tuple[list[float], list[float]]:
        """Only a plain column has known statistics, and only an intercept can make up for centring it."""
        encoded = Design.of(encoding)
        centre = [0.0] * len(terms)
        spread = [1.0] * len(terms)
        for column, term in enumerate(terms):
            index = plain_index(term)
            if index is None:
                continue
            spread[column] = encoded.spread[index]
            if self.intercept:
                centre[column] = encoded.centre[index]
        return centre, spread


def parse_formula(text: str) -> Formula:
    """The formula `text`. Raises `UserError` if it is not one."""
    refusal = f"model.formula cannot be {text[:100]!r}"
    try:
        target, terms, intercept = _parse_structure(text)
    except Exception as error:  # Formulaic has errors of many kinds
        raise UserError(f"{refusal}: {first_line(error)}. {_ALLOWED}") from None
    try:
        return Formula(target, [[_factor(*factor) for factor in term] for term in terms], intercept)
    except UserError as error:
        raise UserError(f"{refusal}. {error}") from None


def _parse_structure(text: str) -> tuple[str, list[list[tuple[str, bool]]], bool]:
    """The target; each factor of each term, as its text and whether that is a column; and the intercept."""
    import formulaic

    if _is_too_large(text):
        raise ValueError("it is too large")
    aliased_text, backticked = _with_aliases(text)

    def unpack(factor: Any) -> tuple[str, bool]:
        factor_text = _ALIAS.sub(lambda alias: backticked.get(alias[0], alias[0]), factor.expr)
        return factor_text, factor.eval_method.value == "lookup"

    parsed = formulaic.Formula(aliased_text)
    targets = [unpack(factor) for term in parsed.lhs for factor in term.factors]
    terms = [list(map(unpack, term.factors)) for term in parsed.rhs if term.factors[0].expr != "1"]
    match targets:
        case [(target, True)] if terms:
            has_intercept = len(terms) < len(parsed.rhs)
            return target, terms, has_intercept
    raise ValueError("it needs one column on the left, and some on the right")


def _is_too_large(text: str) -> bool:
    """Each star or power between terms multiplies their number, and Formulaic lists them one by one."""
    if len(text) > MAX_CHARACTERS:
        return True
    structure = "".join(token for token, in_call in _tokens(text) if not in_call and token[0] != "`")
    return structure.count("*") > _MAX_STARS or bool(_HIGH_POWER.search(structure))


def _with_aliases(text: str) -> tuple[str, dict[str, str]]:
    """The text with an identifier for each backticked name inside a call, and the name behind each identifier.

    Formulaic garbles such names if one is part of another word in the same call.
    """
    aliases: dict[str, str] = {}
    tokens = []
    for token, in_call in _tokens(text):
        if in_call and token[0] == "`":
            token = aliases.setdefault(token, f"__column_{len(aliases)}__")
        tokens.append(token)
    return "".join(tokens), {alias: name for name, alias in aliases.items()}


def _tokens(text: str) -> Iterator[tuple[str, bool]]:
    """Each token, and whether it is inside a call like `log(...)` or inside braces."""
    depth = 0
    for token in _TOKEN.findall(text):
        groups_terms = token == "(" and not depth
        if token.endswith(("(", "{")) and not groups_terms:
            depth += 1
        elif token in (")", "}") and depth:
            depth -= 1
        yield token, depth > 0


def _factor(text: str, is_column: bool) -> _ColumnFactor | _ExpressionFactor:
    if is_column:
        return _ColumnFactor(text, Use(text))
    call = _NUMBERED_COLUMN.sub(r"\1`\2`\3", text)
    wrapper = _WRAPPER.fullmatch(call)
    expression = parse_factor(wrapper["inside"] if wrapper else call)
    is_categorical = wrapper is not None and wrapper["function"] == "C"
    if isinstance(expression.root, ColumnNode):
        return _ColumnFactor(text, Use(expression.root.name, "C" if is_categorical else ""))
    if is_categorical:
        raise UserError(f"C takes one column. Compute {expression.text[:100]} in data.derive.")
    if any(isinstance(node, CallNode) and node.function == "is_missing" for node in walk(expression.root)):
        raise UserError(
            "Its columns are imputed first, so nothing is missing. Use is_missing in data.derive."
        )
    return _ExpressionFactor(text, expression)


def _missing_indicators(encoding: Encoding) -> range:
    return range(len(encoding.sources), encoding.numbers)


def _encoded_columns(column: str, encoding: Encoding) -> list[int]:
    """The encoded columns of a feature, without its indicator of missing values."""
    indicators = _missing_indicators(encoding)
    return [
        index for index, owner in enumerate(encoding.owners) if owner == column and index not in indicators
    ]


def _is_one_number(indices: list[int], encoding: Encoding) -> bool:
    return len(indices) == 1 and indices[0] < len(encoding.sources)
