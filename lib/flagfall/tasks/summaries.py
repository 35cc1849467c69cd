"""The figures of a fitted model that reports know how to show, for each task.

A kind's `fit` returns its figures as plain data, and all of them go into `result.json`. Those under the keys
below are also drawn or tabulated. A figure that is not finite is stored as None.
"""

from msgspec import Struct


class Candidate(Struct):
    """One of the values of k that a clustering chose between."""

    k: int
    inertia: float
    silhouette: float


class Dendrogram(Struct):
    """The last merges of a hierarchical clustering. Each is a line through four points."""

    across: list[list[float]]
    heights: list[list[float]]
    cut: float  # the height at which the tree was cut into clusters


class ClusterSummary(Struct):
    """A clustering. The task measures the first six fields, and the kind may add the others."""

    columns: list[str]  # encoded
    centers: list[list[float]]  # (cluster, column), in the columns' own units
    scaled_centers: list[list[float]]
    sizes: list[int]
    inertia: float  # in scaled units
    noise: int = 0  # rows in no cluster
    iterations: int | None = None  # Lloyd steps on all rows
    history: list[float] | None = None  # the inertia before each of them
    candidates: list[Candidate] = []
    dendrogram: Dendrogram | None = None

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.sizes)


class CoefficientEstimate(Struct):
    """A least-squares coefficient with its test and its 95% confidence interval."""

    estimate: float | None
    std_error: float | None
    t: float | None
    p: float | None
    low: float | None
    high: float | None


class RegularisationPath(Struct):
    """The penalties that cross-validation tried, with the error and the scaled coefficients at each."""

    alphas: list[float]
    errors: list[float]
    coefficients: dict[str, list[float]]


class BlendPart(Struct):
    """One of the models that a kind tried."""

    name: str
    weight: float  # its share in the blend, which is 0 if it was left out
    held_out_error: float | None = None
    detail: str = ""  # like "5 folds, 412 trees each"


class SupervisedSummary(Struct):
    """A classifier or a regressor. A kind gives whichever of these it has."""

    coefficients: dict[str, float | list[float | None] | None] | None = None  # lists for several `outputs`
    intercept: float | list[float | None] | None = None
    outputs: list[str] | None = None
    estimates: dict[str, CoefficientEstimate] | None = None
    r2: float | None = None  # on the training rows, beside `estimates`
    adjusted_r2: float | None = None
    alpha: float | None = None  # the penalty
    path: RegularisationPath | None = None
    history: dict[str, list[float | None]] | None = None  # learning curves. The first list is their x axis.
    parts: list[BlendPart] = []
    held_out_metric: str = ""  # "log_loss" or "rmse": what each `held_out_error` is
    held_out_error: float | None = None  # of the blend
    choice: str = ""  # why the parts have these weights
    threshold: float | None = None  # the probability from which the second of two classes is predicted
    quantiles: list[float] = []  # that are predicted beside each target


class TransformSummary(Struct):
    """A transformation. The task names its `outputs`, and a linear projection such as PCA adds the rest."""

    outputs: list[str]
    columns: list[str] = []  # encoded
    components: list[list[float]] = []  # (output, column)
    explained_variance: list[float] = []
    explained_variance_ratio: list[float] = []
