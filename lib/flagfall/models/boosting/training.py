"""What each XGBoost rank runs."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from xgboost.collective import CommunicatorContext
from xgboost.tracker import RabitTracker

from flagfall.engine.gang.rank import Rank
from flagfall.errors import UserError
from flagfall.events import Advanced, Measured, PassStarted
from flagfall.models.boosting import base_score
from flagfall.models.boosting.estimator import BIN_ROWS, Boosting
from flagfall.models.boosting.gpus import training_on
from flagfall.models.boosting.matrices import Blocks, feature_types
from flagfall.models.boosting.stopping import MAX_ROWS_REFITTED, best_round
from flagfall.models.boosting.storage import Storage, choose_storage
from flagfall.store.files import make_folder, write_whole

TIMEOUT_SECONDS = 300
CURVE_POINTS, MANY_ROWS = 40, 1_000_000
SPARSE_INTERVAL = 5  # rounds between measurements on many rows
MIN_VALUES_FOR_THREADS = 50_000


def train(rank: Rank, boosting: Boosting) -> tuple[bytes, dict[str, Any]]:
    rank = _with_useful_threads(rank, boosting)
    with training_on(rank.gpu) as cupy, _communicator(rank), _cache_folder(boosting.work) as cache:
        return _train(rank, boosting, cupy, cache)


def _train(rank: Rank, boosting: Boosting, cupy: Any, cache: str) -> tuple[bytes, dict[str, Any]]:
    """Its matrices are freed when it returns, and XGBoost then removes their files from `cache`."""
    checkpoint = boosting.work / boosting.checkpoint if boosting.work else None
    trees, history = _resume(checkpoint)
    types = feature_types(boosting.schema)
    storage = choose_storage(rank, boosting, has_cupy=cupy is not None)
    bins = _bins(rank, boosting, types) if boosting.rows > 2 * BIN_ROWS and rank.gpu is None else None
    own = slice(rank.index, None, rank.count)
    rest = Blocks(boosting.blocks[own], types, cupy, storage, f"{cache}/train")
    parts = {"train": rest.binned(rank.threads, bins)}
    if boosting.validation:
        held = Blocks(boosting.validation[own], types, cupy, storage, f"{cache}/validation")
        parts["validation"] = held.binned(rank.threads, parts["train"])
    booster = xgboost.Booster(
        _parameters(rank, boosting), list(parts.values()), bytearray(trees) if trees else None
    )
    rounds = _boost(rank, boosting, booster, parts, history, checkpoint)
    if boosting.patience:
        rounds = max(best_round(history), 1)  # XGBoost cannot cut a model down to no trees
        booster = booster[:rounds]
    return bytes(booster.save_raw("ubj")), {
        "rounds": rounds,
        "ranks": rank.count,
        "external_memory": storage.external,
        "bins_from_sample": bins is not None,
        "history": history,
    }


def cross_validate(rank: Rank, folds: list[Boosting]) -> int:
    """Boost the folds side by side in memory, and return the round with the least loss over all of them."""
    rank = _with_useful_threads(rank, folds[0])
    with training_on(rank.gpu) as cupy:
        return _cross_validate(rank, folds, cupy)


def _cross_validate(rank: Rank, folds: list[Boosting], cupy: Any) -> int:
    first = folds[0]
    types = feature_types(first.schema)
    learners = []
    for fold in folds:
        rest = Blocks(fold.blocks, types, cupy, Storage()).binned(rank.threads)
        held = Blocks(fold.validation, types, cupy, Storage()).binned(rank.threads, rest)
        learners.append((xgboost.Booster(_parameters(rank, fold), [rest, held]), rest, held))
    sizes = [held.num_row() for _, _, held in learners]
    rows = sum(fold.rows for fold in folds)
    fold_losses = []
    losses: list[float] = []
    rank.report(PassStarted("fit", first.rounds * rows, f"{len(folds)} folds"))
    for done in range(first.rounds + 1):
        measured = [_measure(booster, {"validation": held}, done) for booster, _, held in learners]
        fold_losses.append([each["validation loss"] for each in measured])
        losses.append(float(np.average(fold_losses[-1], weights=sizes)))
        if done == first.rounds or done - np.argmin(losses) == first.patience:
            break
        for booster, rest, _ in learners:
            booster.update(rest, done)
        rank.report(Advanced(rows))
    best = int(np.argmin(losses))
    # Among many rounds, some beat the baseline by chance. A gain must exceed its standard error to count.
    gains = np.subtract(fold_losses[0], fold_losses[best])
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return best if losses[0] - losses[best] > standard_error else 0


def _with_useful_threads(rank: Rank, boosting: Boosting) -> Rank:
    values = boosting.rows * len(boosting.schema.stored_names)
    return replace(rank, threads=1) if values < MIN_VALUES_FOR_THREADS else rank


def _bins(rank: Rank, boosting: Boosting, types: list[str]) -> xgboost.DMatrix:
    """The edges of the bins, from a sample. Finding them in all rows takes as long as thirty rounds."""
    share = BIN_ROWS / boosting.rows
    parts = []
    for block in (handle.load() for handle in boosting.blocks[rank.index :: rank.count]):
        rng = np.random.default_rng([boosting.seed, block.index])
        values = block.values[:, : block.size]
        # Each column's extremes too, so that every category and every rare flag has a bin.
        ends = np.column_stack([np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)])
        chosen = values[:, np.sort(rng.choice(block.size, ceil(share * block.size), replace=False))]
        parts.append(replace(block, size=chosen.shape[1] + 2, values=np.hstack([chosen, ends])).unencoded())
    return xgboost.QuantileDMatrix(
        np.concatenate(parts), feature_types=types, nthread=rank.threads, enable_categorical=True
    )


def _boost(
    rank: Rank,
    boosting: Boosting,
    booster: xgboost.Booster,
    parts: dict[str, xgboost.DMatrix],
    history: dict[str, list[float]],
    checkpoint: Path | None,
) -> int:
    """Returns the number of rounds that were run."""
    rows = boosting.rows
    last_checkpoint = time.monotonic()
    report = rank.report if rank.index == 0 else lambda event: None
    done = int(history["round"][-1]) if history else 0
    rounds_per_measurement = _measurement_interval(boosting)
    report(PassStarted("fit", boosting.rounds * rows))
    report(Advanced(done * rows))
    if not history:
        _record(booster, parts, history, 0)
    while done < boosting.rounds:
        if boosting.patience and done - best_round(history) >= boosting.patience:
            break
        booster.update(parts["train"], done)
        done += 1
        report(Advanced(rows))
        if done % rounds_per_measurement and done < boosting.rounds:
            continue
        _record(booster, parts, history, done)
        report(Measured("loss", done, history["train loss"][-1]))
        is_due = time.monotonic() > last_checkpoint + boosting.settings.checkpoint_seconds
        if checkpoint and rank.index == 0 and is_due:
            make_folder(checkpoint.parent)
            write_whole(checkpoint, json.dumps(history).encode(), b"\n", bytes(booster.save_raw("ubj")))
            last_checkpoint = time.monotonic()
    return done


def _measurement_interval(boosting: Boosting) -> int:
    """Each measurement is a pass over the predictions, so a long or large fit takes few."""
    if boosting.settings.patience:
        return 1
    if boosting.patience:
        return SPARSE_INTERVAL if boosting.rows > MAX_ROWS_REFITTED else 1
    fewest = SPARSE_INTERVAL if boosting.rows > MANY_ROWS else 1
    return max(ceil(boosting.rounds / CURVE_POINTS), fewest)


def _record(
    booster: xgboost.Booster, parts: dict[str, xgboost.DMatrix], history: dict[str, list[float]], done: int
) -> None:
    history.setdefault("round", []).append(done)
    for name, value in _measure(booster, parts, done).items():
        history.setdefault(name, []).append(value)


def _measure(booster: xgboost.Booster, parts: dict[str, xgboost.DMatrix], done: int) -> dict[str, float]:
    """The loss of each part, and any accuracy, by names such as "train loss"."""
    measured = {}
    for entry in booster.eval_set([(matrix, name) for name, matrix in parts.items()], done).split()[1:]:
        part, metric, value = entry.replace("-", ":", 1).split(":")
        if not np.isfinite(float(value)):
            raise UserError(
                f"The loss became NaN or infinite by round {done}. Lower model.learning_rate, or drop wild rows."
            )
        if metric.endswith("error"):
            measured[f"{part} accuracy"] = 1 - float(value)
        else:
            measured[f"{part} loss"] = float(value)
    return measured


def _parameters(rank: Rank, boosting: Boosting) -> dict[str, Any]:
    settings, schema, classes = boosting.settings, boosting.schema, len(boosting.schema.classes)
    names = ("max_depth", "learning_rate", "subsample", "colsample_bytree", "min_child_weight", "reg_lambda")
    common = {name: getattr(settings, name) for name in names}
    common |= {
        "seed": boosting.seed,
        "nthread": rank.threads,
        "device": "cpu" if rank.gpu is None else f"cuda:{rank.gpu}",
    }
    # Boosting starts from the baseline, which is given so that it can be measured before the first round.
    if not classes:
        means = [target.mean or 0.0 for target in schema.targets]
        return common | {
            "objective": "reg:squarederror",
            "base_score": base_score.as_parameter(means, xgboost.__version__),
        }
    counts = np.array(schema.targets[0].counts)
    shares = np.clip(counts / counts.sum(), 1e-6, 1 - 1e-6)
    if classes == 2:
        return common | {
            "objective": "binary:logistic",
            "eval_metric": ["logloss", "error"],
            "base_score": float(shares[1]),
        }
    log_shares = np.log(shares)
    log_shares -= log_shares.mean()
    return common | {
        "objective": "multi:softprob",
        "num_class": classes,
        "eval_metric": ["mlogloss", "merror"],
        "base_score": base_score.as_parameter(log_shares.tolist(), xgboost.__version__),
    }


def _resume(checkpoint: Path | None) -> tuple[bytes, dict[str, list[float]]]:
    if checkpoint and checkpoint.exists():
        history, _, trees = checkpoint.read_bytes().partition(b"\n")
        try:
            xgboost.Booster(model_file=bytearray(trees))
            return trees, json.loads(history)
        except ValueError:
            pass  # a damaged checkpoint costs only the time to train again
    return b"", {}


def _cache_folder(work: Path | None) -> "tempfile.TemporaryDirectory[str]":
    """Beside the run where that is on a disk, because /tmp may be memory."""
    return tempfile.TemporaryDirectory(prefix="scratch-", dir=work.parent if isinstance(work, Path) else None)


@contextmanager
def _communicator(rank: Rank) -> Iterator[None]:
    if rank.count == 1:
        yield
        return
    tracker = (
        RabitTracker(rank.count, rank.host, sortby="task", timeout=TIMEOUT_SECONDS)
        if rank.index == 0
        else None
    )
    if tracker:
        tracker.start()
    arguments = rank.share(tracker.worker_args() if tracker else None)
    with CommunicatorContext(**arguments, dmlc_task_id=f"{rank.index:05}", dmlc_timeout=TIMEOUT_SECONDS):
        yield
    if tracker:
        tracker.wait_for()
