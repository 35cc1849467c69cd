"""Ridge, lasso and elastic net. One pass gives each fold's factor, and all cross-validation works on those."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from flagfall.features.matrix import Matrix
from flagfall.features.problem import Problem
from flagfall.kernels.arrays import Doubles
from flagfall.kernels.descent import penalised_path
from flagfall.models.contract import Fitted, Positive
from flagfall.models.linear.design import Design, LinearKind, LinearModel
from flagfall.models.linear.factors import Factoriser, stacked

PATH_POINTS = 100
PATHS_KEPT = 30


class PenalisedSettings(LinearKind):
    """`alpha` means what it does in scikit-learn's estimator of the same name."""

    alpha: Positive | None = None
    folds: Annotated[int, Meta(ge=2, le=100)] = 10

    def fit(self, problem: Problem) -> Fitted:
        schema, classes = problem.schema, problem.schema.classes
        means = np.zeros(len(classes)) if classes else np.array([target.mean for target in schema.targets])
        design = Design.of(problem.matrix.encoding)
        weights, summary = self.solve(
            problem.matrix, Factoriser(design, means, bool(classes), seed=problem.seed)
        )
        model = LinearModel(design, weights.tolist(), "shares" if classes else "identity")
        return Fitted(model, model.coefficients(schema) | summary, [])

    def solve(self, matrix: Matrix, factoriser: Factoriser) -> tuple[Doubles, dict[str, Any]]:
        count, outputs = 1 if self.alpha else min(self.folds, matrix.size), len(factoriser.means)
        folds = replace(factoriser, folds=count, exact=False).factors(matrix)
        whole = stacked(folds)
        alphas = np.array([self.alpha]) if self.alpha else self._alphas(whole, outputs)
        path, best, summary = self._path(whole, outputs, alphas), 0, {}
        if count > 1:
            errors = np.zeros(len(alphas))
            for place, fold in enumerate(folds):
                rest = stacked(folds[:place] + folds[place + 1 :])
                if rest[0, 0]:
                    errors += np.square(
                        fold[:, :-outputs] @ self._path(rest, outputs, alphas) - fold[:, -outputs:]
                    ).sum((1, 2))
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
        weights = path[best]
        weights[0] += factoriser.means
        return weights, summary | {"alpha": float(alphas[best])}

    @property
    def lasso_share(self) -> float:
        raise NotImplementedError

    def _alphas(self, factor: Doubles, outputs: int) -> Doubles:
        """From the penalty that leaves no coefficient, down."""
        inputs, rows = factor[1:, 1:-outputs], factor[0, 0] ** 2
        if self.lasso_share:
            largest = np.abs(inputs.T @ factor[1:, -outputs:]).max() / rows / self.lasso_share
            return (largest or 1) * np.logspace(0, -4, PATH_POINTS)
        return (np.square(inputs).sum(0).max() or 1) * np.logspace(2, -7, PATH_POINTS)

    def _path(self, factor: Doubles, outputs: int, alphas: Doubles) -> Doubles:
        """(alpha, intercept and column, output) weights. Without its first row, a factor is that of centred rows."""
        inputs, targets, rows = factor[1:, 1:-outputs], factor[1:, -outputs:], factor[0, 0] ** 2
        if self.lasso_share:
            products, penalties = (
                inputs.T @ inputs / rows,
                (alphas * self.lasso_share, alphas * (1 - self.lasso_share)),
            )
            paths = [
                penalised_path(products, inputs.T @ each / rows, each @ each / rows, *penalties)
                for each in targets.T
            ]
            slopes = np.stack(paths, -1)
        else:
            left, sizes, right = np.linalg.svd(inputs, full_matrices=False)
            slopes = right.T @ ((sizes / (sizes**2 + alphas[:, None]))[..., None] * (left.T @ targets))
        intercepts = (factor[0, -outputs:] - factor[0, 1:-outputs] @ slopes) / factor[0, 0]
        return np.concatenate([intercepts[:, None], slopes], axis=1)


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
