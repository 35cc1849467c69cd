"""The linear models as scikit-learn estimators over NumPy and Dask arrays.

Each has `coef_` and `intercept_` once it is fitted. A Dask array gives lazy predictions.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy, map_rows
from flagfall.dataset.matrix import Matrix
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.linear.design import Design
from flagfall.models.linear.estimates import solve
from flagfall.models.linear.factors import Factoriser, independent_columns
from flagfall.models.linear.logistic import LogisticSettings
from flagfall.models.linear.model import probabilities
from flagfall.models.linear.penalised import (
    ElasticNetSettings,
    LassoSettings,
    PenalisedSettings,
    RidgeSettings,
)

TARGET_SAMPLE = 256  # rows whose mean is near enough to centre the targets on
MAX_CLASSES_CHECKED = 20  # with more values that never repeat, scikit-learn warns that they may be numbers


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

    def _apply(self, function: Callable[[Doubles], Array], X: Any) -> Any:
        """`function` of the rows' scores."""
        X = checked(self, X, fitting=False)
        return map_rows(partial(_of_scores, function, self.coef_, self.intercept_), X)

    def _settings(self, kind: Any) -> Any:
        """The parameters as a job's settings, which validates them."""
        parameters = {name: np.asarray(value).tolist() for name, value in self.get_params().items()}
        try:
            return msgspec.convert(parameters, kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"A parameter of {type(self).__name__} is not valid: {error}.") from None


class _Regressor(MultiOutputMixin, RegressorMixin, _Linear):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Self:
        """Fit the rows `X` to `y`, which is one target or a (row, target) array, and return this estimator."""
        X = checked(self, X, fitting=True)
        y = self._as_target(y, dtype=float)
        with self._training(X, y) as (matrix, design):
            some_targets = matrix.blocks[0].load().targets()[:TARGET_SAMPLE]
            factoriser = Factoriser(design, some_targets.mean(0))
            weights = design.in_own_units(self._solve(matrix, factoriser, X.dtype.name))
        if y.ndim == 1:
            weights = weights[:, 0]
        self.intercept_ = weights[0]
        self.coef_ = weights[1:].T
        return self

    def predict(self, X: Any) -> Any:
        """The predicted target, or targets, of each row of `X`."""
        return self._apply(np.asarray, X)

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        """The (intercept and column, target) weights on the design."""
        raise NotImplementedError


class LinearRegression(_Regressor):
    """Exact least squares in one pass. A column that adds nothing gets 0, and its index is in `redundant_`."""

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        factor, precision = factoriser.factor(matrix, dtype)
        inputs, outputs = np.hsplit(factor, [-len(factoriser.means)])
        kept = independent_columns(inputs, precision)
        kept_columns = np.array(kept) - 1  # the factor's first column is the intercept
        self.redundant_ = np.setdiff1d(np.arange(matrix.width), kept_columns)
        weights, _ = solve(inputs, outputs, kept)
        weights[0] += factoriser.means
        return weights


class _Penalised(_Regressor):
    _kind: type[PenalisedSettings]

    def __init__(self, alpha: float | None = 1.0, *, folds: int = 10) -> None:
        self.alpha = alpha
        self.folds = folds

    def _solve(self, matrix: Matrix, factoriser: Factoriser, dtype: str) -> Doubles:
        solution = self._settings(self._kind).solve(matrix, factoriser)
        self.alpha_ = solution.alpha
        return solution.weights


class Ridge(_Penalised):
    """Like `sklearn.linear_model.Ridge`, in one pass.

    With `alpha=None`, the same pass cross-validates the penalty over so many `folds`, into `alpha_`.
    """

    _kind = RidgeSettings


class Lasso(_Penalised):
    """Like `sklearn.linear_model.Lasso`, in one pass.

    With `alpha=None`, the same pass cross-validates the penalty over so many `folds`, into `alpha_`.
    """

    _kind = LassoSettings


class ElasticNet(_Penalised):
    """Like `sklearn.linear_model.ElasticNet`, in one pass. `l1_ratio` is the L1 penalty's share of `alpha`.

    With `alpha=None`, the same pass cross-validates the penalty over so many `folds`, into `alpha_`.
    """

    _kind = ElasticNetSettings

    def __init__(self, alpha: float | None = 1.0, *, l1_ratio: float = 0.5, folds: int = 10) -> None:
        super().__init__(alpha, folds=folds)
        self.l1_ratio = l1_ratio


class LogisticRegression(ClassifierMixin, _Linear):  # type: ignore[misc]
    """Binary or multinomial with an L2 penalty, as in scikit-learn, in a few passes.

    Args:
        C: The inverse strength of the penalty.
        max_iter: The most passes to make. `n_iter_` holds how many were made.
        tol: The gain in the mean loss below which the fit has converged.
    """

    def __init__(self, *, C: float = 1.0, max_iter: int = 200, tol: float = 1e-9) -> None:
        self.C = C
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the rows `X` to their classes `y`, and return this estimator."""
        X = checked(self, X, fitting=True)
        y = self._as_target(y, dtype=None)
        if not is_lazy(y):
            y = column_or_1d(y, warn=True)
        self.classes_ = _classes(y)
        encode = self.classes_.searchsorted
        codes = y.map_blocks(encode, dtype=int) if is_lazy(y) else encode(y)
        with self._training(X, codes) as (matrix, design):
            solution = self._settings(LogisticSettings).solve(matrix, design, len(self.classes_), seed=0)
        weights = design.in_own_units(solution.weights)
        self.intercept_ = weights[0]
        self.coef_ = weights[1:].T
        self.n_iter_ = np.array([len(solution.losses)])
        return self

    def decision_function(self, X: Any) -> Any:
        """The (row, class) scores of `X`. With two classes, each row has only the second's log odds."""
        return self._apply(_squeezed, X)

    def predict_proba(self, X: Any) -> Any:
        """The (row, class) probabilities of `X`, in the order of `classes_`."""
        return self._apply(_probabilities, X)

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row of `X`."""
        classes = getattr(self, "classes_", None)  # `_apply` refuses an estimator that is not fitted
        return self._apply(partial(_likeliest, classes), X)


def _classes(y: Any) -> Array:
    """The distinct values of `y`, which must be two or more, and fit to be classes."""
    classes = np.asarray(np.unique(y))
    if classes.dtype.kind == "f":
        # Each must be whole, and repeats avoid the warning.
        check_classification_targets(np.repeat(classes, 3))
    else:
        check_classification_targets(classes[:MAX_CLASSES_CHECKED])
    if len(classes) < 2:
        raise ValueError(
            f"Logistic regression needs at least 2 classes, but y has only one class: {classes}."
        )
    return classes


def _of_scores(function: Callable[[Doubles], Array], slopes: Doubles, intercept: Any, X: Array) -> Array:
    return function(X @ slopes.T + intercept)


def _squeezed(scores: Doubles) -> Doubles:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def _probabilities(scores: Doubles) -> Doubles:
    return probabilities(scores.T).T


def _likeliest(classes: Any, scores: Doubles) -> Array:
    return classes[_probabilities(scores).argmax(1)]
