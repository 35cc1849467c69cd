"""A linear model's coefficients as a table."""

from flagfall.formatting import number
from flagfall.report.tables import MAX_COLUMNS, TextTable
from flagfall.tasks.summaries import CoefficientEstimate, SupervisedSummary

MAX_COEFFICIENTS = 60

_Coefficient = float | list[float | None] | None  # a list has a value for each output


def coefficient_table(summary: SupervisedSummary) -> TextTable | None:
    """The coefficients in `summary`, with their tests if it has those. None if it has no coefficients."""
    if summary.estimates:
        return _estimate_table(summary.estimates, summary)
    if summary.coefficients is not None:
        return _value_table(summary.coefficients, summary)
    return None


def figures_in_coefficient_table(summary: SupervisedSummary) -> set[str]:
    """The keys of the single numbers in `summary` that its `coefficient_table` shows."""
    if summary.estimates:
        return {"r2", "adjusted_r2"}
    if summary.coefficients is not None:
        return {"intercept", "alpha"}
    return set()


def _estimate_table(estimates: dict[str, CoefficientEstimate], summary: SupervisedSummary) -> TextTable:
    rows = [
        [
            name,
            number(coefficient.estimate, 6),
            number(coefficient.std_error, 6),
            number(coefficient.t, 3),
            number(coefficient.p, 3),
            number(coefficient.low, 6),
            number(coefficient.high, 6),
        ]
        for name, coefficient in estimates.items()
    ]
    footnote = ""
    if summary.r2 is not None:
        footnote = (
            f"R² {number(summary.r2, 6)}, adjusted {number(summary.adjusted_r2, 6)}, on the training rows."
        )
    return _cut_table(["Estimate", "Std. error", "t", "p", "2.5%", "97.5%"], rows, footnote)


def _value_table(coefficients: dict[str, _Coefficient], summary: SupervisedSummary) -> TextTable:
    if summary.intercept is not None:
        coefficients = {"(intercept)": summary.intercept, **coefficients}
    rows = []
    for name, coefficient in coefficients.items():
        values = coefficient if isinstance(coefficient, list) else [coefficient]
        rows.append([name, *(number(value, 5) for value in values[:MAX_COLUMNS])])
    footnote = "In the columns' own units."
    if summary.alpha is not None:
        footnote += f" The penalty is alpha = {number(summary.alpha)}."
    outputs = summary.outputs or ["Estimate"]
    return _cut_table(outputs[:MAX_COLUMNS], rows, footnote)


def _cut_table(headers: list[str], rows: list[list[str]], footnote: str) -> TextTable:
    if len(rows) > MAX_COEFFICIENTS:
        footnote += f" result.json has all {len(rows):,}."
    return TextTable("Coefficients", ["", *headers], rows[:MAX_COEFFICIENTS], footnote=footnote.strip())
