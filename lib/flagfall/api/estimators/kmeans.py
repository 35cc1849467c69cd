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

from flagfall.api.estimators.array_blocks import array_matrix, checked, is_lazy, map_rows
from flagfall.dataset.matrix import Block, Matrix
from flagfall.engine.options import Device
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.clustering.gpu_steps import CUPY, OnGpu, in_shards
from flagfall.models.clustering.kmeans import KMeansSettings, measure_spread, too_few_distinct_rows
from flagfall.models.clustering.lloyd import LloydState, require_finite, totals_in_one_pass
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.placement import Placement, device_name

_COUNT = Interval(Integral, 1, None, closed="left")


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Like `sklearn.cluster.KMeans`, for NumPy and Dask arrays. A Dask array gives lazy Dask results.

    `n_init` restarts run on a weighted sample, and exact Lloyd steps on all rows follow from the best.
    Distances are computed in float32 and summed in float64.

    Args:
        n_clusters: How many centres to find.
        init: "k-means++" (or "k-means||", which is the same here), "random", or the starting centres.
        n_init: How many restarts to make, or "auto".
        max_iter: The most Lloyd steps to take.
        tol: The movement of the centres, relative to the variance, at which they have converged.
        random_state: As in scikit-learn.
        device: "auto", "cpu" or "gpu".

    Attributes:
        cluster_centers_: A (cluster, column) array.
        labels_: Each row's cluster.
        inertia_: The sum of the rows' squared distances to their centres.
        n_iter_: How many Lloyd steps were taken.
        device_: The device that was used.
        device_note_: Why "auto" left a GPU idle, if it did.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [_COUNT],
        "init": [StrOptions({"k-means++", "k-means||", "random"}), "array-like"],
        "n_init": [StrOptions({"auto"}), _COUNT],
        "max_iter": [_COUNT],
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
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows `X`, each with its `sample_weight`, and return this estimator. `y` is ignored."""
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
            [descent] = settings.descend(matrix, partial(measure_spread, matrix), self._seed())
            if descent.too_few_rows:  # scikit-learn's own contract: a warning, and repeated centres
                warn(str(too_few_distinct_rows(self.n_clusters)), ConvergenceWarning, stacklevel=2)
            self.cluster_centers_ = matrix.encoding.to_own_units(descent.centers).astype(X.dtype)
            shards = in_shards(matrix)
            self.n_iter_ = len(descent.inertias)
            self.device_ = device_name(matrix.engine, len(shards.blocks))
            self.device_note_ = placement.note()
            self._n_features_out = self.n_clusters
            if is_lazy(X):
                self.labels_ = self._lazy_labels(X)
                self.inertia_ = _inertia(shards, descent)
            else:
                self.labels_, self.inertia_ = _label(shards, descent)
        return self

    def predict(self, X: Any) -> Any:
        """The index of the nearest centre to each row of `X`."""
        X = checked(self, X, fitting=False)
        if is_lazy(X):
            return self._lazy_labels(X)
        # Never "gpu": a fitted estimator must also predict on a machine without one.
        device: Device = "cpu" if self.device == "cpu" else "auto"
        return _nearest(self.cluster_centers_, X, device)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Call `fit` with `X` and `sample_weight`, and return `labels_`. `y` is ignored."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Any:
        """A (row, cluster) array of the distance from each row of `X` to each centre."""
        X = checked(self, X, fitting=False)
        return map_rows(partial(_distances, self.cluster_centers_), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negated inertia of the rows `X`, each with its `sample_weight`. `y` is ignored."""
        X = checked(self, X, fitting=False)
        with array_matrix(X, _weights(X, sample_weight)) as matrix:
            return -_inertia(matrix, _descent_at(self.cluster_centers_, matrix))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> KMeansSettings:
        init: Any
        if not isinstance(self.init, str):
            init = check_array(self.init).tolist()
        elif self.init == "random":
            init = "random"
        else:
            init = "k-means++"
        return KMeansSettings(
            k=int(self.n_clusters),
            init=init,
            restarts=None if isinstance(self.n_init, str) else self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _seed(self) -> int:
        """Given centres need no randomness, and so leave the caller's generator as it was."""
        if not isinstance(self.init, str):
            return 0
        return check_random_state(self.random_state).randint(2**31)

    def _lazy_labels(self, X: Any) -> Any:
        return map_rows(partial(_nearest, self.cluster_centers_), X)


def _weights(X: Any, sample_weight: Any) -> Any:
    if sample_weight is None or is_lazy(X):
        return sample_weight
    return _check_sample_weight(sample_weight, X, ensure_non_negative=True)


def _descent_at(centers: Doubles, matrix: Matrix) -> LloydState:
    clustering = Clustering.of(matrix.encoding.to_scaled(centers))
    return LloydState(clustering.prototypes, steps=clustering.steps)


def _inertia(matrix: Matrix, descent: LloydState) -> float:
    [totals] = totals_in_one_pass(matrix, [descent], "")
    return totals.inertia


def _label(matrix: Matrix, descent: LloydState) -> tuple[Array, float]:
    """Each row's cluster, and the inertia. Tasks write into one array, so they must run in this process."""
    labels = np.zeros(matrix.size, np.int32)
    ends = np.cumsum([block.size for block in matrix.blocks])

    def label(block: Block) -> float:
        end = ends[block.index]
        return descent.steps.totals(block, descent.centers, labels[end - block.size : end]).inertia

    nanoseconds_per_row = descent.steps.nanoseconds_per_row(*descent.centers.shape)
    with descent.steps.running():
        inertia = sum(matrix.map("label", label, nanoseconds_per_row))
    return labels, inertia


def _nearest(centers: Doubles, X: Array, device: Device = "cpu") -> Array:
    if not len(X):
        return np.empty(0, np.int32)
    with array_matrix(X) as on_cpu, Placement(on_cpu.engine, device, CUPY, "KMeans") as placement:
        clustering = Clustering.of(on_cpu.encoding.to_scaled(centers))
        engine = placement.choose(clustering.estimate(len(X), on_cpu.engine.threads))
        steps = OnGpu() if engine.gpus else clustering.steps
        matrix = in_shards(on_cpu.on(engine))
        labels, inertia = _label(matrix, LloydState(clustering.prototypes, steps=steps))
    require_finite(inertia)
    return labels


def _distances(centers: Doubles, X: Array) -> Array:
    from scipy.spatial.distance import cdist

    return cdist(X, centers).astype(X.dtype, copy=False)
