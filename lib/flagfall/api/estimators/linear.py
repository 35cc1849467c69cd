"""The linear models as scikit-learn estimators over NumPy and Dask arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy
from flagfall.dataset.matrix import Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.linear.design import Design, probabilities
from flagfall.models.linear.estimates import solve
from flagfall.models.linear.factors import Factoriser, independent_columns
from flagfall.models.linear.logistic import LogisticSettings
from flagfall.models.linear.penalised import (
    ElasticNetSettings,
    LassoSettings,
    PenalisedSettings,
    RidgeSettings,
)


class _Linear(BaseEstimator):  # type: ignore[misc]
    coef_: Doubles
    intercept_: Any

    @contextmanager
    def _training(self, X: Any, y: Any) -> Iterator[tuple[Matrix, Design]]:
        if not is_lazy(X):
            check_consistent_length(X, y)
        with array_matrix(X, targets=y) as matrix:
            yield matrix, Design.of(matrix.encoding)

    def _as_target(self, y: Any, **options: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if is_lazy(y):
            return y.to_dask_array() if hasattr(y, "to_dask_array") else y
        return check_array(y, ensure_2d=False, input_name="y", **options)

    def _apply(self, function: Any, X: Any) -> Any:
        """`function` of the scores: at once for a NumPy array, and lazily for a Dask one."""
        X = checked(self, X, fitting=False)
        apply = partial(_of_scores, function, self.coef_, self.intercept_)
        if not is_lazy(X):
            return apply(X)
        empty = apply(np.empty((0, X.shape[1])))
        if empty.ndim == 1:
            return X.map_blocks(apply, drop_axis=1, meta=empty)
        return X.map_blocks(apply, chunks=(X.chunks[0], empty.shape[1:]), meta=empty)

    def _settings(self, kind: Any) -> Any:
        try:
            return msgspec.convert(
                {name: np.asarray(value).tolist() for name, value in self.get_params().items()}, kind
            )
        except msgspec.ValidationError as error:
            raise ValueError(f"A parameter of {type(self).__name__} is not valid: {error}.") from None


class _Regressor(MultiOutputMixin, RegressorMixin, _Linear):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Self:
        X, y = checked(self, X, fitting=True), self._as_target(y, dtype=float)
        with self._training(X, y) as (matrix, design):
            first = matrix.blocks[0].load().targets()
            own = design.in_own_units(
                self._solve(matrix, Factoriser(design, first[:256].mean(0)), X.dtype.name)
            )
        self.intercept_, self.coef_ = (own[0], own[1:].T) if y.ndim > 1 else (own[0, 0], own[1:, 0])
        return self

    def predict(self, X: Any) -> Any:
        return self._apply(np.asarray, X)

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        raise NotImplementedError


class LinearRegression(_Regressor):
    """Exact least squares in one pass. A column that adds nothing gets 0, and its number is in `redundant_`."""

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        (factor, precision), outputs = factoriser.factor(matrix, dtype), len(factoriser.means)
        kept = independent_columns(factor[:, :-outputs], precision)
        self.redundant_ = np.setdiff1d(np.arange(matrix.width), np.array(kept) - 1)
        weights, _ = solve(factor[:, :-outputs], factor[:, -outputs:], kept)
        weights[0] += factoriser.means
        return weights


class _Penalised(_Regressor):
    _kind: type[PenalisedSettings]

    def __init__(self, alpha: float | None = 1.0, *, folds: int = 10) -> None:
        self.alpha, self.folds = alpha, folds

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        weights, summary = self._settings(self._kind).solve(matrix, factoriser)
        self.alpha_ = summary["alpha"]
        return weights


class Ridge(_Penalised):
    """As in scikit-learn, in one pass. With `alpha=None`, the same pass cross-validates it into `alpha_`."""

    _kind = RidgeSettings


class Lasso(_Penalised):
    """As in scikit-learn, in one pass. With `alpha=None`, the same pass cross-validates it into `alpha_`."""

    _kind = LassoSettings


class ElasticNet(_Penalised):
    """As in scikit-learn, in one pass. With `alpha=None`, the same pass cross-validates it into `alpha_`."""

    _kind = ElasticNetSettings

    def __init__(self, alpha: float | None = 1.0, *, l1_ratio: float = 0.5, folds: int = 10) -> None:
        self.alpha, self.l1_ratio, self.folds = alpha, l1_ratio, folds


class LogisticRegression(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Binary or multinomial with an L2 penalty, as in scikit-learn, in a few passes."""

    def __init__(self, *, C: float = 1.0, max_iter: int = 200, tol: float = 1e-9) -> None:
        self.C, self.max_iter, self.tol = C, max_iter, tol

    def fit(self, X: Any, y: Any) -> Self:
        X, y = checked(self, X, fitting=True), self._as_target(y, dtype=None)
        y = y if is_lazy(y) else column_or_1d(y, warn=True)
        self.classes_ = np.asarray(np.unique(y))
        check_classification_targets(
            self.classes_[:20] if self.classes_.dtype.kind != "f" else np.repeat(self.classes_, 3)
        )
        if len(self.classes_) < 2:
            raise ValueError(
                f"Logistic regression needs at least 2 classes, but y has only one class: {self.classes_}."
            )
        codes = (
            y.map_blocks(self.classes_.searchsorted, dtype=int)
            if is_lazy(y)
            else self.classes_.searchsorted(y)
        )
        with self._training(X, codes) as (matrix, design):
            weights, summary = self._settings(LogisticSettings).solve(matrix, design, len(self.classes_), 0)
        own = design.in_own_units(weights)
        self.intercept_, self.coef_, self.n_iter_ = own[0], own[1:].T, np.array([summary["passes"]])
        return self

    def decision_function(self, X: Any) -> Any:
        return self._apply(_squeezed, X)

    def predict_proba(self, X: Any) -> Any:
        return self._apply(_chances, X)

    def predict(self, X: Any) -> Any:
        return self._apply(partial(_likeliest, getattr(self, "classes_", None)), X)


def _of_scores(function: Any, slopes: Doubles, intercept: Any, X: Array) -> Array:
    return function(X @ slopes.T + intercept)


def _squeezed(scores: Doubles) -> Doubles:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _chances(scores: Doubles) -> Doubles:
    return probabilities(scores.T).T


def _likeliest(classes: Any, scores: Doubles) -> Array:
    return classes[_chances(scores).argmax(1)]
