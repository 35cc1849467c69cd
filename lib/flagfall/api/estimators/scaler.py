"""Standard scaling as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy
from flagfall.dataset.matrix import Block
from flagfall.kernels.columns.moments import Moments
from flagfall.kernels.columns.running_sums import row_moments


class StandardScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Like `sklearn.preprocessing.StandardScaler`, in one pass over a NumPy or Dask array or frame.

    Args:
        with_mean: Whether `transform` subtracts the means.
        with_std: Whether it divides by the standard deviations.

    Attributes:
        mean_: Each column's mean. Missing values are skipped.
        var_: Each column's variance.
        scale_: Each column's standard deviation, or 1 for a constant.
        n_samples_seen_: The number of rows, or one for each column if missing values make them differ.
    """

    def __init__(self, *, with_mean: bool = True, with_std: bool = True) -> None:
        self.with_mean = with_mean
        self.with_std = with_std

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the columns of `X`, and return this estimator. `y` is ignored."""
        with array_matrix(checked(self, X, fitting=True, allow_nan=True)) as matrix:
            moments = matrix.reduce("scale", _block_moments, Moments.merge, matrix.width)
        counts = moments.present.astype(np.int64)
        self.n_samples_seen_ = counts if np.ptp(counts) else counts[0]
        self.mean_ = moments.mean
        self.var_ = moments.variance(ddof=0)
        self.scale_ = np.sqrt(np.where(self.var_ > 0, self.var_, 1))
        return self

    def transform(self, X: Any) -> Any:
        """A scaled copy of `X`. A Dask array or frame gives a lazy one."""
        return self._apply(_scale, X)

    def inverse_transform(self, X: Any) -> Any:
        """A copy of `X` with the scaling undone. A Dask array or frame gives a lazy one."""
        return self._apply(_unscale, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _apply(self, function: Any, X: Any) -> Any:
        values = checked(self, X, fitting=False, allow_nan=True)
        mean = self.mean_ if self.with_mean else np.zeros_like(self.mean_)
        scale = self.scale_ if self.with_std else np.ones_like(mean)
        if not is_lazy(X):
            return function(values, mean, scale)
        if hasattr(X, "columns"):
            return (X - mean) / scale if function is _scale else X * scale + mean
        return values.map_blocks(function, mean.tolist(), scale.tolist(), dtype=values.dtype)


def _block_moments(block: Block) -> Moments:
    return row_moments(block.values.T)


def _scale(X: Any, mean: Any, scale: Any) -> Any:
    scaled = np.subtract(X, mean, out=np.empty_like(X), casting="same_kind")
    scaled /= np.asarray(scale, X.dtype)
    return scaled


def _unscale(X: Any, mean: Any, scale: Any) -> Any:
    return np.add(X * np.asarray(scale, X.dtype), mean, out=np.empty_like(X), casting="same_kind")
