"""The `network` kind. Torch is imported only by the ranks and by whoever predicts."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import ClassVar

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.weights import mean_weight
from flagfall.engine.passes import Engine
from flagfall.engine.worker_slots import WorkerSlot
from flagfall.models.contract import Fitted, Model
from flagfall.models.network.config import NetworkConfig
from flagfall.models.network.gpus import TORCH, training_time, useful_ranks
from flagfall.models.network.model import WEIGHTS_FILE, Network
from flagfall.models.network.plan import TrainingOutcome, TrainingPlan
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.schema.features import Schema

TRAIN = "flagfall.models.network.training:train"  # by name, because importing it loads torch
DEFAULT_STEPS = 5000
MAX_DEFAULT_EPOCHS = 100


class NetworkSettings(NetworkConfig):
    """Fits and loads a neural network. Its fields and their checks are in `NetworkConfig`."""

    gpu: ClassVar[GpuLibrary | None] = TORCH
    extra: ClassVar[str] = "torch"
    packages: ClassVar[tuple[str, ...]] = ("torch", "safetensors")

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        """See `Settings.estimate`."""
        batch_size = self._batch_size(matrix.size)
        steps = self._epochs(matrix.size) * matrix.size / batch_size
        work_per_step = batch_size * self.architecture(schema, matrix.width).work_per_row()
        return training_time(steps, work_per_step, matrix.engine.threads)

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`. A copy of the user's module is trained, so theirs does not change."""
        self.check_against_rows(problem.schema, problem.matrix.width)
        plan, notes = self._plan(problem)
        engine = problem.matrix.engine
        ranks = self.ranks or _default_ranks(engine, plan)
        if 0 < len(engine.gpus) < ranks:
            notes.append(
                f"Training ran as {len(engine.gpus)} of the {ranks} ranks asked for: each needs a GPU of its own."
            )
        outcome = _train(problem, plan, ranks)
        summary = outcome.summary | {"batch_size": plan.batch_size}
        return Fitted(Network(plan.architecture, outcome.weights), summary, notes + outcome.notes)

    def load(self, folder: Path, schema: Schema) -> Model:
        """See `Settings.load`."""
        from safetensors import deserialize

        weights = (folder / WEIGHTS_FILE).read_bytes()
        deserialize(weights)  # a damaged file fails here
        # The model is sent to workers, which may have no GPU.
        architecture = self.on_cpu().architecture(schema, Encoding.of(schema).width)
        return Network(architecture, weights)

    def _plan(self, problem: Problem) -> tuple[TrainingPlan, list[str]]:
        """The plan, and the note on any rows that it holds out."""
        train, validation, notes = problem.with_validation(self.validation_fraction, bool(self.patience))
        config = self.on_cpu()  # each rank moves its own copy to its own device
        plan = TrainingPlan(
            config=config,
            architecture=config.architecture(problem.schema, problem.matrix.width),
            blocks=list(train.blocks),
            validation=validation,
            batch_size=self._batch_size(train.size),
            epochs=self._epochs(train.size),
            seed=problem.seed,
            checkpoint_folder=problem.work,
            mean_weight=mean_weight(problem.matrix) if problem.matrix.is_weighted else None,
        )
        return plan, notes

    def _batch_size(self, rows: int) -> int:
        if self.batch_size == "full":
            return rows
        return min(self.batch_size or _default_batch_size(rows), rows)

    def _epochs(self, rows: int) -> int:
        if self.epochs:
            return self.epochs
        return min(ceil(DEFAULT_STEPS * self._batch_size(rows) / rows), MAX_DEFAULT_EPOCHS)


def _default_batch_size(rows: int) -> int:
    if rows < 10_000:
        return 64
    if rows < 1_000_000:
        return 128
    return 1024


def _default_ranks(engine: Engine, plan: TrainingPlan) -> int:
    useful = useful_ranks(plan.work_per_step, on_gpus=bool(engine.gpus))
    return max(1, min(len(engine.worker_slots()), useful))


def _choose_worker_slots(engine: Engine, ranks: int) -> list[WorkerSlot]:
    """A slot for each rank. Ranks can share a worker's CPUs, but not a GPU."""
    offered = engine.worker_slots()
    if engine.gpus:
        return offered[:ranks]
    return [offered[rank % len(offered)] for rank in range(ranks)]


def _train(problem: Problem, plan: TrainingPlan, ranks: int) -> TrainingOutcome:
    engine = problem.matrix.engine
    worker_slots = partial(_choose_worker_slots, engine, ranks)
    # Predicting needs torch in this process too, so it loads while the ranks start.
    with ThreadPoolExecutor(1) as background:
        background.submit(import_module, "torch")
        return engine.gang("fit", TRAIN, plan, worker_slots, problem.matrix.listener)
