"""Trees, forests, nearest neighbours and support vectors, from scikit-learn. They are saved with skops."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flagfall.engine.passes import usable_cores
from flagfall.errors import UserError
from flagfall.features.matrix import Block, BlockHandle
from flagfall.features.problem import Problem, sample_rows
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array
from flagfall.models.contract import Count, Fitted, Model, Positive, Settings, require_extra
from flagfall.models.linear.design import probabilities
from flagfall.store.files import write_whole

FILE = "estimator.skops"
SAMPLE_VALUES = 1 << 25
MANY_ROWS, MOST_LEAVES = 20_000, 4096  # full trees on many rows would fill hundreds of megabytes
# Beside what skops trusts by itself. Loading refuses any other type.
TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.linear_model._sgd_fast.Hinge",
    "sklearn.linear_model._sgd_fast.EpsilonInsensitive",
]


@dataclass(frozen=True)
class Estimator(Model):
    estimator: Any
    schema: Schema
    cost: float

    def predict(self, block: Block) -> Array:
        rows, estimator = block.dense(), self.estimator
        if not self.schema.classes:
            mean, std = _target_scaling(self.schema)
            return estimator.predict(rows).reshape(block.size, -1) * std + mean
        chances = np.zeros((block.size, len(self.schema.classes)))  # the rows it saw may have lacked a class
        if hasattr(estimator, "predict_proba"):
            chances[:, estimator.classes_] = estimator.predict_proba(rows)
        else:
            chances[:, estimator.classes_] = probabilities(
                2 * estimator.decision_function(rows).reshape(block.size, -1).T
            ).T
        return chances

    def native(self) -> Any:
        return self.estimator

    def save(self, folder: Path) -> None:
        import skops.io

        write_whole(folder / FILE, skops.io.dumps(self.estimator))

    def nanoseconds_per_row(self) -> float:
        return self.cost


class ClassicalSettings(Settings):
    max_rows: Count = 1_000_000

    def fit(self, problem: Problem) -> Fitted:
        matrix, schema = problem.matrix, problem.schema
        sample = sample_rows(matrix, min(self.max_rows, SAMPLE_VALUES // matrix.width), problem.seed)
        estimator = self.estimator(bool(schema.classes), sample.size, problem.seed)
        if "n_jobs" in estimator.get_params():
            estimator.n_jobs = min(matrix.engine.threads, usable_cores())
        try:
            estimator.fit(sample.dense(), _targets(schema, sample))
        except ValueError as error:
            raise UserError(
                f"The model kind {self.kind} cannot fit these rows: {error}. Choose another kind, or give more rows."
            ) from error
        if "n_jobs" in estimator.get_params():
            estimator.n_jobs = None  # a pass already fills the cores
        note = f"{self.kind} was trained on a random {sample.size:,} of the {matrix.size:,} training rows (model.max_rows), and measured on all."
        return Fitted(
            Estimator(estimator, schema, self.cost()),
            {"rows": sample.size},
            [note] * (sample.size < matrix.size),
        )

    def load(self, folder: Path, schema: Schema) -> Model:
        import skops.io

        return Estimator(skops.io.loads((folder / FILE).read_bytes(), TRUSTED), schema, self.cost())

    def estimator(self, classifies: bool, rows: int, seed: int) -> Any:
        raise NotImplementedError

    def cost(self) -> float:
        """Nanoseconds to predict a row, roughly."""
        return 100


class TreeSettings(ClassicalSettings):
    max_depth: Count | None = None
    min_samples_leaf: Count = 1
    max_leaves: Count | None = None

    def estimator(self, classifies: bool, rows: int, seed: int) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        return (DecisionTreeClassifier if classifies else DecisionTreeRegressor)(**self._options(rows, seed))

    def _options(self, rows: int, seed: int) -> dict[str, Any]:
        leaves = self.max_leaves or (MOST_LEAVES if rows > MANY_ROWS else None)
        return {
            "max_depth": self.max_depth,
            "min_samples_leaf": self.min_samples_leaf,
            "max_leaf_nodes": leaves,
            "random_state": seed,
        }


class ForestSettings(TreeSettings):
    trees: Count = 100
    max_rows: Count = 200_000

    def estimator(self, classifies: bool, rows: int, seed: int) -> Any:
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return (RandomForestClassifier if classifies else RandomForestRegressor)(
            self.trees, **self._options(rows, seed)
        )

    def cost(self) -> float:
        return 60 * self.trees


class KnnSettings(ClassicalSettings):
    neighbors: Count = 5
    weights: Literal["uniform", "distance"] = "uniform"
    max_rows: Count = 100_000

    def estimator(self, classifies: bool, rows: int, seed: int) -> Any:
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        if self.neighbors > rows:
            raise UserError(
                f"model.neighbors is {self.neighbors:,}, but there are {rows:,} training rows. Lower it."
            )
        return (KNeighborsClassifier if classifies else KNeighborsRegressor)(
            self.neighbors, weights=self.weights
        )

    def cost(self) -> float:
        return 20_000


class SvmSettings(ClassicalSettings):
    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 1
    gamma: Positive | Literal["scale"] = "scale"
    max_rows: Count = 10_000
    epochs: Count = 3  # of the linear kernel above `max_rows`, which learns block by block

    def fit(self, problem: Problem) -> Fitted:
        if len(problem.schema.targets) > 1:
            raise UserError("The model kind svm predicts one target. Choose one, or another kind.")
        if self.kernel == "rbf" or problem.matrix.size <= self.max_rows:
            return super().fit(problem)
        return Fitted(
            Estimator(self._incrementally(problem), problem.schema, 100), {"rows": problem.matrix.size}, []
        )

    def estimator(self, classifies: bool, rows: int, seed: int) -> Any:
        from sklearn.svm import SVC, SVR

        options = {"kernel": self.kernel, "C": self.C, "gamma": self.gamma}
        return SVC(**options, break_ties=True) if classifies else SVR(**options)

    def cost(self) -> float:
        return 50_000

    def _incrementally(self, problem: Problem) -> Any:
        require_extra(f"A linear svm on more than {self.max_rows:,} rows", "dask-ml", ("dask_ml",))
        import dask
        import dask.array as da
        from dask_ml.wrappers import Incremental
        from sklearn.linear_model import SGDClassifier, SGDRegressor

        matrix, schema = problem.matrix, problem.schema
        options = {
            "alpha": 1 / (self.C * matrix.size),
            "learning_rate": "invscaling",
            "eta0": 0.1,
            "power_t": 0.25,
            "average": True,
            "random_state": problem.seed,
        }
        learner = (
            SGDClassifier(**options) if schema.classes else SGDRegressor("epsilon_insensitive", **options)
        )
        loaded = [
            (dask.delayed(_Loader(schema, block), pure=False, nout=2)(), block.size)
            for block in matrix.blocks
        ]
        rows = da.concatenate(
            [da.from_delayed(each[0], (size, matrix.width), float) for each, size in loaded]
        )
        targets = da.concatenate(
            [da.from_delayed(each[1], (size,), int if schema.classes else float) for each, size in loaded]
        )
        incremental = Incremental(learner, random_state=np.random.RandomState(problem.seed))
        with dask.config.set(scheduler="synchronous"):  # each block needs the model that the last one left
            for _ in range(self.epochs):
                incremental.partial_fit(
                    rows, targets, **({"classes": np.arange(len(schema.classes))} if schema.classes else {})
                )
        return incremental.estimator_


@dataclass(frozen=True)
class _Loader:
    schema: Schema
    handle: BlockHandle

    def __call__(self) -> tuple[Array, Array]:
        block = self.handle.load()
        return block.dense().astype(float), _targets(self.schema, block)


def _target_scaling(schema: Schema) -> tuple[Array, Array]:
    return np.array([each.mean for each in schema.targets]), np.array(
        [each.std or 1 for each in schema.targets]
    )


def _targets(schema: Schema, block: Block) -> Array:
    """Numbers are scaled, so that a support vector machine's margin suits any unit."""
    if schema.classes:
        return block.targets()[:, 0].astype(int)
    mean, std = _target_scaling(schema)
    scaled = (block.targets() - mean) / std
    return scaled[:, 0] if scaled.shape[1] == 1 else scaled
