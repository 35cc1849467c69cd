"""The evaluate stage of a supervised run."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.dataset.subsets import SelectedRows, Subset
from flagfall.events import ignore
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Model
from flagfall.store import chunked
from flagfall.store.chunked import BlockArray
from flagfall.store.files import remove
from flagfall.tasks.scoring import Scorer

SLOW_NANOSECONDS, MIN_TRAINING_ROWS, TRAINING_SECONDS = 200, 5000, 0.1
IMPORTANCE_ROWS, IMPORTANCE_SECONDS = 5000, 2
GIVEAWAY_BLOCKS, GIVEAWAY_ROWS, GIVEAWAY_SHARE, ROWS_PER_GROUP = 8, 20_000, 0.95, 10


class Findings(NamedTuple):
    """What the evaluate stage saw of the `part` ("test" or "train") that the report shows."""

    part: str
    sums: dict[str, Any]
    worst: list[tuple[float, int, int, Array]]
    span: tuple[float, float]
    importance: dict[str, float]
    importance_rows: int


def evaluate_run(
    problem: Problem, test: Subset, model: Model, for_report: bool
) -> tuple[dict[str, Any], list[str], Findings | None]:
    """The metrics, their notes, and what the report shows of the test rows, or of the training rows without any."""
    _store_split(problem, test)
    train, notes = _affordable(problem, model) if test.size else (problem.rows, [])
    parts = {"train": train} | ({"test": test} if test.size else {})
    shown, metrics = list(parts)[-1], dict[str, Any](train={}, test={})
    for name, rows in parts.items():
        scorer = Scorer(model, problem.schema, _span(problem) if for_report and name == shown else None)
        scores = scorer.score(matrix := problem.matrix_of(rows), f"{name} rows")
        metrics[name], metrics["baseline"] = scorer.metrics(scores)
    if not scorer.span:
        return metrics, notes, None
    importance = _importance(problem, matrix, model)
    return metrics, notes, Findings(shown, scores.sums, scores.worst, scorer.span, *importance)


def _affordable(problem: Problem, model: Model) -> tuple[Subset, list[str]]:
    """Training metrics only show overfitting, which is not worth several times the test rows' cost."""
    rows, cost = problem.rows, model.nanoseconds_per_row()
    wanted = max(MIN_TRAINING_ROWS, TRAINING_SECONDS * 1e9 / cost)
    if cost < SLOW_NANOSECONDS or rows.size < 2 * wanted:
        return rows, []
    _, sample = rows.hold_out(wanted / rows.size, problem.seed + 2, problem.matrix.engine.host)
    return sample, [
        f"The training metrics are of a random {sample.size:,} of the {rows.size:,} training rows, because this "
        "model is slow to predict. The test metrics are of every test row."
    ]


def _span(problem: Problem) -> tuple[float, float]:
    target, moments = problem.schema.targets[0], problem.rows.dataset.moments
    column, mean, reach = problem.schema.target_columns.start, target.mean or 0, 5 * (target.std or 1)
    low, high = max(moments.low[column], mean - reach), min(moments.high[column], mean + reach)
    return (low, high) if high > low else (low - 1, low + 1)


def _importance(problem: Problem, matrix: Matrix, model: Model) -> tuple[dict[str, float], int]:
    """How much the error grows when one feature's values are shuffled between rows."""
    schema, scorer = problem.schema, Scorer(model, problem.schema)
    if schema.image_shape:
        return {}, 0
    encoded_columns = len(schema.stored_names) if matrix.encoding.by_codes else matrix.width
    nanoseconds_per_row = len(schema.inputs) * (model.nanoseconds_per_row() + 3 * encoded_columns)
    affordable = IMPORTANCE_SECONDS * 1e9 / nanoseconds_per_row
    block = sample_rows(
        replace(matrix, listener=ignore),
        int(np.clip(affordable, 200, IMPORTANCE_ROWS)),
        problem.seed,
    )
    order = np.random.default_rng(problem.seed).permutation(block.size)
    metric = "log_loss" if schema.classes else "rmse"

    def error(slot: slice) -> float:
        values = block.values.copy()
        values[slot] = values[slot][:, order]
        return scorer.metrics(scorer(replace(block, values=values)))[0][metric] or 0

    usual = error(slice(0))
    return {
        feature.name: error(slot) - usual for feature, slot in list(schema.slots())[: len(schema.inputs)]
    }, block.size


def giveaway_notes(problem: Problem) -> list[str]:
    """Name each column that almost determines the target by itself."""
    if problem.schema.image_shape:
        return []
    quiet = replace(problem.matrix, blocks=problem.matrix.blocks[:GIVEAWAY_BLOCKS], listener=ignore)
    block, notes = sample_rows(quiet, GIVEAWAY_ROWS, problem.seed), []
    for feature, slot in list(problem.schema.slots())[: min(len(problem.schema.inputs), 500)]:
        share = _explained(
            block, block.stored(slot.start), feature.kind == "categorical", bool(problem.schema.classes)
        )
        if share > GIVEAWAY_SHARE:
            notes.append(
                f"{feature.name} alone explains {share:.1%} of {problem.schema.targets[0].name}. "
                "If it is not known when "
                'a prediction is needed, hint that it is "ignored".'
            )
    return notes


def _explained(block: Block, values: Doubles, is_category: bool, has_classes: bool) -> float:
    target = block.targets()[:, 0]
    if not is_category:
        known = np.isfinite(values)
        cuts: Any = (
            np.quantile(values[known], np.linspace(0, 1, int(np.clip(block.size // ROWS_PER_GROUP, 2, 100))))
            if known.any()
            else []
        )
        values = np.searchsorted(cuts, values).astype(float)
    _, groups = np.unique(values, return_inverse=True)
    sizes = np.bincount(groups)
    if len(sizes) * ROWS_PER_GROUP / 2 > block.size or not np.ptp(target):
        return 0
    if has_classes:
        table = np.zeros((len(sizes), int(target.max()) + 1))
        np.add.at(table, (groups, target.astype(int)), 1)
        return float(1 - (block.size - table.max(1).sum()) / (block.size - table.sum(0).max()))
    return float(1 - np.var(target - (np.bincount(groups, target) / sizes)[groups]) / np.var(target))


def _store_split(problem: Problem, test: Subset) -> None:
    dataset = test.dataset
    remove(dataset.split.path)
    dataset.split.declare(len(test.chunks), ["block", "slot"], fill=-1)
    write = partial(_write_split, dataset.arrays.features, dataset.split)
    list(problem.matrix.engine.host.map("evaluate", write, test.chunks, dataset.size * 1e-8))
    chunked.write_group(dataset.path, dataset.manifest)


def _write_split(features: BlockArray, split: BlockArray, test: SelectedRows) -> None:
    marks: Array = np.full(split.block_shape, -1, np.int8)
    marks[: test.stored] = 0
    if test.size:
        marks[test.rows(features.read(test.chunk))] = 1
    split.write(test.chunk, marks)
