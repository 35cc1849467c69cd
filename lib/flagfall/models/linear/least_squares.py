"""Exact least squares: from the factor of every column, or with large categories absorbed as fixed effects.

A category's levels are measured from one of them, its reference level, whose coefficient is 0.
"""

from typing import Any, NamedTuple

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.problem import Problem
from flagfall.dataset.weights import WeightSums
from flagfall.errors import some_of
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Fitted
from flagfall.models.linear.design import Design
from flagfall.models.linear.estimates import Solution, involves_any
from flagfall.models.linear.factors import Factoriser
from flagfall.models.linear.fixed_effects import MAX_STEPS, PRECISION, FixedEffects
from flagfall.models.linear.model import LinearModel


class FactoredRows(NamedTuple):
    """The training rows, reduced to the columns of their triangular factor."""

    inputs: Doubles  # the intercept and the design
    outputs: Doubles  # the targets, in their own units
    precision: float  # see `Factoriser.factor`
    total_squares: float  # of the last target, about its mean if there is an intercept


def factor_rows(problem: Problem, design: Design, left_out: tuple[int, ...] = ()) -> FactoredRows:
    """Factor `design`'s columns of `problem`'s rows in one pass, with the indicators `left_out` held at 0."""
    means = _target_means(problem, design)
    factoriser = Factoriser(design, means, left_out=left_out)
    factor, precision = factoriser.factor(problem.matrix, problem.rows.dataset.manifest.dtype)
    inputs, centred_outputs = np.hsplit(factor, [-len(means)])
    outputs = centred_outputs + np.outer(factor[:, 0], means)
    # The factor's first row is the part of each column that the intercept explains.
    variation = factor[1:, -1] if design.intercept else factor[:, -1]
    return FactoredRows(inputs, outputs, precision, float(np.square(variation).sum()))


def fit_by_factoring(problem: Problem, design: Design) -> Fitted:
    """Fit `problem` in one pass, from the factor of all of `design`'s columns."""
    encoding = problem.matrix.encoding
    reference_columns = tuple(one_hot.start for one_hot in encoding.one_hots)  # the commonest levels
    references = [encoding.names[column] for column in reference_columns]
    has_formula = design.terms is not None
    factored = factor_rows(problem, design, left_out=() if has_formula else reference_columns)
    solution = Solution.of(design, factored.inputs, factored.outputs, factored.precision, references)
    model = LinearModel(design, solution.weights.tolist())

    summary = model.coefficients(problem.schema)
    summary |= _left_out_summary(solution.left_out, references)
    summary |= solution.inference(factored.total_squares, WeightSums.of(problem.matrix).rows)
    return Fitted(model, summary, _left_out_notes(summary["redundant"], references, design))


def fit_with_fixed_effects(problem: Problem, design: Design, absorbed: list[int]) -> Fitted:
    """Fit `problem` with some of `design`'s categories kept out of the factor, and solved for afterwards.

    `absorbed` holds their indices in the encoding's `one_hots`.
    """
    encoding = problem.matrix.encoding
    layout = _Layout.of(design, encoding, absorbed)
    means = _target_means(problem, design)
    fixed = FixedEffects.absorb(problem.matrix, Factoriser(layout.rest, means), absorbed)
    reference_columns = _reference_columns(encoding, absorbed, fixed.counts)
    references = [encoding.names[column] for column in reference_columns]
    inputs, outputs = np.hsplit(fixed.factor, [-len(means)])
    solution = Solution.of(layout.rest, inputs, outputs, PRECISION, references)

    weights = solution.weights.copy()
    effects = fixed.effects(weights)
    weights[0] += means
    for category in absorbed:
        levels = np.array(encoding.one_hots[category].indicators)
        counts = fixed.counts[levels]
        effects[levels[counts == 0]] = np.average(effects[levels], 0, counts)
        if design.intercept:
            reference_effect = effects[reference_columns[category]].copy()
            weights[0] += reference_effect
            effects[levels] -= reference_effect
    model = LinearModel(layout.rest, weights.tolist(), absorbed=_effects_by_code(encoding, absorbed, effects))

    left_out = solution.left_out
    if design.intercept:
        left_out += [references[category] for category in absorbed]
    summary = layout.whole_model(weights, effects).coefficients(problem.schema)
    summary |= _left_out_summary(left_out, references)
    rows = WeightSums.of(problem.matrix).rows
    summary |= solution.inference(fixed.squares[-1], rows, _absorbed_rank(fixed, absorbed))
    notes = _left_out_notes(summary["redundant"], references, design)
    notes += _fixed_effect_notes(encoding, absorbed, fixed, layout.levels)
    return Fitted(model, summary, notes)


