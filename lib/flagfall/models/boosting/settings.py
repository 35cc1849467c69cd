"""The `xgboost` kind."""

import socket
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, ClassVar

import numpy as np
import psutil
from msgspec import Meta

from flagfall.engine.devices import installed_gpus
from flagfall.engine.imports import import_without
from flagfall.engine.options import Device
from flagfall.engine.passes import Engine, Seat
from flagfall.engine.rank import Rank
from flagfall.features.matrix import Block, BlockHandle
from flagfall.features.problem import Problem
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array
from flagfall.models.contract import (
    Count,
    Fitted,
    Fraction,
    Model,
    NotNegative,
    Positive,
    Settings,
)
from flagfall.models.placement import NO_GPU, choose_engine
from flagfall.store.files import write_whole

TREES = "xgboost.ubj"
BIN_ROWS = 200_000
Share = Annotated[float, Meta(gt=0, le=1)]


class XgboostSettings(Settings):
    by_codes: ClassVar[bool] = True
    extra: ClassVar[str] = "xgboost"
    packages: ClassVar[tuple[str, ...]] = ("xgboost",)

    rounds: Count = 200
    max_depth: Annotated[int, Meta(ge=1, le=30)] = 6
    learning_rate: Positive = 0.1
    subsample: Share = 1
    colsample_bytree: Share = 1
    min_child_weight: NotNegative = 1
    reg_lambda: NotNegative = 1
    patience: Count | None = None
    validation_fraction: Fraction = 0.1
    external_memory: bool | None = None
    ranks: Count | None = None
    checkpoint_seconds: NotNegative = 10

    def place(self, engine: Engine, device: Device) -> Engine:
        return choose_engine(engine, device, xgboost_gpus, "xgboost")

    def fit(self, problem: Problem) -> Fitted:
        engine = problem.matrix.engine
        train, held, notes = problem.with_validation(self.validation_fraction, bool(self.patience))

        def seats() -> list[Seat]:
            # Each rank needs rows of every matrix.
            return self._seats(engine.seats())[: min(len(train.blocks), len(held) or len(train.blocks))]

        boosting = Boosting(self, problem.schema, list(train.blocks), held, problem.seed, problem.work)
        trees, summary = engine.gang("fit", f"{__name__}:train", boosting, seats, train.listener)
        if summary.pop("bins_from_sample"):
            notes.append(
                f"The edges of XGBoost's bins come from about {BIN_ROWS:,} random rows. The trees learn from all."
            )
        if self.ranks and summary["ranks"] < self.ranks:
            notes.append(
                f"XGBoost ran as {summary['ranks']} of the {self.ranks} ranks asked for. "
                "A rank needs a block of its own, "
                "and one machine runs one rank with many threads, because several would listen on every interface."
            )
        return Fitted(
            Trees(trees, len(problem.schema.classes), summary["rounds"] * self.max_depth), summary, notes
        )

    def load(self, folder: Path, schema: Schema) -> Model:
        trees = Trees((folder / TREES).read_bytes(), len(schema.classes), self.rounds * self.max_depth)
        trees.native()  # a damaged file fails here
        return trees

    def _seats(self, offered: list[Seat]) -> list[Seat]:
        """One for each machine, with the threads and memory of all its workers; or one for each GPU of a cluster."""
        hosts = {seat.host: [each for each in offered if each.host == seat.host] for seat in offered}
        merged = [
            each[0]._replace(
                threads=sum(seat.threads for seat in each), memory=sum(seat.memory for seat in each)
            )
            for each in hosts.values()
        ]
        if len(hosts) == 1 and _has_outside_address():
            return merged
        usual = offered if offered[0].gpu is not None and len(hosts) > 1 else merged
        return [usual[rank % len(usual)] for rank in range(self.ranks or len(usual))]


@dataclass(frozen=True)
class Boosting:
    """What each rank is given."""

    settings: XgboostSettings
    schema: Schema
    blocks: list[BlockHandle]
    validation: list[BlockHandle]
    seed: int
    work: Path | None


@dataclass(frozen=True)
class Trees(Model):
    raw: bytes
    classes: int
    comparisons: int
    _parsed: ClassVar[dict[bytes, Any]] = {}  # the last booster, which every task of a pass needs
    _parsing: ClassVar[Lock] = Lock()

    def predict(self, block: Block) -> Array:
        with self._parsing:
            if self.raw not in self._parsed:
                self._parsed.clear()
                self._parsed[self.raw] = self.native()
                self._parsed[self.raw].set_param({"nthread": 1, "device": "cpu"})
            booster = self._parsed[self.raw]
        outputs = (
            booster.inplace_predict(block.unencoded(), validate_features=False)
            .reshape(block.size, -1)
            .astype(float)
        )
        return np.hstack([1 - outputs, outputs]) if self.classes == 2 else outputs

    def native(self) -> Any:
        return _xgboost().Booster(model_file=bytearray(self.raw))

    def save(self, folder: Path) -> None:
        write_whole(folder / TREES, self.raw)

    def nanoseconds_per_row(self) -> float:
        return 50 + self.comparisons * max(self.classes - 1, 1)


def train(rank: Rank, boosting: Boosting) -> tuple[bytes, dict[str, Any]]:
    _xgboost()
    from flagfall.models.boosting import training

    return training.train(rank, boosting)


def _xgboost() -> Any:
    """Its scikit-learn wrappers, which are not used here, take five times as long to import as the rest."""
    return import_without("xgboost", "sklearn")


def _has_outside_address() -> bool:
    addresses = (each for found in psutil.net_if_addrs().values() for each in found)
    return any(
        each.family in (socket.AF_INET, socket.AF_INET6) and each.address not in ("127.0.0.1", "::1")
        for each in addresses
    )


def xgboost_gpus() -> list[str] | str:
    if not installed_gpus():
        return NO_GPU
    return (
        ["CUDA"] * installed_gpus()
        if _xgboost().build_info()["USE_CUDA"]
        else "this build of XGBoost cannot use it"
    )
