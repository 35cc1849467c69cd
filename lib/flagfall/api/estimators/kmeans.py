"""k-means as a scikit-learn estimator."""

from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self
from warnings import warn

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.options import Device
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.clustering.gpu_steps import CUPY, OnGpu, in_shards
from flagfall.models.clustering.kmeans import KMeansSettings, measure_spread, too_few_distinct_rows
from flagfall.models.clustering.lloyd import Descent, require_finite, sweep
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.placement import Placement, device_name

COUNT = Interval(Integral, 1, None, closed="left")


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Like `sklearn.cluster.KMeans`, for NumPy and Dask arrays. A Dask array gives lazy Dask results.

    `n_init` restarts run on a weighted sample, and exact Lloyd steps on all rows follow from the best.
    Distances are computed in float32 and summed in float64. `device` is "auto", "cpu" or "gpu".
    After fitting, `device_` names the one used, and `device_note_` says why "auto" left a GPU idle.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [COUNT],
        "init": [StrOptions({"k-means++", "k-means||", "random"}), "array-like"],
        "n_init": [StrOptions({"auto"}), COUNT],
        "max_iter": [COUNT],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "device": [StrOptions({"auto", "cpu", "gpu"})],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        device: Device = "auto",
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.random_state, self.device = max_iter, tol, random_state, device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._validate_params()
        X = checked(self, X, fitting=True)
        settings = self._settings()
        with (
            array_matrix(X, _weights(X, sample_weight)) as on_cpu,
            Placement(on_cpu.engine, self.device, CUPY, "KMeans") as placement,
        ):
            matrix = on_cpu.on(placement.choose(settings.estimate(None, on_cpu)))
            if matrix.size < self.n_clusters:
                raise ValueError(f"n_samples={matrix.size} should be >= n_clusters={self.n_clusters}.")
            seed = (
                0 if not isinstance(self.init, str) else check_random_state(self.random_state).randint(2**31)
            )
            [descent] = settings.descend(matrix, partial(measure_spread, matrix), seed)
            if descent.too_few_rows:  # scikit-learn's own contract: a warning, and repeated centres
                warn(str(too_few_distinct_rows(self.n_clusters)), ConvergenceWarning, stacklevel=2)
            self.cluster_centers_ = matrix.encoding.to_own_units(descent.centers).astype(X.dtype)
            shards = in_shards(matrix)
            self.n_iter_ = len(descent.inertias)
            self.device_ = device_name(matrix.engine, len(shards.blocks))
            self.device_note_ = placement.note()
            self._n_features_out = self.n_clusters
            if is_lazy(X):
                self.labels_, self.inertia_ = self._lazy_labels(X), sweep(shards, [descent], "")[0].inertia
            else:
                self.labels_, self.inertia_ = _label(shards, descent)
        return self

    def predict(self, X: Any) -> Any:
        X = checked(self, X, fitting=False)
        if is_lazy(X):
            return self._lazy_labels(X)
        # Never "gpu": a fitted estimator must also predict on a machine without one.
        return _nearest(self.cluster_centers_, X, "cpu" if self.device == "cpu" else "auto")

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Any:
        """Each row's distance to each centre."""
        X = checked(self, X, fitting=False)
        distances = partial(_distances, self.cluster_centers_)
        if is_lazy(X):
            return X.map_blocks(distances, chunks=(X.chunks[0], (self.n_clusters,)), dtype=X.dtype)
        return distances(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of X, negated."""
        X = checked(self, X, fitting=False)
        with array_matrix(X, _weights(X, sample_weight)) as matrix:
            return -sweep(matrix, [_at(self.cluster_centers_, matrix)], "")[0].inertia

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> KMeansSettings:
        given = None if isinstance(self.init, str) else check_array(self.init).tolist()
        return KMeansSettings(
            k=int(self.n_clusters),
            init=given or ("random" if self.init == "random" else "k-means++"),
            restarts=None if isinstance(self.n_init, str) else self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _lazy_labels(self, X: Any) -> Any:
        return X.map_blocks(partial(_nearest, self.cluster_centers_), drop_axis=1, meta=np.empty(0, np.int32))


def _weights(X: Any, sample_weight: Any) -> Any:
    if sample_weight is None or is_lazy(X):
        return sample_weight
    return _check_sample_weight(sample_weight, X, ensure_non_negative=True)


def _at(centers: Doubles, matrix: Matrix) -> Descent:
    clustering = Clustering.of(matrix.encoding.to_scaled(centers))
    return Descent(clustering.prototypes, steps=clustering.steps)


def _label(matrix: Matrix, descent: Descent) -> tuple[Array, float]:
    labels, ends = np.zeros(matrix.size, np.int32), np.cumsum([block.size for block in matrix.blocks])

    def label(block: Block) -> float:
        return descent.steps.totals(
            block, descent.centers, labels[: ends[block.index]][-block.size :]
        ).inertia

    with descent.steps.running():
        return labels, sum(
            matrix.map("label", label, descent.steps.nanoseconds_per_row(*descent.centers.shape))
        )


def _nearest(centers: Doubles, X: Array, device: Device = "cpu") -> Array:
    if not len(X):
        return np.empty(0, np.int32)
    with array_matrix(X) as on_cpu, Placement(on_cpu.engine, device, CUPY, "KMeans") as placement:
        clustering = Clustering.of(on_cpu.encoding.to_scaled(centers))
        engine = placement.choose(clustering.estimate(len(X), on_cpu.engine.threads))
        steps = OnGpu() if engine.gpus else clustering.steps
        matrix = in_shards(on_cpu.on(engine))
        labels, inertia = _label(matrix, Descent(clustering.prototypes, steps=steps))
    require_finite(inertia)
    return labels


def _distances(centers: Doubles, X: Array) -> Array:
    from scipy.spatial.distance import cdist

    return cdist(X, centers).astype(X.dtype, copy=False)
