"""The `linear` kind: ordinary least squares, exactly or by gradient descent."""

from typing import Literal

from msgspec.structs import replace

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.problem import Problem
from flagfall.dataset.weights import WeightSums
from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings, Kind, listed
from flagfall.models.contract import Count, Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import MAX_COLUMNS, Design
from flagfall.models.linear.fixed_effects import columns_to_absorb
from flagfall.models.linear.formula import Formula, parse_formula
from flagfall.models.linear.gradient_descent import descend
from flagfall.models.linear.least_squares import factor_rows, fit_by_factoring, fit_with_fixed_effects
from flagfall.models.linear.model import LinearKind, LinearModel, every_level
from flagfall.schema.features import MAX_INDICATORS, Schema


class LinearSettings(LinearKind):
    """Ordinary least squares.

    Attributes:
        formula: Such as `medv ~ crim + rm:age`. It names the target and the features.
        solver: "exact", which also gives standard errors, or "gd" for gradient descent.
        learning_rate: Of gradient descent.
        steps: Of gradient descent.
    """

    formula: str | None = None
    solver: Literal["exact", "gd"] = "exact"
    learning_rate: Positive = 0.05
    steps: Count = 1000

    def data_for(self, data: DataSettings) -> DataSettings:
        """A copy of `data` whose task defaults to regression, with the formula's target and features."""
        data = replace(data, task=data.task or "regression")
        if self.formula:
            return _with_formula_columns(data, parse_formula(self.formula))
        return data

    def check(self, data: DataSettings) -> None:
        """See `Settings.check`. It also refuses classification."""
        super().check(data)
        if data.task == "classification":
            raise UserError("The model kind linear predicts numbers. Use logistic for classes.")

    def max_indicators(self, schema: Schema) -> int:
        """Every level of `schema`'s categories, unless too many are in columns that cannot be absorbed."""
        all_levels = every_level(schema)
        can_absorb_all = self.solver == "exact" and not self.formula
        if all_levels == MAX_INDICATORS or can_absorb_all:
            return all_levels
        encoding = Encoding.of(replace(schema, max_indicators=all_levels))
        factored_columns = encoding.width if self.solver == "gd" else encoding.numbers
        if self.formula:
            factored_columns += parse_formula(self.formula).interaction_width(encoding)
        return all_levels if factored_columns <= MAX_COLUMNS else MAX_INDICATORS

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. It takes one pass, unless some category has enough levels to be absorbed."""
        encoding = problem.matrix.encoding
        design = parse_formula(self.formula).design(encoding) if self.formula else Design.of(encoding)
        design, date_notes = without_false_trends(design, problem)
        if self.solver == "gd":
            fitted = self._fit_by_descent(problem, design)
        elif absorbed := columns_to_absorb(design, encoding):
            fitted = fit_with_fixed_effects(problem, design, absorbed)
        else:
            fitted = fit_by_factoring(problem, design)
        return fitted._replace(notes=date_notes + fitted.notes)

    def _fit_by_descent(self, problem: Problem, design: Design) -> Fitted:
        factored = factor_rows(problem, design)
        rows = WeightSums.of(problem.matrix).total
        weights, history = descend(factored.inputs, factored.outputs, rows, self.learning_rate, self.steps)
        model = LinearModel(design, weights.tolist())
        summary = model.coefficients(problem.schema) | {"cost": history["loss"][-1], "history": history}
        return Fitted(model, summary, [])


def _with_formula_columns(data: DataSettings, formula: Formula) -> DataSettings:
    if listed(data.target) not in ([], [formula.target]):
        raise UserError(
            f"model.formula predicts {formula.target}, but data.target is {data.target}. Leave one out."
        )
    features = list(dict.fromkeys(use.column for use in formula.uses))
    hints: dict[str, Kind] = {use.column: "categorical" for use in formula.uses if use.function == "C"}
    return replace(data, target=formula.target, features=features, hints=data.hints | hints)
