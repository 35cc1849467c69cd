"""What every kind of model provides: settings that fit it, and a model that predicts, saves and loads."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.passes import one_blas_thread
from flagfall.errors import UserError
from flagfall.inputs.config import DataSettings
from flagfall.kernels.arrays import Array
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import MAX_INDICATORS, Schema
from flagfall.store.files import write_whole

ARRAYS_FILE = "arrays.npz"

# Types for the fields of settings. A job's values are checked against them.
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
NotNegative = Annotated[float, Meta(ge=0)]


class Model(ABC):
    """A fitted model. It is pickled and sent to the workers.

    One that has no target derives from `Clustering` or `Transformer`.
    """

    gpu: ClassVar[GpuLibrary | None] = None  # with one, `predict` runs on the task's GPU, if it has one

    @abstractmethod
    def predict(self, block: Block) -> Array:
        """Predict the rows of `block`.

        Returns:
            For a classifier, a (row, class) array of probabilities. For a regressor, a (row, target) array in
            the targets' own units. For a clustering, each row's cluster. For a transformer, a (row, output) array.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model into the empty `folder`, as data and never as code. See `save_arrays`."""

    def decision_threshold(self) -> float | None:
        """The probability from which the second of two classes is predicted, or None for the likeliest class."""
        return None

    def predicted_quantiles(self) -> tuple[float, ...]:
        """The quantiles of each target that `predict` gives in further columns, after the predictions."""
        return ()

    def nanoseconds_per_row(self) -> float:
        """A rough cost of `predict` on one thread, for sharing out the work."""
        return 100

    def gpu_nanoseconds_per_row(self) -> float:
        """The same cost on a GPU, copying included."""
        return self.nanoseconds_per_row()

    def estimate(self, rows: int, threads: int) -> Estimate:
        """How long predicting that many `rows` should take, on that many `threads` and on a GPU."""
        cpu_seconds = rows * self.nanoseconds_per_row() / threads / 1e9
        gpu_seconds = rows * self.gpu_nanoseconds_per_row() / 1e9
        return Estimate(cpu_seconds, gpu_seconds)

    def running(self) -> AbstractContextManager[Any]:
        """A context that the driver holds while a pass calls `predict`."""
        return one_blas_thread()

    def native(self) -> Any:
        """The object of the library that fitted the model, such as a torch module."""
        raise UserError("This kind of model is no library's object. Its numbers are in result['model'].")


class HeldOut(NamedTuple):
    """Training rows, each with what `predict` would give from a model that was not fitted to it."""

    rows: Block
    predictions: Array
    error_ratio: float = (
        1  # how large the fitted model's errors on new rows are, against those of `predictions`
    )


class Fitted(NamedTuple):
    """What `Settings.fit` returns."""

    model: Model
    # Plain data for `model` in result.json. `tasks.summaries` has the keys that reports draw.
    summary: dict[str, Any]
    notes: list[str]  # what the user should know, such as any sampling
    held_out: HeldOut | None = None  # if the fit has such rows, calibration need not hold out more


class Settings(Struct, kw_only=True):
    """The `[model]` table of a job. A kind adds its own fields, and defines `fit` and `load`."""

    supervised: ClassVar[bool] = True  # it needs a target
    by_codes: ClassVar[bool] = False  # it reads categories as codes, and not as filled-in indicators
    pools_levels: ClassVar[bool] = True  # it cannot tell apart the levels that share an indicator
    takes_encoders: ClassVar[bool] = False  # it can use free text, and categories with any number of levels
    reads_hashes: ClassVar[bool] = False  # it encodes hashed categories itself
    gives_held_out: ClassVar[bool] = False  # its `fit` returns `Fitted.held_out`
    extra: ClassVar[str] = ""  # the optional part of Flagfall that brings its `packages`
    packages: ClassVar[tuple[str, ...]] = ()  # that the client and every worker must have
    gpu: ClassVar[GpuLibrary | None] = None  # the library through which it can use a GPU

    kind: str = ""

    def data_for(self, data: DataSettings) -> DataSettings:
        """The job's `data` table with what these settings imply, such as a formula's columns, as a copy."""
        return data

    def check(self, data: DataSettings) -> None:
        """Raise a `UserError` if these settings cannot work with `data`. It reads no input and changes nothing."""
        if self.supervised and not data.target:
            raise UserError(
                f"The model kind {self.kind} needs a target. Name one with --target or data.target."
            )
        if data.target and not self.supervised:
            raise UserError(
                f"The model kind {self.kind} takes no target. Leave it out, or choose another kind."
            )
        require_extra(f"The model kind {self.kind}", self.extra, self.packages)

    def worker_packages(self) -> tuple[str, ...]:
        """What every worker must be able to import: `packages`, and the kind's own if it is not Flagfall."""
        own_package = type(self).__module__.partition(".")[0]
        return self.packages if own_package == "flagfall" else (own_package, *self.packages)

    def max_indicators(self, schema: Schema) -> int:
        """How many levels of a category in `schema` get an indicator each. The rarer ones share one more."""
        return MAX_INDICATORS

    def class_weights(self, schema: Schema) -> tuple[float, ...]:
        """The weight of each of `schema`'s classes in the fit, or none if they count alike."""
        return ()

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        """How long `fit` should take on the rows of `matrix` under `schema`. Only a kind with a `gpu` need know."""
        return Estimate(0, 0)

    def fit(self, problem: Problem) -> Fitted:
        """Fit a model to the training rows of `problem`, and return it with its figures and notes."""
        raise NotImplementedError

    def load(self, folder: Path, schema: Schema) -> Model:
        """Read back the model that was saved in `folder`, and was fitted to the columns in `schema`."""
        raise NotImplementedError


def require_extra(subject: str, extra: str, packages: tuple[str, ...]) -> None:
    """Raise a `UserError` if something optional is not installed.

    Args:
        subject: What needs it, to begin the message with.
        extra: The extra of Flagfall that installs it, if one does.
        packages: The names that it is imported by.
    """
    for package in packages:
        if not find_spec(package):
            remedy = f"Install Flagfall with its [{extra}] extra" if extra else "Install it"
            raise UserError(f"{subject} needs {package}, which is not installed. {remedy}.")


def save_arrays(folder: Path, **arrays: Any) -> None:
    """Store a model's `arrays` by name in its `folder`."""
    for name, array in arrays.items():
        # Before NumPy 2.2, `savez` has no `allow_pickle`, and would store that argument as one more array.
        if np.asarray(array).dtype.hasobject:
            raise TypeError(f"The array {name} holds Python objects, which a model never stores.")
    content = BytesIO()
    np.savez(content, **arrays)
    write_whole(folder / ARRAYS_FILE, content.getvalue())


def load_arrays(folder: Path) -> dict[str, Array]:
    """The arrays that `save_arrays` stored in `folder`, by name."""
    content = BytesIO((folder / ARRAYS_FILE).read_bytes())
    return dict(np.load(content, allow_pickle=False))


def ungrouped(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The arrays of several named `groups` as one set, each under the name `group.name`."""
    return {f"{group}.{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def grouped(arrays: Mapping[str, Array]) -> dict[str, dict[str, Array]]:
    """The groups that `ungrouped` made these `arrays` from, in their order."""
    groups: dict[str, dict[str, Array]] = {}
    for path, array in arrays.items():
        group, _, name = path.partition(".")
        groups.setdefault(group, {})[name] = array
    return groups
