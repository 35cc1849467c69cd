"""The `xgboost` kind."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from flagfall.dataset.matrix import BlockHandle, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import Split
from flagfall.engine.gang.rank import Rank
from flagfall.engine.passes import WorkerSlot
from flagfall.models.boosting.gpus import XGBOOST
from flagfall.models.boosting.library import import_xgboost
from flagfall.models.boosting.ranks import choose_worker_slots, seating_notes
from flagfall.models.boosting.stopping import MAX_ROUNDS, PATIENCE, best_round, plan_stopping, refit_note
from flagfall.models.boosting.trees import TREES, Trees
from flagfall.models.contract import (
    Count,
    Fitted,
    Fraction,
    Model,
    NotNegative,
    Positive,
    Settings,
)
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Schema

BIN_ROWS = 200_000
VALUES_PER_ROW = 10  # a row's gradient and its move down the tree cost as much as this many columns
CPU_VALUE_SECONDS = 0.25e-9  # for each level of each tree
THREAD_SCALING = 0.8  # threads share the memory's bandwidth
GPU_VALUE_SECONDS = 0.002e-9
GPU_LEVEL_SECONDS = 0.0003
UPLOAD_VALUE_SECONDS = 5e-9
Share = Annotated[float, Meta(gt=0, le=1)]


class XgboostSettings(Settings):
    by_codes: ClassVar[bool] = True
    pools_levels: ClassVar[bool] = False
    extra: ClassVar[str] = "xgboost"
    packages: ClassVar[tuple[str, ...]] = ("xgboost",)
    gpu: ClassVar[GpuLibrary | None] = XGBOOST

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

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        """The rates are of histogram building, which is most of a tree's cost."""
        classes = len(schema.classes)
        trees = (self.rounds or MAX_ROUNDS) * (classes if classes > 2 else len(schema.targets))
        values = matrix.size * (len(schema.stored_names) + VALUES_PER_ROW)
        levels = trees * self.max_depth
        cpu_seconds = levels * values * CPU_VALUE_SECONDS / matrix.engine.threads**THREAD_SCALING
        gpu_seconds = values * UPLOAD_VALUE_SECONDS + levels * (
            GPU_LEVEL_SECONDS + values * GPU_VALUE_SECONDS
        )
        return Estimate(cpu_seconds, gpu_seconds)

    def fit(self, problem: Problem) -> Fitted:
        boosting, notes = self._plan(problem)
        offered = problem.matrix.engine.worker_slots()
        trees, summary = self._run(problem, boosting)
        if summary.pop("bins_from_sample"):
            notes.append(
                f"The edges of XGBoost's bins come from about {BIN_ROWS:,} random rows. The trees learn from all."
            )
        notes += seating_notes(offered, self.ranks, boosting.most_ranks, summary["ranks"])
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
            rounds=self.rounds or MAX_ROUNDS,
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
            schema = Problem.of(split[0], problem.data, self, problem.seed, problem.matrix.engine.host).schema
            return replace(everything, schema=schema, blocks=rest, validation=held, patience=PATIENCE)

        stopping = plan_stopping(problem, self.validation_fraction)
        trials = [watched(split) for split in stopping.splits]
        if not stopping.refit:
            [(_, held_rows)] = stopping.splits
            return trials[0], [problem.held_out_note(held_rows)]
        rounds = self._best_rounds(problem, trials) if trials else MAX_ROUNDS
        return replace(everything, rounds=rounds), [refit_note(problem, stopping, rounds)]

    def _best_rounds(self, problem: Problem, trials: list["Boosting"]) -> int:
        """It is 0 where no round improves on the baseline."""
        if len(trials) == 1:
            _, summary = self._run(problem, replace(trials[0], checkpoint="search.checkpoint"))
            return best_round(summary["history"])
        engine = problem.matrix.engine

        def one_seat() -> list[WorkerSlot]:
            return choose_worker_slots(engine.worker_slots(), asked=1, blocks=1)

        return engine.gang("fit", f"{__name__}:cross_validate", trials, one_seat, problem.matrix.listener)

    def _run(self, problem: Problem, boosting: "Boosting") -> tuple[bytes, dict[str, Any]]:
        engine = problem.matrix.engine

        def worker_slots() -> list[WorkerSlot]:
            return choose_worker_slots(engine.worker_slots(), self.ranks, boosting.most_ranks)

        return engine.gang("fit", f"{__name__}:train", boosting, worker_slots, problem.matrix.listener)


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

    @property
    def most_ranks(self) -> int:
        """Each rank needs rows of every matrix."""
        return min(len(blocks) for blocks in (self.blocks, self.validation) if blocks)


def train(rank: Rank, boosting: Boosting) -> tuple[bytes, dict[str, Any]]:
    import_xgboost()
    from flagfall.models.boosting import training

    return training.train(rank, boosting)


def cross_validate(rank: Rank, folds: list[Boosting]) -> int:
    import_xgboost()
    from flagfall.models.boosting import training

    return training.cross_validate(rank, folds)