class _Layout(NamedTuple):
    """A design, divided into the absorbed levels and the rest."""

    whole: Design
    rest: Design
    levels: list[int]  # the encoded columns of the absorbed levels
    level_indices: list[int]  # where those lie in `whole`
    rest_indices: list[int]  # where the columns of `rest` lie in it

    @classmethod
    def of(cls, design: Design, encoding: Encoding, absorbed: list[int]) -> "_Layout":
        index_in_design = design.plain_columns()
        levels = [level for category in absorbed for level in encoding.one_hots[category].indicators]
        level_indices = [index_in_design[level] for level in levels]
        rest_indices = np.setdiff1d(np.arange(len(design.names)), level_indices).tolist()
        return cls(design, design.select(rest_indices), levels, level_indices, rest_indices)

    def whole_model(self, rest_weights: Doubles, effects: Doubles) -> LinearModel:
        """The model with a weight for every column, which names all of the coefficients."""
        slopes = np.zeros((len(self.whole.names), rest_weights.shape[1]))
        slopes[self.rest_indices] = rest_weights[1:]
        slopes[self.level_indices] = effects[self.levels]
        return LinearModel(self.whole, np.vstack([rest_weights[0], slopes]).tolist())


def _target_means(problem: Problem, design: Design) -> Doubles:
    """What is subtracted from the targets. Only an intercept can add it back."""
    return np.array([target.mean if design.intercept else 0.0 for target in problem.schema.targets])


def _reference_columns(encoding: Encoding, absorbed: list[int], counts: Doubles) -> list[int]:
    """Each category's first level or, if it is absorbed, its first that has training rows."""
    columns = [one_hot.start for one_hot in encoding.one_hots]
    for category in absorbed:
        columns[category] += int(np.flatnonzero(counts[columns[category] :])[0])
    return columns


def _effects_by_code(
    encoding: Encoding, absorbed: list[int], effects: Doubles
) -> dict[int, list[list[float]]]:
    """For each absorbed category, an (output, code) table. A code with no indicator adds nothing."""
    tables = {}
    for category in absorbed:
        columns = encoding.one_hots[category].columns
        tables[category] = np.where(columns >= 0, effects[columns].T, 0).tolist()
    return tables


def _absorbed_rank(fixed: FixedEffects, absorbed: list[int]) -> int:
    """Each category after the first repeats the intercept. Any further overlap makes the errors conservative."""
    return int(np.count_nonzero(fixed.counts)) - (len(absorbed) - 1)


def _left_out_summary(names: list[str], references: list[str]) -> dict[str, Any]:
    return {
        "redundant": [name for name in names if not involves_any(name, references)],
        "references": [name for name in names if involves_any(name, references)],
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
    features = some_of([encoding.owners[encoding.one_hots[category].start] for category in absorbed])
    notes = [
        f"Each of the {len(levels):,} levels of {features} has its own coefficient in result.json. "
        "They and the intercept were fitted as fixed effects, and have no standard errors."
    ]
    if absent := np.count_nonzero(fixed.counts[levels] == 0):
        notes.append(f"No training row has {absent:,} of those levels, so each gets its column's average.")
    if not fixed.converged:
        notes.append(
            f"The fixed effects had not converged after {MAX_STEPS:,} passes, so they are approximate."
        )
    return notes
