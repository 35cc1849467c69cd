"""Training rows in memory, cut into folds, with the columns that each fold's model is fitted on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flagfall.dataset import splits
from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.auto.columns import Key, Numbers, joined, read_key
from flagfall.models.auto.objective import Objective, Truth
from flagfall.models.encoders.level_sums import LevelSums, LevelTable, standard_targets

NO_FOLD = -1  # the row is in every fit
ENCODING_FOLDS = 10


@dataclass(frozen=True)
class Table:
    """It is sent to the workers.

    Attributes:
        block: The rows.
        numbers: Their columns that are read as they are.
        objective: What is fitted.
        truth: With weights whose mean is 1.
        targets: What a key's encoding averages, as a (row, output) array.
        folds: The fold of each row, or `NO_FOLD`.
        are_random: Whether rows got their folds one by one, and not as groups or periods.
        seed: The job's.
    """

    block: Block
    numbers: Numbers
    objective: Objective
    truth: Truth
    targets: Doubles
    folds: Array
    are_random: bool
    seed: int

    @classmethod
    def of(cls, problem: Problem, block: Block, fold_count: int) -> Self:
        """The rows in `block`, which are some or all of `problem`'s, in at most `fold_count` folds."""
        schema = problem.schema
        objective = Objective.of(schema, block.encoding.class_weights)
        truth = objective.truth(block).with_mean_weight_1()
        folds, are_random = _assign_folds(problem, block, fold_count)
        targets = standard_targets(schema, block)
        return cls(block, Numbers.of(schema), objective, truth, targets, folds, are_random, problem.seed)

    @property
    def size(self) -> int:
        """The number of rows."""
        return self.block.size

    @property
    def fold_count(self) -> int:
        """The number of folds. None is empty."""
        return int(self.folds.max()) + 1

    def split(self, fold: int) -> tuple[Array, Array]:
        """The indices of the rows outside `fold`, and of those in it."""
        return np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)

    def columns(self, keys: list[Key], fold: int) -> Floats:
        """The (column, row) array of all rows with these `keys`, in which no target of `fold` has a part."""
        outputs = self.targets.shape[1]
        encodings = [self.encoding(read_key(self.block, key), fold, outputs) for key in keys]
        return joined(self.numbers.read(self.block), encodings)

    def encoding(self, levels: Array, fold: int, outputs: int) -> Floats:
        """Encode the rows' `levels` by their first `outputs` targets, as if the rows of `fold` were new."""
        train, _ = self.split(fold)
        inner_folds = self.folds.clip(0)
        if self.are_random:
            inner_folds = np.random.default_rng([self.seed, fold]).integers(ENCODING_FOLDS, size=self.size)
        fold_count = int(inner_folds.max()) + 1
        sums = LevelSums.of(levels[train], self.targets[train, :outputs], inner_folds[train], fold_count)

        # New rows are encoded from all rows, so the members must learn on that smoothing and those counts.
        of_all_rows = self._sums_of_all_rows(levels, outputs)
        sums = replace(sums, fixed_smoothing=of_all_rows.smoothing)
        encoded = sums.table.encode(levels)
        encoded[:, train] = sums.out_of_fold(levels[train], inner_folds[train], self.are_random)
        if self.are_random:
            encoded[0] = of_all_rows.out_of_fold(levels, np.zeros_like(levels), are_random=True)[0]
        return encoded

    def level_table(self, key: Key) -> LevelTable:
        """The encoding of `key` for new rows, from all of these."""
        return self._sums_of_all_rows(read_key(self.block, key), self.targets.shape[1]).table

    def _sums_of_all_rows(self, levels: Array, outputs: int) -> LevelSums:
        return LevelSums.of(levels, self.targets[:, :outputs], np.zeros(self.size, int), 1)


def _assign_folds(problem: Problem, block: Block, count: int) -> tuple[Array, bool]:
    """Each row's fold, and whether they are random. Of periods, fold 0 is the latest."""
    rng = np.random.default_rng([problem.seed, 1])
    count = min(count, block.size)
    if splits.is_ordered(problem.data):
        return _periods(problem, block, count), False
    groups = block.groups()
    if groups is not None and np.ptp(groups):
        return _whole_groups(groups, count, rng), False
    classes = block.targets()[:, 0].astype(int) if problem.schema.classes else np.zeros(block.size, int)
    return _stratified(classes, count, rng), True


def _periods(problem: Problem, block: Block, count: int) -> Array:
    order = np.arange(block.size)
    if problem.data.split_by:
        times = block.stored(problem.schema.stored_names.index(problem.data.split_by))
        order = np.argsort(np.nan_to_num(times, nan=-np.inf), kind="stable")
    return order[::-1].argsort() * count // block.size


def _whole_groups(groups: Array, count: int, rng: np.random.Generator) -> Array:
    """From the largest down, the groups go to the folds in turn. A row with no group is one of its own."""
    groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    ranks = np.lexsort([rng.random(len(sizes)), -sizes]).argsort()
    return ranks[indices] % count


def _stratified(classes: Array, count: int, rng: np.random.Generator) -> Array:
    """A class's only row is in no fold, so that every fit has it, unless hardly any other row is left."""
    can_be_held_out = np.bincount(classes)[classes] > 1
    rows = np.flatnonzero(can_be_held_out) if can_be_held_out.any() else np.arange(len(classes))
    by_class = rows[np.lexsort([rng.random(len(rows)), classes[rows]])]
    folds = np.full(len(classes), NO_FOLD)
    folds[by_class] = np.arange(len(rows)) % count
    return folds
