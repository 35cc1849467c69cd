"""What every kind of model provides: settings that fit it, and a model that predicts, saves and loads."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from flagfall.engine.options import Device
from flagfall.engine.passes import Engine
from flagfall.errors import UserError
from flagfall.features.matrix import Block, Matrix
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]


@dataclass(frozen=True)
class Problem:
    """The training rows, and all else that a model may know."""

    matrix: Matrix
    schema: Schema
    seed: int = 0
    checkpoints: Path | None = None  # a folder that outlives a killed run


class Model(ABC):
    """A fitted model. It is sent to the workers."""

    @abstractmethod
    def predict(self, block: Block) -> Array:
        """A cluster for each row, or a (row, class) array of probabilities, or a (row, target) array."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def nanoseconds_per_row(self) -> float:
        """A rough cost of `predict`, for sharing out the work."""
        return 100


class Fitted(NamedTuple):
    model: Model
    summary: dict[str, Any]  # for `model` in result.json
    notes: list[str]


class Settings(Struct, kw_only=True):
    """The `[model]` table of a job."""

    supervised: ClassVar[bool] = True
    dtype: ClassVar[str] = "float32"  # how the features are stored
    kind: str = ""

    def place(self, engine: Engine, device: Device) -> Engine:
        """The engine to fit on: this one, or its GPUs."""
        if device == "gpu":
            raise UserError(f"The model kind {self.kind} does not run on a GPU. Use --device auto or cpu.")
        return engine

    def fit(self, problem: Problem) -> Fitted:
        raise NotImplementedError

    def load(self, folder: Path) -> Model:
        raise NotImplementedError


def save_arrays(folder: Path, **arrays: Any) -> None:
    np.savez(folder / "arrays.npz", allow_pickle=False, **arrays)


def load_arrays(folder: Path) -> dict[str, Array]:
    with np.load(folder / "arrays.npz", allow_pickle=False) as stored:
        return dict(stored)
