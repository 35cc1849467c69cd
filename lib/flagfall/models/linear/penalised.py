"""The `ridge`, `lasso` and `elasticnet` kinds. One pass gives each fold's Gram matrix, for cross-validation."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from flagfall.dataset.encoding import OneHot
from flagfall.dataset.groups import GroupPartition
from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.passes import Threads, one_blas_thread, usable_cores
from flagfall.errors import UserError
from flagfall.kernels.arrays import Doubles
from flagfall.models.contract import Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import Design
from flagfall.models.linear.factors import Factoriser
from flagfall.models.linear.model import LinearKind, LinearModel
from flagfall.models.linear.penalty_path import PenaltyPath
from flagfall.models.linear.tiles import weighted, weights_of
from flagfall.schema.features import MAX_INDICATORS, Schema

PATHS_KEPT = 30  # in the summary: those of the columns whose weights grow largest
RARE_CODES = slice(MAX_INDICATORS, -2)  # of `OneHot.columns`: the levels that share an indicator


class AlphaSearch(NamedTuple):
    """The cross-validation of a path of penalties, from the largest down."""

    alphas: Doubles
    errors: Doubles  # the mean squared error on held-out rows
    weights: Doubles  # (alpha, intercept and column, output), fitted on all rows


class PenalisedSolution(NamedTuple):
    """A fitted penalised regression."""

    weights: Doubles  # (intercept and column, output), on the design
    alpha: float
    search: AlphaSearch | None  # if `alpha` was cross-validated


class PenalisedSettings(LinearKind):
    """Penalised least squares. With classes, each is an output of 0 or 1.

    Attributes:
        alpha: The penalty, as in scikit-learn's estimator of the same name. If unset, it is cross-validated.
        folds: For that cross-validation.
    """

    pools_levels: ClassVar[bool] = False  # see `_rare_amounts`
    alpha: Positive | None = None
    folds: Annotated[int, Meta(ge=2, le=100)] = 10

    @property
    def lasso_share(self) -> float:
        """The L1 penalty's share of `alpha`. The rest is an L2 penalty."""
        raise NotImplementedError

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. It takes one pass, and one more for each category with too many levels."""
        matrix = problem.matrix
        has_classes = bool(problem.schema.classes)
        design, notes = without_false_trends(Design.of(matrix.encoding), problem)
        factoriser = Factoriser(design, _output_means(problem.schema), has_classes)
        solution = self.solve(matrix, factoriser, problem.seed, self._group_folds(problem))
        model = LinearModel(design, solution.weights.tolist(), "shares" if has_classes else "identity")
        notes += _search_notes(solution)

        for category, one_hot in enumerate(matrix.encoding.one_hots):
            rare_levels = len(one_hot.columns[RARE_CODES])
            if rare_levels > 1:
                amounts = self._rare_amounts(matrix, factoriser, model, one_hot, solution.alpha)
                model = replace(model, rare=model.rare | {category: amounts.tolist()})
                notes.append(_rare_levels_note(matrix.encoding.owners[one_hot.start], rare_levels))

        summary = model.coefficients(problem.schema)
        if solution.search:
            summary["path"] = _path_summary(solution.search, design)
        summary["alpha"] = solution.alpha
        return Fitted(model, summary, notes)

    def solve(
        self, matrix: Matrix, factoriser: Factoriser, seed: int = 0, groups: GroupPartition | None = None
    ) -> PenalisedSolution:
        """Fit `factoriser`'s columns of `matrix` in one pass.

        If `alpha` is unset, the folds that choose it are those of `groups`, or else are drawn by `seed`.
        """
        path = PenaltyPath(self.lasso_share, outputs=len(factoriser.means))
        folds = 1 if self.alpha else min(self.folds, groups.count if groups else matrix.size)
        fold_grams = factoriser.fold_grams(matrix, folds, seed, groups)
        gram = fold_grams.sum(0)

        search = None
        if self.alpha:
            alpha = self.alpha
        elif folds == 1:  # a single row
            alpha = path.alphas(gram)[0]
        else:
            search = _cross_validate(path, gram, fold_grams, matrix.engine.threads)
            alpha = search.alphas[search.errors.argmin()]

        if search and self.lasso_share:
            weights = search.weights[search.errors.argmin()].copy()
        else:  # for ridge, solving again for one alpha is more precise than the path
            [weights] = path.weights(gram, np.array([alpha], float))
        weights[0] += factoriser.means
        return PenalisedSolution(weights, float(alpha), search)

    def _group_folds(self, problem: Problem) -> GroupPartition | None:
        groups = None if self.alpha else problem.group_folds(self.folds)
        if groups and groups.count == 1:
            raise UserError(
                f"The training rows all have the same {problem.data.group_by}, so there are no folds to choose the "
                "penalty on. Set model.alpha, or give rows of more groups."
            )
        return groups

    def _rare_amounts(
        self, matrix: Matrix, factoriser: Factoriser, model: LinearModel, one_hot: OneHot, alpha: float
    ) -> Doubles:
        """The (output, code) amounts that rare levels add, with all else held. Their Gram matrix would not fit."""
        of_block = partial(_residuals_by_code, factoriser, model, one_hot)
        with model.running():
            totals = np.asarray(sum(matrix.map("fit", of_block, 50, "rare categories")))
        counts = totals[0, RARE_CODES]
        residuals = totals[1:, RARE_CODES]
        # The lasso's alpha goes with the mean squared error, and ridge's with the sum.
        penalty = alpha * totals[0].sum() if self.lasso_share else alpha
        soft_thresholded = np.sign(residuals) * (np.abs(residuals) - penalty * self.lasso_share).clip(0)
        amounts = np.zeros_like(totals[1:])
        curvatures = counts + penalty * (1 - self.lasso_share)
        amounts[:, RARE_CODES] = soft_thresholded / np.where(curvatures > 0, curvatures, 1)
        return amounts


class RidgeSettings(PenalisedSettings):
    """Least squares with an L2 penalty."""

    @property
    def lasso_share(self) -> float:
        """See `PenalisedSettings.lasso_share`."""
        return 0


class LassoSettings(PenalisedSettings):
    """Least squares with an L1 penalty."""

    @property
    def lasso_share(self) -> float:
        """See `PenalisedSettings.lasso_share`."""
        return 1


class ElasticNetSettings(PenalisedSettings):
    """Least squares with both penalties. `l1_ratio` is the L1 penalty's share."""

    l1_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5

    @property
    def lasso_share(self) -> float:
        """See `PenalisedSettings.lasso_share`."""
        return self.l1_ratio


