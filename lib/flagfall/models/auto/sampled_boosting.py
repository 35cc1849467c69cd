"""Fit a table of any size: grow a few rounds of trees on each of a series of fresh samples.

The shape of a tree needs only a sample, and each new one corrects what the last got wrong by chance. Only the
encodings need every row, and they take one pass.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.engine.passes import usable_cores
from flagfall.errors import UserError
from flagfall.events import Advanced, Measured, PassStarted
from flagfall.kernels.arrays import Floats
from flagfall.models.auto.blend import blend_weights
from flagfall.models.auto.columns import Columns, Numbers, joined, read_key
from flagfall.models.auto.effort import Effort
from flagfall.models.auto.fresh_samples import FreshSamples, Sample
from flagfall.models.auto.growth import Growth
from flagfall.models.auto.lightgbm_trees import Booster, Examples
from flagfall.models.auto.model import BlendedModel
from flagfall.models.auto.objective import Objective
from flagfall.models.auto.selection import Keys, choose_keys
from flagfall.models.auto.summary import PartSummary, blend_choice, key_names, summary_of
from flagfall.models.auto.table import Table
from flagfall.models.auto.tree_part import wide_table_parameters
from flagfall.models.contract import Fitted, HeldOut
from flagfall.models.encoders.folds import Folds
from flagfall.models.encoders.level_sums import LevelSums
from flagfall.models.encoders.levels import rare_level_notes, sum_levels
from flagfall.models.trees.ensemble import TreeEnsemble

SAMPLE_ROWS = 250_000
MIN_SAMPLE_ROWS = 10_000
MAX_SAMPLE_VALUES = 1 << 23  # its rows times the stored columns and the outputs
SELECTION_SHARE = 0.4  # of a sample's size: the rows that the keys are chosen on
MAX_COMBINATIONS = 3  # each one is summed and looked up for every row

HELD_OUT_ROWS = 100_000
HELD_OUT_CLASS_ROWS = 1000  # a rare class gets more rows held out, up to a few samples' worth
MAX_HELD_OUT_SAMPLES = 2
MAX_HELD_OUT_SHARE = 0.1

# A row's own target hardly moves the mean of so many, whereas leaving a fold out would blur the levels' order.
COMMON_ROWS = 1000

ROUNDS_PER_SAMPLE = 30
USUAL_ROWS = 25_000_000
SAMPLES_EXPONENT = 0.25  # beyond those, 16 times the rows get twice the samples
PATIENCE = 3  # samples
# The learning rate makes one cycle, through these (share of the samples, rate) points. Small first steps keep the
# trees from leaning on a noisy encoding, and small last ones add little noise of their own.
RATE_CYCLE = ((0, 0.06), (0.7, 0.22), (1, 0.1))
LAST_RATE = RATE_CYCLE[-1][1]
TREES = {"num_leaves": 63, "min_data_in_leaf": 20, "lambda_l2": 20, "bin_construct_sample_cnt": 50_000}


def fit_on_samples(problem: Problem, effort: Effort) -> Fitted:
    """Fit the training rows of `problem` with this `effort`, in memory that does not grow with them."""
    rest, held = problem.hold_out(_held_out_share(problem))
    if not (rest.size and held.size):
        raise UserError(
            f"No training rows can be held out to decide when to stop, {splits.order_text(problem.data)}. "
            "Give that column more values, or choose another."
        )
    matrix = problem.matrix_of(rest)
    size = _sample_size(problem)
    held_block = sample_rows(problem.matrix_of(held), MAX_HELD_OUT_SAMPLES * size, problem.seed)
    selection_block = sample_rows(matrix, int(SELECTION_SHARE * size), problem.seed)
    keys = choose_keys(problem, Table.of(problem, selection_block, effort.folds), _threads(problem))
    keys = keys._replace(combinations=keys.combinations[:MAX_COMBINATIONS])
    source = _Source.of(replace(problem, rows=rest, matrix=matrix), keys)

    objective = source.objective
    held_columns = source.columns.read(held_block)
    truth = objective.truth(held_block)
    count = ceil(effort.samples * max(matrix.size / USUAL_ROWS, 1) ** SAMPLES_EXPONENT)
    checkpoint = problem.work and problem.work / "trees"
    growth = _grow(source, Examples(held_columns, truth), count, checkpoint).until_best()

    trees = growth.joined()
    scores = trees.sums(held_columns)
    [weight] = blend_weights(objective, [scores], truth).tolist()
    trees = TreeEnsemble.joined([trees], [weight])
    rows = sum(growth.new_rows)
    rounds = ROUNDS_PER_SAMPLE * len(growth.trees)
    notes = [
        f"{rows:,} of the {problem.rows.size:,} training rows shaped the trees, which were grown on "
        f"{len(growth.trees)} samples of at most {size:,} rows in turn.",
        problem.held_out_note(held),
    ]
    for key, sums in zip(keys.all, source.sums, strict=True):
        notes += rare_level_notes(" × ".join(key_names(problem.schema, key)), sums, matrix.size)
    if splits.is_ordered(problem.data):
        source = _Source.of(problem, keys)
        [sample] = source.draw(range(1))
        trees = TreeEnsemble.joined([trees, source.grow(trees, sample, LAST_RATE)], [1, 1])
        notes.append("One more sample, and the encodings, then drew on those latest rows too.")

    part = PartSummary(
        "boosted trees", weight, objective.error(scores, truth), f"1 model of {rounds:,} rounds"
    )
    choice = (
        blend_choice([part], lacks_torch=False) + " The table is too large to bag, or to try a network on."
    )
    error = objective.error(weight * scores, truth)
    summary = summary_of(problem.schema, objective, keys, [part], error, choice, rows)
    steps = [ROUNDS_PER_SAMPLE * (index + 1) for index in range(len(growth.errors))]
    summary["history"] = {"round": steps, f"held-out {objective.metric}": growth.errors}
    held_out = HeldOut(held_block, objective.predictions(weight * scores))
    return Fitted(BlendedModel(objective, source.columns, trees, []), summary, notes, held_out)


@dataclass(frozen=True)
class _Source:
    """The rows of `problem`, ready to be sampled and encoded. There is one of `sums` for each key."""

    problem: Problem
    objective: Objective
    columns: Columns
    sums: list[LevelSums]
    samples: FreshSamples

    @classmethod
    def of(cls, problem: Problem, keys: Keys) -> Self:
        schema = problem.schema
        matrix = problem.matrix
        folds = Folds.of(problem, matrix)
        sums = sum_levels([partial(read_key, key=key) for key in keys.all], schema, matrix, folds)
        columns = Columns(Numbers.of(schema), keys.all, [by_level.table for by_level in sums])
        samples = FreshSamples.of(schema, matrix.size, _sample_size(problem), folds, problem.seed)
        return cls(problem, Objective.of(schema, matrix.encoding.class_weights), columns, sums, samples)

    def draw(self, numbers: range) -> Iterator[Sample]:
        return self.samples.draw(self.problem.matrix, numbers)

    def grow(self, earlier: TreeEnsemble | None, sample: Sample, rate: float) -> TreeEnsemble:
        """The trees that follow the `earlier` ones on `sample`, at this learning `rate`."""
        columns = self.columns.numbers.without_codes(self._out_of_fold(sample))
        scores = np.zeros((self.objective.outputs, sample.block.size)) + self.samples.score_offsets()
        if earlier:
            scores += earlier.sums(columns)
        parameters: dict[str, Any] = TREES | wide_table_parameters(len(columns))
        parameters |= {
            "learning_rate": rate,
            "num_threads": _threads(self.problem),
            "seed": self.problem.seed % (1 << 31),
        }
        truth = self.objective.truth(sample.block).with_mean_weight_1()
        booster = Booster(
            self.objective,
            parameters,
            Examples(columns, truth, self.columns.numbers.plain_categories, scores),
        )
        for _ in range(ROUNDS_PER_SAMPLE):
            booster.grow()
        return booster.trees()

    def _out_of_fold(self, sample: Sample) -> Floats:
        block = sample.block
        are_random = self.samples.folds.are_random(block)
        encodings = []
        for key, sums in zip(self.columns.keys, self.sums, strict=True):
            levels = read_key(block, key)
            encoding = sums.out_of_fold(levels, sample.folds, are_random)
            if are_random:
                encoding = np.where(encoding[0] > np.log(COMMON_ROWS), sums.table.encode(levels), encoding)
            encodings.append(encoding)
        return joined(self.columns.numbers.read(block), encodings)


def _grow(source: _Source, held_out: Examples, count: int, checkpoint: Path | None) -> Growth:
    """Grow trees on at most `count` samples, going on from the `checkpoint` of a run that was interrupted."""
    objective = source.objective
    growth = Growth.resume(checkpoint)
    scores = np.zeros((objective.outputs, len(held_out.truth.weights)))
    for trees in growth.trees:
        scores += trees.sums(held_out.columns)
    rates = np.interp(np.linspace(0, 1, count), *np.transpose(RATE_CYCLE)).tolist()
    listener = source.problem.matrix.listener
    samples = source.draw(range(len(growth.trees), count))
    while len(growth.trees) < count and growth.samples_without_gain < PATIENCE:
        number = len(growth.trees)
        sample = next(samples)
        listener(PassStarted("fit", sample.block.size, f"sample {number + 1} of {count}"))
        trees = source.grow(growth.joined() if number else None, sample, rates[number])
        scores += trees.sums(held_out.columns)
        error = objective.error(scores, held_out.truth)
        growth = growth.extended(trees, error, sample.new_rows)
        growth.save(checkpoint)
        listener(Measured(f"held-out {objective.metric}", (number + 1) * ROUNDS_PER_SAMPLE, error))
        listener(Advanced(sample.block.size))
    return growth


def _sample_size(problem: Problem) -> int:
    values_per_row = problem.schema.stored_width + len(problem.schema.classes)
    return int(np.clip(MAX_SAMPLE_VALUES // values_per_row, MIN_SAMPLE_ROWS, SAMPLE_ROWS))


def _held_out_share(problem: Problem) -> float:
    rows = problem.rows.size
    rarest = min((count for count in problem.schema.targets[0].counts if count), default=rows)
    wanted = max(HELD_OUT_ROWS, HELD_OUT_CLASS_ROWS * rows / rarest)
    return min(min(wanted, MAX_HELD_OUT_SAMPLES * _sample_size(problem)) / rows, MAX_HELD_OUT_SHARE)


def _threads(problem: Problem) -> int:
    return min(problem.matrix.engine.threads, usable_cores())
