"""Formulas such as `medv ~ crim + rm:age + log(lstat)`. Formulaic parses them, and nothing is evaluated."""

import re
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

from flagfall.dataset.encoding import Encoding
from flagfall.errors import UserError, first_line
from flagfall.models.linear.design import FUNCTIONS, Design, Factor

LONGEST_FORMULA, MAX_OPERATORS = 20_000, 10
CALL = re.compile(
    rf"(?P<function>{'|'.join([*filter(None, FUNCTIONS), 'C'])})\((?P<a>\w+|`[^`]+`)\)|I\((?P<b>\w+|`[^`]+`) "
    r"?\*\* ?(?P<power>\d)\)"
)
ALLOWED = "Terms take column names, +, -, :, *, C(x), I(x**2), log(x), log1p(x), sqrt(x) and exp(x)."


class Use(NamedTuple):
    column: str
    function: str = ""
    power: int = 1
    text: str = ""


@dataclass(frozen=True)
class Formula:
    target: str
    terms: list[list[Use]]
    intercept: bool

    @property
    def uses(self) -> list[Use]:
        return [use for term in self.terms for use in term]

    def interaction_width(self, encoding: Encoding) -> int:
        """How many columns its interactions have, without making them."""
        interactions = [term for term in self.terms if len(term) > 1]
        return sum(prod(len(_factors(use, encoding)) for use in term) for term in interactions)

    def design(self, encoding: Encoding) -> Design:
        names, terms = [], []
        for term in self.terms:
            for parts in product(*(_factors(use, encoding) for use in term)):
                names.append(":".join(name for name, _ in parts))
                terms.append([factor for _, factor in parts])
        for place, name in enumerate(encoding.names):
            if len(encoding.sources) <= place < len(encoding.sources) + len(encoding.flagged):
                names.append(name)
                terms.append([(place, "", 1)])
        plain = [term[0][0] if len(term) == 1 and term[0][1:] == ("", 1) else None for term in terms]
        usual = Design.of(encoding)
        centre = [0.0 if place is None or not self.intercept else usual.centre[place] for place in plain]
        return Design(
            names,
            centre,
            [1.0 if place is None else usual.spread[place] for place in plain],
            terms,
            self.intercept,
        )


def parse_formula(text: str) -> Formula:
    import formulaic

    try:
        outside_calls = CALL.sub("", text)
        # Each of these can multiply the number of terms, which the parser lists one by one.
        if (
            len(text) > LONGEST_FORMULA
            or outside_calls.count("*") > MAX_OPERATORS
            or re.search(r"(\*\*|\^)\s*(\d\d|[3-9])", outside_calls)
        ):
            raise ValueError("it is too large")
        parsed = formulaic.Formula(text)
        [[target]], right = (term.factors for term in parsed.lhs), [term.factors for term in parsed.rhs]
        terms = [
            [_use(factor.expr, factor.eval_method.value) for factor in term]
            for term in right
            if term[0].expr != "1"
        ]
        if target.eval_method.value != "lookup" or not terms:
            raise ValueError("it needs one column on the left, and some on the right")
    except Exception as error:  # the parser has errors of many kinds
        raise UserError(f"model.formula cannot be {text[:100]!r}: {first_line(error)}. {ALLOWED}") from None
    return Formula(target.expr, terms, len(terms) < len(right))


def _use(text: str, method: str) -> Use:
    if method == "lookup":
        return Use(text, text=text)
    if not (call := CALL.fullmatch(text)):
        raise ValueError(f"{text} is not allowed")
    return Use((call["a"] or call["b"]).strip("`"), call["function"] or "", int(call["power"] or 1), text)


def _factors(use: Use, encoding: Encoding) -> list[tuple[str, Factor]]:
    flags = range(len(encoding.sources), len(encoding.sources) + len(encoding.flagged))
    places = [
        place for place, owner in enumerate(encoding.owners) if owner == use.column and place not in flags
    ]
    if len(places) == 1 and places[0] < len(encoding.sources):
        return [(use.text, (places[0], use.function, use.power))]
    if use.function not in ("", "C") or use.power != 1:
        raise UserError(
            f"{use.column} is not a number, so the formula cannot have {use.text}. Use it as it is."
        )
    return [(encoding.names[place], (place, "", 1)) for place in places]
