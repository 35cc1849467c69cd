"""What every kind of model provides: settings that fit it, and a model that predicts, saves and loads."""

from abc import ABC, abstractmethod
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

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(gt=0, lt=1)]
NotNegative = Annotated[float, Meta(ge=0)]


class Model(ABC):
    """A fitted model. It is sent to the workers."""

    gpu: ClassVar[GpuLibrary | None] = None  # with one, `predict` runs on the task's card, if it has one

    @abstractmethod
    def predict(self, block: Block) -> Array:
        """A cluster for each row, or a (row, class) array of probabilities, or a (row, target) array."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def nanoseconds_per_row(self) -> float:
        """A rough cost of `predict`, for sharing out the work."""
        return 100

    def gpu_nanoseconds_per_row(self) -> float:
        """The same on a card, with the copying."""
        return self.nanoseconds_per_row()

    def estimate(self, rows: int, threads: int) -> Estimate:
        """How long predicting that many rows should take."""
        return Estimate(
            rows * self.nanoseconds_per_row() / threads / 1e9, rows * self.gpu_nanoseconds_per_row() / 1e9
        )

    def running(self) -> AbstractContextManager[Any]:
        """What holds while a pass calls `predict`."""
        return one_blas_thread()

    def native(self) -> Any:
        """The object of the library that fitted it."""
        raise UserError("This kind of model is no library's object. Its numbers are in result['model'].")


class Fitted(NamedTuple):
    model: Model
    summary: dict[str, Any]  # for `model` in result.json
    notes: list[str]


class Settings(Struct, kw_only=True):
    """The `[model]` table of a job."""

    supervised: ClassVar[bool] = True
    by_codes: ClassVar[bool] = False  # it reads categories as codes, and not as filled-in indicators
    pools_levels: ClassVar[bool] = True  # it cannot tell apart the levels that share an indicator
    extra: ClassVar[str] = ""  # the optional part of Flagfall that brings its `packages`
    packages: ClassVar[tuple[str, ...]] = ()
    gpu: ClassVar[GpuLibrary | None] = None
    kind: str = ""

    def data_for(self, data: DataSettings) -> DataSettings:
        """The job's `[data]` table with what these settings imply, such as a formula's columns."""
        return data

    def check(self, data: DataSettings) -> None:
        """Refuse settings that cannot work. This reads no input and changes nothing."""
        if self.supervised != bool(data.target):
            cause, remedy = (
                ("needs", "Name one with --target or data.target")
                if self.supervised
                else ("takes no", "Leave it out, or choose another kind")
            )
            raise UserError(f"The model kind {self.kind} {cause} {'a ' * self.supervised}target. {remedy}.")
        require_extra(f"The model kind {self.kind}", self.extra, self.packages)

    def most_indicators(self, schema: Schema) -> int:
        """How many of a column's levels get an indicator each. The rarer ones share one more."""
        return MAX_INDICATORS

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        """How long `fit` should take. Only a kind that has a `gpu` needs to know."""
        return Estimate(0, 0)

    def fit(self, problem: Problem) -> Fitted:
        raise NotImplementedError

    def load(self, folder: Path, schema: Schema) -> Model:
        raise NotImplementedError


def require_extra(what: str, extra: str, packages: tuple[str, ...]) -> None:
    if lacking := [package for package in packages if not find_spec(package)]:
        raise UserError(
            f"{what} needs {lacking[0]}, which is not installed. Install Flagfall with its [{extra}] extra."
        )


def save_arrays(folder: Path, **arrays: Any) -> None:
    # Before NumPy 2.2, `savez` has no `allow_pickle`, and would store that argument as one more array.
    if pickled := [name for name, array in arrays.items() if np.asarray(array).dtype.hasobject]:
        raise TypeError(f"The array {pickled[0]} holds Python objects, which a model never stores.")
    content = BytesIO()
    np.savez(content, **arrays)
    write_whole(folder / "arrays.npz", content.getvalue())


def load_arrays(folder: Path) -> dict[str, Array]:
    return dict(np.load(BytesIO((folder / "arrays.npz").read_bytes()), allow_pickle=False))
