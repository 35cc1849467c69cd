"""The `xgboost` kind."""

import socket
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, ClassVar

import numpy as np
import psutil
from msgspec import Meta

from flagfall.engine.devices import NO_GPU, installed_gpus
from flagfall.engine.imports import import_without
from flagfall.engine.passes import Seat
from flagfall.engine.rank import Rank
from flagfall.features.matrix import Block, BlockHandle
from flagfall.features.problem import Problem
from flagfall.features.schema import Schema
from flagfall.features.splits import Split
from flagfall.kernels.arrays import Array
from flagfall.models.boosting import base_score
from flagfall.models.boosting.stopping import MOST_ROUNDS, PATIENCE, best_round, plan_stopping, refit_note
from flagfall.models.contract import (
    Count,
    Fitted,
    Fraction,
    Model,
    NotNegative,
    Positive,
    Settings,
)
from flagfall.models.placement import GpuLibrary
from flagfall.store.files import write_whole

TREES = "xgboost.ubj"
BIN_ROWS = 200_000
Share = Annotated[float, Meta(gt=0, le=1)]


class XgboostSettings(Settings):
    by_codes: ClassVar[bool] = True
    pools_levels: ClassVar[bool] = False
    gpu: ClassVar[GpuLibrary | None] = GpuLibrary(
        lambda: xgboost_gpus(), "Install a build of XGBoost for CUDA", 3
    )
    extra: ClassVar[str] = "xgboost"
    packages: ClassVar[tuple[str, ...]] = ("xgboost",)

    rounds: Count | None = None  # chosen on held-out rows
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

    def fit(self, problem: Problem) -> Fitted:
        boosting, notes = self._plan(problem)
        trees, summary = self._run(problem, boosting)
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
        raw = (folder / TREES).read_bytes()
        trees = Trees(raw, len(schema.classes), comparisons=0)
        rounds = trees.native().num_boosted_rounds()  # a damaged file fails here
        return replace(trees, comparisons=rounds * self.max_depth)

    def _plan(self, problem: Problem) -> tuple["Boosting", list[str]]:
        """The fit that gives the model, and the notes on how it stops."""
        everything = Boosting(
            settings=self,
            schema=problem.schema,
            blocks=list(problem.matrix.blocks),
            validation=[],
            rounds=self.rounds or MOST_ROUNDS,
            patience=self.patience,
            seed=problem.seed,
            work=problem.work,
        )
        if self.rounds or self.patience:
            train, held, notes = problem.with_validation(self.validation_fraction, bool(self.patience))
            return replace(everything, blocks=list(train.blocks), validation=held), notes

        def watched(split: Split) -> Boosting:
            rest, held = (list(problem.matrix_of(rows).blocks) for rows in split)
            # The starting score must not know the held-out rows, or it would seem better than it is.
            schema = Problem.of(split[0], problem.data, self, problem.seed, problem.matrix.engine).schema
            return replace(everything, schema=schema, blocks=rest, validation=held, patience=PATIENCE)

        stopping = plan_stopping(problem, self.validation_fraction)
        trials = [watched(split) for split in stopping.splits]
        if not stopping.refit:
            [(_, held_rows)] = stopping.splits
            return trials[0], [problem.held_out_note(held_rows)]
        rounds = self._best_rounds(problem, trials) if trials else MOST_ROUNDS
        return replace(everything, rounds=rounds), [refit_note(problem, stopping, rounds)]

    def _best_rounds(self, problem: Problem, trials: list["Boosting"]) -> int:
        """It is 0 where no round improves on the baseline."""
        if len(trials) == 1:
            _, summary = self._run(problem, replace(trials[0], checkpoint="search.checkpoint"))
            return best_round(summary["history"])
        engine = problem.matrix.engine

        def one_seat() -> list[Seat]:
            return self._seats(engine.seats())[:1]

        return engine.gang("fit", f"{__name__}:cross_validate", trials, one_seat, problem.matrix.listener)

    def _run(self, problem: Problem, boosting: "Boosting") -> tuple[bytes, dict[str, Any]]:
        engine = problem.matrix.engine

        def seats() -> list[Seat]:
            # Each rank needs rows of every matrix.
            most = min(len(blocks) for blocks in (boosting.blocks, boosting.validation) if blocks)
            return self._seats(engine.seats())[:most]

        return engine.gang("fit", f"{__name__}:train", boosting, seats, problem.matrix.listener)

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
    rounds: int  # at most
    patience: int | None
    seed: int
    work: Path | None
    checkpoint: str = "xgboost.checkpoint"  # in `work`

    @property
    def rows(self) -> int:
        return sum(block.size for block in self.blocks)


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
        xgboost = _xgboost()
        booster = xgboost.Booster(model_file=bytearray(self.raw))
        base_score.restore(booster, self.raw, xgboost.__version__)
        return booster

    def save(self, folder: Path) -> None:
        write_whole(folder / TREES, self.raw)

    def nanoseconds_per_row(self) -> float:
        return 50 + self.comparisons * max(self.classes - 1, 1)


def train(rank: Rank, boosting: Boosting) -> tuple[bytes, dict[str, Any]]:
    _xgboost()
    from flagfall.models.boosting import training

    return training.train(rank, boosting)


def cross_validate(rank: Rank, folds: list[Boosting]) -> int:
    _xgboost()
    from flagfall.models.boosting import training

    return training.cross_validate(rank, folds)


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
