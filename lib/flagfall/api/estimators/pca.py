"""Principal component analysis as a scikit-learn estimator."""

from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import Interval, RealNotInt
from sklearn.utils.validation import check_is_fitted

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy, map_rows, split_rows
from flagfall.kernels.arrays import Array
from flagfall.models.pca import MAX_COLUMNS, principal_components


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Like `sklearn.decomposition.PCA`, in one pass over a NumPy or Dask array or frame.

    It decomposes the covariance matrix, so it takes any number of rows but at most 4,096 columns.

    Args:
        n_components: A count, or the share of the variance to exceed, or None to keep every component.
        whiten: Whether `transform` scales each output to unit variance.

    Attributes:
        components_: A (component, column) array of unit vectors, from the largest variance down.
        explained_variance_: The variance along each component.
        explained_variance_ratio_: The same, as shares of the total variance.
        singular_values_: Those of the centred rows, one for each component.
        mean_: Each column's mean.
        n_components_: How many components were kept.
        n_samples_: How many rows were fitted.
        noise_variance_: The mean variance along the components that were not kept.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
            None,
        ],
        "whiten": ["boolean"],
    }

    def __init__(self, n_components: int | float | None = None, *, whiten: bool = False) -> None:
        self.n_components = n_components
        self.whiten = whiten

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the principal components of the rows `X`, and return this estimator. `y` is ignored."""
        self._validate_params()
        X = checked(self, X, fitting=True)
        with array_matrix(X) as matrix:
            self._check_shape(matrix.size, matrix.width)
            pca = principal_components(matrix, self.n_components or min(matrix.size, matrix.width))
        self.n_samples_ = matrix.size
        self.n_components_ = len(pca.components)
        self.mean_ = matrix.encoding.to_own_units(pca.mean).astype(X.dtype)
        self.components_ = pca.components.astype(X.dtype)
        self.explained_variance_ = pca.explained_variance.astype(X.dtype)
        self.explained_variance_ratio_ = pca.explained_variance_ratio.astype(X.dtype)
        self.singular_values_ = np.sqrt(pca.explained_variance * (matrix.size - 1)).astype(X.dtype)
        self.noise_variance_ = pca.noise_variance
        self._n_features_out = self.n_components_
        return self

    def transform(self, X: Any) -> Any:
        """The rows `X` along the components, as a (row, component) array. It is lazy if `X` is."""
        X = checked(self, X, fitting=False)
        axes = self.components_ / self._output_scales()
        return map_rows(partial(_project, self.mean_, axes), X)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that `X`, a result of `transform`, stands for. They are lazy if `X` is."""
        check_is_fitted(self)
        if not is_lazy(X):
            X = check_array(X, dtype=[np.float64, np.float32])
        elif hasattr(X, "to_dask_array"):
            X = X.to_dask_array()
        if X.shape[1:] != (self.n_components_,):
            raise ValueError(f"X has shape {X.shape}, but PCA is expecting {self.n_components_} columns.")
        axes = self.components_ * self._output_scales()
        return map_rows(partial(_reconstruct, self.mean_, axes), X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_shape(self, rows: int, columns: int) -> None:
        if rows < 2:
            raise ValueError(f"PCA needs at least 2 samples to measure variance, but n_samples={rows}.")
        if columns > MAX_COLUMNS:
            raise ValueError(f"X has {columns:,} features, but PCA takes at most {MAX_COLUMNS:,}.")
        if self.n_components and self.n_components > min(rows, columns):
            raise ValueError(
                f"n_components={self.n_components} must be between 1 and "
                f"min(n_samples, n_features)={min(rows, columns)}."
            )

    def _output_scales(self) -> Array:
        """What `transform` divides each component by, as a column."""
        if not self.whiten:
            return np.ones_like(self.explained_variance_)[:, None]
        deviations = np.sqrt(self.explained_variance_)
        return deviations.clip(np.finfo(deviations.dtype).eps)[:, None]


def _project(mean: Array, axes: Array, X: Array) -> Array:
    """Centring first keeps large means from costing precision. Slices keep the centred copy small."""
    outputs = np.empty((len(X), len(axes)), np.result_type(X, axes))
    for rows in split_rows(X):
        np.matmul(X[rows] - mean, axes.T, out=outputs[rows])
    return outputs


def _reconstruct(mean: Array, axes: Array, outputs: Array) -> Array:
    rows = outputs @ axes
    rows += mean
    return rows