def _output_means(schema: Schema) -> Doubles:
    if schema.classes:
        return np.zeros(len(schema.classes))
    return np.array([target.mean for target in schema.targets])


def _cross_validate(path: PenaltyPath, gram: Doubles, fold_grams: Doubles, max_threads: int) -> AlphaSearch:
    """It reads no rows, so it runs on threads in this process."""
    alphas = path.alphas(gram)
    weights = path.weights(gram, alphas)
    score_fold = partial(path.fold_errors, gram, alphas)
    with one_blas_thread(), Threads(min(max_threads, usable_cores())) as threads:
        fold_errors = list(threads.map("fit", score_fold, list(fold_grams), seconds=gram.size * 1e-6))
    rows = gram[0, 0]
    return AlphaSearch(alphas, np.sum(fold_errors, 0) / rows / path.outputs, weights)


def _residuals_by_code(factoriser: Factoriser, model: LinearModel, one_hot: OneHot, block: Block) -> Doubles:
    """A line of each code's total weight, and then, for each output, a line of its weighted total residual."""
    residuals = factoriser.outputs(block) + factoriser.means[:, None] - model.scores(block)
    code_count = len(one_hot.columns)
    codes = one_hot.look_up(np.arange(code_count), block.values, slice(0, block.size))
    lines = weighted(np.vstack([np.ones(block.size), residuals]), weights_of(block))
    return np.array([np.bincount(codes, line, code_count) for line in lines], float)


def _path_summary(search: AlphaSearch, design: Design) -> dict[str, Any]:
    slopes = search.weights[:, 1:, 0]  # of the first output
    largest_first = np.argsort(-np.abs(slopes).max(0))
    coefficients = {design.names[column]: slopes[:, column] for column in largest_first[:PATHS_KEPT]}
    return {"alphas": search.alphas, "errors": search.errors, "coefficients": coefficients}


def _search_notes(solution: PenalisedSolution) -> list[str]:
    if solution.search and solution.alpha == solution.search.alphas[-1]:
        return ["The least penalty tried was the best, so a smaller model.alpha, or none, may do better."]
    return []


def _rare_levels_note(feature: str, count: int) -> str:
    return (
        f"The {count:,} rarest categories of {feature} share the coefficient (other). "
        "Each adds its own amount, fitted afterwards under the same penalty."
    )
