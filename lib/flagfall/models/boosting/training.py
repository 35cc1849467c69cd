"""The boosting loop, which each rank runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xgboost
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from flagfall.engine.gang.rank import Rank
from flagfall.events import Advanced, Measured, PassStarted, Resumed, ignore
from flagfall.models.boosting import checkpoint, curves
from flagfall.models.boosting.gpus import training_on
from flagfall.models.boosting.matrices import BlockIterator, bins_from_sample, feature_types
from flagfall.models.boosting.parameters import booster_parameters
from flagfall.models.boosting.plan import BIN_ROWS, BoostingOutcome, BoostingPlan, History
from flagfall.models.boosting.ranks import with_useful_threads
from flagfall.models.boosting.stopping import best_round
from flagfall.models.boosting.storage import choose_storage
from flagfall.models.readers import assign_readers, blocks_read_by

TIMEOUT_SECONDS = 300


def train(rank: Rank, plan: BoostingPlan) -> BoostingOutcome:
    """Run `plan` as `rank`, from its checkpoint if there is one, and return the trees and their history."""
    rank = with_useful_threads(rank, plan)
    with training_on(rank.gpu) as cupy, _communicator(rank), _cache_folder(plan) as cache:
        return _train(rank, plan, cupy, cache)


def _train(rank: Rank, plan: BoostingPlan, cupy: Any, cache: str) -> BoostingOutcome:
    """The matrices are freed when this returns, and XGBoost then removes their files from `cache`."""
    saved_trees, history = checkpoint.resume(plan.checkpoint_path)
    types = feature_types(plan.schema)
    storage = choose_storage(rank, plan, has_cupy=cupy is not None)
    readers = assign_readers(plan.blocks, plan.validation, rank.count)
    own_blocks = blocks_read_by(rank.index, plan.blocks, readers.train)

    bins = None
    if rank.gpu is None and plan.rows > 2 * BIN_ROWS:
        bins = bins_from_sample(own_blocks, BIN_ROWS / plan.rows, plan.seed, types, rank.threads)
    train_blocks = BlockIterator(own_blocks, types, cupy, storage, f"{cache}/train", plan.mean_weight)
    matrices = {"train": train_blocks.binned(rank.threads, bins)}
    if plan.validation:
        own_validation = blocks_read_by(rank.index, plan.validation, readers.validation)
        validation_blocks = BlockIterator(
            own_validation, types, cupy, storage, f"{cache}/validation", plan.mean_weight
        )
        matrices["validation"] = validation_blocks.binned(rank.threads, matrices["train"])

    booster = xgboost.Booster(booster_parameters(rank, plan), list(matrices.values()), saved_trees)
    rounds = _boost(rank, plan, booster, matrices, history)
    if plan.patience:
        rounds = max(best_round(history), 1)  # XGBoost cannot cut a model down to no trees
        booster = booster[:rounds]
    return BoostingOutcome(
        raw=bytes(booster.save_raw("ubj")),
        rounds=rounds,
        ranks=rank.count,
        external_memory=storage.external,
        bins_from_sample=bins is not None,
        history=history,
    )


def _boost(
    rank: Rank,
    plan: BoostingPlan,
    booster: xgboost.Booster,
    matrices: dict[str, xgboost.DMatrix],
    history: History,
) -> int:
    """Add rounds to `booster` and points to `history`, and return how many rounds it then has."""
    rows = plan.rows
    report = rank.report if rank.index == 0 else ignore
    checkpoint_path = plan.checkpoint_path if rank.index == 0 else None
    last_checkpoint = time.monotonic()
    rounds_per_measurement = curves.measurement_interval(plan)
    rounds_done = int(history["round"][-1]) if history else 0

    report(PassStarted("fit", plan.rounds * rows))
    report(Resumed(rounds_done * rows))
    if not history:
        curves.record(history, booster, matrices, 0)
    while rounds_done < plan.rounds:
        if plan.patience and rounds_done - best_round(history) >= plan.patience:
            break
        booster.update(matrices["train"], rounds_done)
        rounds_done += 1
        report(Advanced(rows))
        should_measure = rounds_done % rounds_per_measurement == 0 or rounds_done == plan.rounds
        if not should_measure:
            continue
        curves.record(history, booster, matrices, rounds_done)
        report(Measured("loss", rounds_done, history["train loss"][-1]))
        if checkpoint_path and time.monotonic() > last_checkpoint + plan.checkpoint_seconds:
            checkpoint.save(checkpoint_path, booster, history)
            last_checkpoint = time.monotonic()
    return rounds_done


def _cache_folder(plan: BoostingPlan) -> TemporaryDirectory[str]:
    """For external memory's files. It is in the run folder if that is local, because /tmp may be memory."""
    parent = None
    if isinstance(plan.checkpoint_folder, Path):
        parent = plan.checkpoint_folder.parent
    return TemporaryDirectory(prefix="scratch-", dir=parent)


@contextmanager
def _communicator(rank: Rank) -> Iterator[None]:
    """Join the ranks in XGBoost's collective. Rank 0 runs the tracker through which they find each other."""
    if rank.count == 1:
        yield
        return
    tracker = None
    if rank.index == 0:
        tracker = RabitTracker(rank.count, rank.host, sortby="task", timeout=TIMEOUT_SECONDS)
        tracker.start()
    arguments = rank.share(tracker.worker_args() if tracker else None)
    task_id = f"{rank.index:05}"  # the tracker sorts these as text to number its ranks
    with CommunicatorContext(**arguments, dmlc_task_id=task_id, dmlc_timeout=TIMEOUT_SECONDS):
        yield
    if tracker:
        tracker.wait_for()
