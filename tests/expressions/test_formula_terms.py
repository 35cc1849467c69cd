"""Expressions as the factors of a formula."""

import numpy as np
import pytest

import flagfall
from flagfall.models.linear.formula import parse_formula
from tests.support.tables import make_table


def test_any_numeric_expression_is_a_factor():
    table = make_table(400).assign(count=np.arange(400) % 7)
    formula = "amount ~ I(b / a) + abs(b):sqrt(a) + I(count > 3) + ratio"
    overrides = {
        "model.formula": formula,
        "data.test_fraction": 0,
        "data.derive": {"ratio": "a / (1 + count)"},
    }
    run = flagfall.fit(table, model="linear", set=overrides, report=False)
    columns = {
        "I(b / a)": table.b / table.a,
        "abs(b):sqrt(a)": table.b.abs() * np.sqrt(table.a),
        "I(count > 3)": table["count"] > 3,
        "ratio": table.a / (1 + table["count"]),
    }
    design = np.column_stack([*columns.values(), np.ones(400)])
    weights, *_ = np.linalg.lstsq(design, table.amount)
    assert run.result["model"]["coefficients"] == pytest.approx(dict(zip(columns, weights, strict=False)))
    np.testing.assert_allclose(run.predict(table).prediction, design @ weights)


def test_backticked_names_may_be_parts_of_each_other():
    formula = parse_formula("y ~ I(`net price usd` / `net price`) + log(`o`) + C(`a b`) + `c*d`")
    assert [tuple(use) for use in formula.uses] == [
        ("net price usd", ""),
        ("net price", ""),
        ("o", ""),
        ("a b", "C"),
        ("c*d", ""),
    ]


def test_a_lone_number_in_a_call_names_a_column():
    formula = parse_formula("y ~ log(2020) + I(7**2) + C(3) + log(a + 1)")
    assert [use.column for use in formula.uses] == ["2020", "7", "3", "a"]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lgo(a)", "Did you mean 'log'"),
        ("C(a + b)", "C takes one column"),
        ("is_missing(a)", "imputed first"),
    ],
)
def test_a_term_that_cannot_work_is_refused(term, message):
    with pytest.raises(flagfall.UserError, match=message):
        parse_formula(f"y ~ {term}")
