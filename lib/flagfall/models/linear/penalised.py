"""Ridge, lasso and elastic net. One pass gives each fold's sums of products, on which cross-validation works."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta

from flagfall.dataset.encoding import OneHot
from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.passes import Threads, one_blas_thread, usable_cores
from flagfall.kernels.arrays import Doubles
from flagfall.kernels.linear.coordinate_descent import penalised_path
from flagfall.models.contract import Fitted, Positive
from flagfall.models.linear.calendar import without_false_trends
from flagfall.models.linear.design import Design, LinearKind, LinearModel
from flagfall.models.linear.factors import Factoriser
from flagfall.schema.features import MAX_INDICATORS

PATH_POINTS = 100
PATHS_KEPT = 30
JITTER = 1e-13  # of a diagonal: what rounding can take from it


class PenalisedSettings(LinearKind):
    """`alpha` means what it does in scikit-learn's estimator of the same name."""

    pools_levels: ClassVar[bool] = False  # see `_rare_amounts`
    alpha: Positive | None = None
    folds: Annotated[int, Meta(ge=2, le=100)] = 10

    def fit(self, problem: Problem) -> Fitted:
        schema, classes = problem.schema, problem.schema.classes
        means = np.zeros(len(classes)) if classes else np.array([target.mean for target in schema.targets])
        design, notes = without_false_trends(Design.of(problem.matrix.encoding), problem)
        factoriser = Factoriser(design, means, bool(classes))
        weights, summary = self.solve(problem.matrix, factoriser, problem.seed)
        model = LinearModel(design, weights.tolist(), "shares" if classes else "identity")
        if "path" in summary and summary["alpha"] == summary["path"]["alphas"][-1]:
            notes.append(
                "The least penalty tried was the best, so a smaller model.alpha, or none, may do better."
            )
        for place, one_hot in enumerate(problem.matrix.encoding.one_hots):
            if (rare := len(one_hot.columns[MAX_INDICATORS:-2])) > 1:
                amounts = self._rare_amounts(problem.matrix, factoriser, model, one_hot, summary["alpha"])
                model = replace(model, rare=model.rare | {place: amounts.tolist()})
                notes.append(
                    f"The {rare:,} rarest categories of {problem.matrix.encoding.owners[one_hot.start]} share the "
                    "coefficient (other). Each adds its own amount, fitted afterwards under the same penalty."
                )
        return Fitted(model, model.coefficients(schema) | summary, notes)

    def solve(self, matrix: Matrix, factoriser: Factoriser, seed: int = 0) -> tuple[Doubles, dict[str, Any]]:
        outputs = len(factoriser.means)
        folds = factoriser.products(matrix, 1 if self.alpha else min(self.folds, matrix.size), seed)
        whole = folds.sum(0)
        alphas = np.array([self.alpha]) if self.alpha else self._alphas(whole, outputs)
        path, best, summary = self._path(whole, outputs, alphas), 0, {}
        if len(folds) > 1:
            scored = partial(self._fold_errors, whole, outputs, alphas)
            with one_blas_thread(), Threads(min(matrix.engine.threads, usable_cores())) as threads:
                errors = np.sum(list(threads.map("fit", scored, list(folds), whole.size * 1e-6)), 0)
            best, sizes = int(errors.argmin()), np.abs(path[:, 1:, 0]).max(0)
            shown = {
                factoriser.design.names[each]: path[:, 1 + each, 0]
                for each in np.argsort(-sizes)[:PATHS_KEPT]
            }
            summary["path"] = {
                "alphas": alphas,
                "errors": errors / matrix.size / outputs,
                "coefficients": shown,
            }
        weights = (
            path[best] if self.lasso_share or self.alpha else self._path(whole, outputs, alphas[[best]])[0]
        )
        weights[0] += factoriser.means
        return weights, summary | {"alpha": float(alphas[best])}

    @property
    def lasso_share(self) -> float:
        raise NotImplementedError

    def _alphas(self, products: Doubles, outputs: int) -> Doubles:
        """From the penalty that leaves no coefficient, down."""
        centred = _centred(products)
        if self.lasso_share:
            largest = np.abs(centred[:-outputs, -outputs:]).max() / products[0, 0] / self.lasso_share
            return (largest or 1) * np.logspace(0, -4, PATH_POINTS)
        return (centred.diagonal()[:-outputs].max() or 1) * np.logspace(2, -10, PATH_POINTS)

    def _fold_errors(self, whole: Doubles, outputs: int, alphas: Doubles, fold: Doubles) -> Doubles:
        """For each alpha, the fold's squared error under the weights that the other rows give."""
        if fold[0, 0] == whole[0, 0]:
            return np.zeros(len(alphas))
        weights = self._path(whole - fold, outputs, alphas).transpose(0, 2, 1)
        inputs, with_outputs = fold[:-outputs, :-outputs], fold[-outputs:, :-outputs]
        fitted = (weights.reshape(-1, len(inputs)) @ inputs).reshape(weights.shape)
        return ((fitted - 2 * with_outputs) * weights).sum((1, 2)) + np.trace(fold[-outputs:, -outputs:])

    def _path(self, products: Doubles, outputs: int, alphas: Doubles) -> Doubles:
        """(alpha, intercept and column, output) weights."""
        centred, rows = _centred(products), products[0, 0]
        inputs, with_outputs = centred[:-outputs, :-outputs], centred[:-outputs, -outputs:]
        if self.lasso_share:
            penalties = alphas * self.lasso_share, alphas * (1 - self.lasso_share)
            paths = [
                penalised_path(inputs / rows, each / rows, squares / rows, *penalties)
                for each, squares in zip(with_outputs.T, centred.diagonal()[-outputs:], strict=True)
            ]
            slopes = np.stack(paths, -1)
        elif len(alphas) == 1:  # more precise than the path, where columns differ widely in size
            slopes = np.array(
                [np.linalg.solve(inputs + np.diag(alphas + JITTER * inputs.diagonal()), with_outputs)]
            )
        else:
            sizes, basis = np.linalg.eigh(inputs)
            slopes = basis @ (basis.T @ with_outputs / (sizes.clip(0) + alphas[:, None])[..., None])
        intercepts = (products[0, -outputs:] - products[0, 1:-outputs] @ slopes) / rows
        return np.concatenate([intercepts[:, None], slopes], axis=1)

    def _rare_amounts(
        self, matrix: Matrix, factoriser: Factoriser, model: LinearModel, one_hot: OneHot, alpha: float
    ) -> Doubles:
        """What each level past the indicators adds, with all else held. Their sums of products would not fit."""
        with model.running():
            totals = sum(
                matrix.map("fit", partial(_residuals, factoriser, model, one_hot), 50, "rare categories")
            )
        counts, sums = np.split(np.asarray(totals), [1])
        penalty = alpha * (matrix.size if self.lasso_share else 1)
        pull = np.sign(sums) * (np.abs(sums) - penalty * self.lasso_share).clip(0)
        amounts = pull / np.maximum(counts + penalty * (1 - self.lasso_share), 1)
        amounts[:, :MAX_INDICATORS] = amounts[:, -2:] = 0
        return amounts


def _centred(products: Doubles) -> Doubles:
    """Those of the rows less their mean, without the intercept."""
    return products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / products[0, 0]


def _residuals(factoriser: Factoriser, model: LinearModel, one_hot: OneHot, block: Block) -> Doubles:
    """For each code: its rows, and the sum of their errors in each output."""
    errors = factoriser.outputs(block) + factoriser.means[:, None] - model.scores(block)
    codes = one_hot.through(np.arange(len(one_hot.columns)), block.values, slice(0, block.size))
    return np.array([np.bincount(codes, each, len(one_hot.columns)) for each in (None, *errors)], float)


class RidgeSettings(PenalisedSettings):
    @property
    def lasso_share(self) -> float:
        return 0


class LassoSettings(PenalisedSettings):
    @property
    def lasso_share(self) -> float:
        return 1


class ElasticNetSettings(PenalisedSettings):
    l1_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5

    @property
    def lasso_share(self) -> float:
        return self.l1_ratio
