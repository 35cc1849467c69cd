"""Least squares, exactly or by gradient descent."""

from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.problem import Problem
from flagfall.errors import UserError, some_of
from flagfall.inputs.config import DataSettings, listed
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Count, Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import MAX_COLUMNS, Design, LinearKind, LinearModel, every_level
from flagfall.models.linear.estimates import Solution, names_any
from flagfall.models.linear.factors import Factoriser
from flagfall.models.linear.fixed_effects import MAX_STEPS, PRECISION, FixedEffects, columns_to_absorb
from flagfall.models.linear.formula import parse_formula
from flagfall.schema.features import MAX_INDICATORS, Schema

CURVE_POINTS = 200


class LinearSettings(LinearKind):
    formula: str | None = None
    solver: Literal["exact", "gd"] = "exact"
    learning_rate: Positive = 0.05
    steps: Count = 1000

    def check(self, data: DataSettings) -> None:
        if self.formula:
            formula = parse_formula(self.formula)
            if listed(data.target) not in ([], [formula.target]):
                raise UserError(
                    f"model.formula predicts {formula.target}, but data.target is {data.target}. Leave one out."
                )
            data.target = formula.target
            data.features = list(dict.fromkeys(use.column for use in formula.uses))
            data.hints = data.hints | {
                use.column: "categorical" for use in formula.uses if use.function == "C"
            }
        super().check(data)
        if data.task == "classification":
            raise UserError("The model kind linear predicts numbers. Use logistic for classes.")
        data.task = "regression"

    def most_indicators(self, schema: Schema) -> int:
        """Every level, unless too many of them are in columns that cannot be absorbed."""
        most = every_level(schema)
        if most == MAX_INDICATORS or (self.solver == "exact" and not self.formula):
            return most
        encoding = Encoding.of(replace(schema, most_indicators=most))
        factored = encoding.width if self.solver == "gd" else encoding.numbers
        if self.formula:
            factored += parse_formula(self.formula).interaction_width(encoding)
        return most if factored <= MAX_COLUMNS else MAX_INDICATORS

    def fit(self, problem: Problem) -> Fitted:
        encoding = problem.matrix.encoding
        design = parse_formula(self.formula).design(encoding) if self.formula else Design.of(encoding)
        design, date_notes = without_false_trends(design, problem)
        if self.solver == "gd":
            fitted = self._fit_by_descent(problem, design)
        elif absorbed := columns_to_absorb(design, encoding):
            fitted = _fit_with_fixed_effects(problem, design, absorbed)
        else:
            fitted = _fit_by_factoring(problem, design)
        return fitted._replace(notes=date_notes + fitted.notes)

    def _fit_by_descent(self, problem: Problem, design: Design) -> Fitted:
        factoriser = Factoriser(design, _target_means(problem, design))
        factor, _ = factoriser.factor(problem.matrix, problem.rows.dataset.manifest.dtype)
        weights, history = self._descend(*_inputs_and_outputs(factor, factoriser.means), problem.matrix.size)
        model = LinearModel(design, weights.tolist())
        summary = model.coefficients(problem.schema) | {"cost": history["loss"][-1], "history": history}
        return Fitted(model, summary, [])

    def _descend(
        self, inputs: Doubles, outputs: Doubles, rows: int
    ) -> tuple[Doubles, dict[str, list[float]]]:
        """Each step is the one that all rows would give, because the factor has their sums of products."""
        weights = np.zeros((inputs.shape[1], outputs.shape[1]))
        history = dict[str, list[float]](step=[], loss=[])
        for step in range(self.steps + 1):
            errors = inputs @ weights - outputs
            cost = float(np.square(errors).sum() / rows / 2)
            if history["loss"] and cost > 10 * history["loss"][0]:
                raise UserError(
                    f"Gradient descent diverged by step {step}. Lower model.learning_rate from "
                    f'{self.learning_rate:g}, and keep data.scale = "standard".'
                )
            if step % -(-self.steps // CURVE_POINTS) == 0 or step == self.steps:
                history["step"].append(step)
                history["loss"].append(cost)
            weights -= (step < self.steps) * self.learning_rate / rows * inputs.T @ errors
        return weights, history


def _fit_by_factoring(problem: Problem, design: Design) -> Fitted:
    """In one pass, from the triangular factor of every column."""
    encoding = problem.matrix.encoding
    # A category's first level is its commonest, and is the one that the others are measured from.
    firsts = tuple(each.start for each in encoding.one_hots)
    references = [encoding.names[first] for first in firsts]
    means = _target_means(problem, design)
    factoriser = Factoriser(design, means, left_out=firsts if design.terms is None else ())
    factor, precision = factoriser.factor(problem.matrix, problem.rows.dataset.manifest.dtype)
    solution = Solution.of(design, *_inputs_and_outputs(factor, means), precision, references)
    model = LinearModel(design, solution.weights.tolist())
    total = float(np.square(factor[design.intercept :, -1]).sum())
    summary = model.coefficients(problem.schema) | _left_out(solution.left_out, references)
    summary |= solution.inference(total, problem.matrix.size)
    return Fitted(model, summary, _left_out_notes(summary["redundant"], references, design))


def _fit_with_fixed_effects(problem: Problem, design: Design, absorbed: list[int]) -> Fitted:
    """The `absorbed` category columns stay out of the factor, and their levels are solved for afterwards."""
    encoding = problem.matrix.encoding
    plain = design.plain_columns()
    levels = [level for place in absorbed for level in encoding.one_hots[place].indicators]
    level_places = [plain[level] for level in levels]
    other_places = np.setdiff1d(np.arange(len(design.names)), level_places)
    rest = design.select(other_places.tolist())
    means = _target_means(problem, design)
    fixed = FixedEffects.absorb(problem.matrix, Factoriser(rest, means), absorbed)

    firsts = [each.start for each in encoding.one_hots]
    for place in absorbed:
        firsts[place] += int(np.flatnonzero(fixed.counts[firsts[place] :])[0])  # the first with training rows
    references = [encoding.names[first] for first in firsts]
    inputs, outputs = np.hsplit(fixed.factor, [-len(means)])
    solution = Solution.of(rest, inputs, outputs, PRECISION, references)

    weights = solution.weights.copy()
    effects = fixed.effects(weights)
    weights[0] += means
    amounts = {}
    for place in absorbed:
        one_hot = encoding.one_hots[place]
        own = np.array(one_hot.indicators)
        effects[own[fixed.counts[own] == 0]] = np.average(effects[own], 0, fixed.counts[own])
        if design.intercept:
            weights[0] += effects[firsts[place]]
            effects[own] -= effects[firsts[place]]
        amounts[place] = np.where(one_hot.columns >= 0, effects[one_hot.columns].T, 0).tolist()
    model = LinearModel(rest, weights.tolist(), absorbed=amounts)

    all_weights = np.zeros((1 + len(design.names), len(means)))
    all_weights[np.append(0, 1 + other_places)] = weights
    all_weights[1 + np.array(level_places)] = effects[levels]
    left_out = solution.left_out
    if design.intercept:
        left_out += [references[place] for place in absorbed]
    summary = LinearModel(design, all_weights.tolist()).coefficients(problem.schema)
    summary |= _left_out(left_out, references)
    # Each column after the first repeats the intercept. Any further overlap makes the errors conservative.
    rank = np.count_nonzero(fixed.counts) - (len(absorbed) - 1)
    summary |= solution.inference(fixed.squares[-1], problem.matrix.size, int(rank))
    notes = _left_out_notes(summary["redundant"], references, design)
    return Fitted(model, summary, notes + _fixed_effect_notes(encoding, absorbed, fixed, levels))


def _target_means(problem: Problem, design: Design) -> Doubles:
    """What is subtracted from the targets. Only an intercept can add it back."""
    return np.array([target.mean if design.intercept else 0.0 for target in problem.schema.targets])


def _inputs_and_outputs(factor: Doubles, means: Doubles) -> tuple[Doubles, Doubles]:
    """The factor's two parts, with the targets' means added back."""
    inputs, outputs = np.hsplit(factor, [-len(means)])
    return inputs, outputs + np.outer(factor[:, 0], means)


def _left_out(names: list[str], references: list[str]) -> dict[str, Any]:
    return {
        "redundant": [name for name in names if not names_any(name, references)],
        "references": [name for name in names if names_any(name, references)],
    }


def _left_out_notes(redundant: list[str], references: list[str], design: Design) -> list[str]:
    notes = []
    if redundant:
        notes.append(
            f"What adds nothing to the other columns is redundant, and has the coefficient 0: {some_of(redundant)}."
        )
    if references and design.intercept:
        notes.append(f"Categories are measured from {some_of(references)}.")
    return notes


def _fixed_effect_notes(
    encoding: Encoding, absorbed: list[int], fixed: FixedEffects, levels: list[int]
) -> list[str]:
    columns = some_of([encoding.owners[encoding.one_hots[place].start] for place in absorbed])
    notes = [
        f"Each of the {len(levels):,} levels of {columns} has its own coefficient in result.json. "
        "They and the intercept were fitted as fixed effects, and have no standard errors."
    ]
    if absent := np.count_nonzero(fixed.counts[levels] == 0):
        notes.append(f"No training row has {absent:,} of those levels, so each gets its column's average.")
    if not fixed.converged:
        notes.append(
            f"The fixed effects had not converged after {MAX_STEPS:,} passes, so they are approximate."
        )
    return notes
