"""The `xgboost` kind."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta

from flagfall.dataset.matrix import Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.splits import Split
from flagfall.dataset.weights import mean_weight
from flagfall.engine.worker_slots import WorkerSlot
from flagfall.models.boosting.gpus import XGBOOST, training_time
from flagfall.models.boosting.model import TREES_FILE, BoostedTrees
from flagfall.models.boosting.plan import BIN_ROWS, BoostingOutcome, BoostingPlan, trees_per_round
from flagfall.models.boosting.ranks import choose_worker_slots, shortfall_notes
from flagfall.models.boosting.stopping import MAX_ROUNDS, PATIENCE, best_round, plan_stopping, refit_note
from flagfall.models.contract import Count, Fitted, Fraction, Model, NotNegative, Positive
from flagfall.models.placement import Estimate, GpuLibrary
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import Schema

# The ranks' entry points go by name, because importing them loads XGBoost.
TRAIN = "flagfall.models.boosting.training:train"
CROSS_VALIDATE = "flagfall.models.boosting.cross_validation:cross_validate"
# The settings that XGBoost takes under the same names.
TREE_PARAMETERS = (
    "max_depth",
    "learning_rate",
    "subsample",
    "colsample_bytree",
    "min_child_weight",
    "reg_lambda",
)
UpToOne = Annotated[float, Meta(gt=0, le=1)]


class XgboostSettings(SupervisedSettings):
    """Fits and loads gradient-boosted trees. docs/models.md describes each field."""

    by_codes: ClassVar[bool] = True
    takes_encoders: ClassVar[bool] = False
    pools_levels: ClassVar[bool] = False
    extra: ClassVar[str] = "xgboost"
    packages: ClassVar[tuple[str, ...]] = ("xgboost",)
    gpu: ClassVar[GpuLibrary | None] = XGBOOST

    rounds: Count | None = None  # None chooses them on held-out rows
    max_depth: Annotated[int, Meta(ge=1, le=30)] = 6
    learning_rate: Positive = 0.1
    subsample: UpToOne = 1
    colsample_bytree: UpToOne = 1
    min_child_weight: NotNegative = 1
    reg_lambda: NotNegative = 1
    patience: Count | None = None
    validation_fraction: Fraction = 0.1
    external_memory: bool | None = None
    ranks: Count | None = None
    checkpoint_seconds: NotNegative = 10

    def estimate(self, schema: Schema, matrix: Matrix) -> Estimate:
        """See `Settings.estimate`."""
        rounds = self.rounds or MAX_ROUNDS
        levels = rounds * trees_per_round(schema) * self.max_depth
        return training_time(matrix.size, len(schema.stored_names), levels, matrix.engine.threads)

    def fit(self, problem: Problem) -> Fitted:
        """See `Settings.fit`."""
        if self.rounds or self.patience:
            plan, notes = self._plan_as_set(problem)
        else:
            plan, notes = self._plan_with_chosen_rounds(problem)
        offered = problem.matrix.engine.worker_slots()
        outcome = self._train(problem, plan)
        if outcome.bins_from_sample:
            notes.append(
                f"The edges of XGBoost's bins come from about {BIN_ROWS:,} random rows. The trees learn from all."
            )
        notes += shortfall_notes(offered, self.ranks, plan.max_ranks, outcome.ranks)
        model = BoostedTrees(outcome.raw, len(problem.schema.classes), outcome.rounds * self.max_depth)
        summary = {
            "rounds": outcome.rounds,
            "ranks": outcome.ranks,
            "external_memory": outcome.external_memory,
            "history": outcome.history,
        }
        return Fitted(model, summary, notes)

    def load(self, folder: Path, schema: Schema) -> Model:
        """See `Settings.load`."""
        raw = (folder / TREES_FILE).read_bytes()
        model = BoostedTrees(raw, len(schema.classes), comparisons=0)
        rounds = model.native().num_boosted_rounds()  # a damaged file fails here
        return replace(model, comparisons=rounds * self.max_depth)

    def _plan_on_all_rows(self, problem: Problem) -> BoostingPlan:
        return BoostingPlan(
            schema=problem.schema,
            blocks=list(problem.matrix.blocks),
            validation=[],
            tree_parameters={name: getattr(self, name) for name in TREE_PARAMETERS},
            rounds=self.rounds or MAX_ROUNDS,
            patience=self.patience,
            measure_every_round=bool(self.patience),
            external_memory=self.external_memory,
            seed=problem.seed,
            checkpoint_seconds=self.checkpoint_seconds,
            checkpoint_folder=problem.work,
            class_weights=problem.matrix.encoding.class_weights,
            mean_weight=mean_weight(problem.matrix),
        )

    def _plan_as_set(self, problem: Problem) -> tuple[BoostingPlan, list[str]]:
        """The plan for a job that sets its rounds or its patience, and the note on any held-out rows."""
        train, validation, notes = problem.with_validation(self.validation_fraction, bool(self.patience))
        plan = replace(self._plan_on_all_rows(problem), blocks=list(train.blocks), validation=validation)
        return plan, notes

    def _plan_with_chosen_rounds(self, problem: Problem) -> tuple[BoostingPlan, list[str]]:
        """The plan for a job that sets neither, and the note on how it stops. Choosing may run other fits."""
        stopping = plan_stopping(problem, self.validation_fraction)
        whole = self._plan_on_all_rows(problem)
        trials = [self._plan_with_early_stopping(problem, whole, split) for split in stopping.splits]
        if not stopping.refit:
            [(_, held_out)] = stopping.splits
            return trials[0], [problem.held_out_note(held_out)]
        rounds = self._best_rounds(problem, trials)
        return replace(whole, rounds=rounds), [refit_note(problem, stopping, rounds)]

    def _plan_with_early_stopping(self, problem: Problem, whole: BoostingPlan, split: Split) -> BoostingPlan:
        train, held_out = split
        blocks = list(problem.matrix_of(train).blocks)
        validation = list(problem.matrix_of(held_out).blocks)
        # The base score must not know the held-out rows, or it would seem better than it is.
        schema = Problem.of(train, problem.data, self, problem.seed, problem.matrix.engine.host).schema
        return replace(whole, schema=schema, blocks=blocks, validation=validation, patience=PATIENCE)

    def _best_rounds(self, problem: Problem, trials: list[BoostingPlan]) -> int:
        """Run the trials. The result is 0 if no round improves on the baseline."""
        if not trials:
            return MAX_ROUNDS
        if len(trials) > 1:
            return _cross_validate(problem, trials)
        outcome = self._train(problem, replace(trials[0], checkpoint_name="search.checkpoint"))
        return best_round(outcome.history)

    def _train(self, problem: Problem, plan: BoostingPlan) -> BoostingOutcome:
        engine = problem.matrix.engine

        def worker_slots() -> list[WorkerSlot]:
            return choose_worker_slots(engine.worker_slots(), self.ranks, plan.max_ranks)

        return engine.gang("fit", TRAIN, plan, worker_slots, problem.matrix.listener)


def _cross_validate(problem: Problem, folds: list[BoostingPlan]) -> int:
    engine = problem.matrix.engine

    def one_worker_slot() -> list[WorkerSlot]:
        return choose_worker_slots(engine.worker_slots(), asked=1, blocks=1)

    return engine.gang("fit", CROSS_VALIDATE, folds, one_worker_slot, problem.matrix.listener)
