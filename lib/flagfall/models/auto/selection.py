"""Choose the keys to encode: large categories, the whole numbers that are codes, and the combinations that help.

A small pilot model explains what it can of the target. A column is a code if rows with the same number still err
alike, which its order cannot explain. A combination helps if a second pilot, which fits those errors, gains more
from it than from a shuffled column.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.row_keys import factorise
from flagfall.models.auto.columns import MAX_PLAIN_LEVELS, Key, joined, read_key
from flagfall.models.auto.lightgbm_trees import Booster, Examples
from flagfall.models.auto.objective import Objective, Truth
from flagfall.models.auto.table import Table

NO_HELD_OUT_ROWS = 1 << 20  # a fold that no row is in
MIN_ROWS = 200  # with fewer, no test can tell a code from noise
PILOT_ROUNDS = 30
PILOT_ROWS = 20_000  # at most. The encodings and the test use all of the table.
PILOT = {"learning_rate": 0.25, "num_leaves": 15, "min_data_in_leaf": 40, "max_bin": 63}
PILOT_OBJECTIVE = Objective(0, np.zeros(1), np.zeros(1), np.ones(1))
MAX_WHOLE_COLUMNS = 200  # that are tested
MAX_EXACT_FLOAT32 = 1 << 24

# The test of whether the rows of a level err alike.
SMOOTHING_ROWS = 3
MIN_Z_SCORE = 4
MIN_CODE_GAIN = 0.001  # as a share of the pilot's squared error
MIN_COMBINATION_GAIN = 0.002

MIN_CODE_LEVELS = 20  # trees can pick out each of fewer numbers by themselves
MAX_CODES = 20
MAX_DISTINCT_SHARE = 0.9  # of the rows. With more levels than that, hardly any row meets its level again.
MIN_NEW_LEVELS = 1.02  # a combination must have this many times the levels of any of its keys

# Candidates for combinations.
MIN_LARGE_LEVELS = 8
MAX_LARGE_KEYS = 8  # the keys with the most levels: all their pairs are candidates
MAX_LARGE_KEYS_FOR_TRIPLES = 6
MAX_TESTED_KEYS = 10  # pairs of these are candidates if they pass the test
MAX_TESTED_COMBINATIONS = 5  # of each size
DECOYS = 4  # shuffled candidates, which show what a useless one gains
MIN_GAIN_OVER_DECOYS = 1.5
MAX_COMBINATION_COLUMNS = 32


class Keys(NamedTuple):
    """The keys to encode, in the order of their columns."""

    categories: list[Key]
    codes: list[Key]
    combinations: list[Key]

    @property
    def singles(self) -> list[Key]:
        """The keys of one column each."""
        return self.categories + self.codes

    @property
    def all(self) -> list[Key]:
        """Every key."""
        return self.singles + self.combinations


def choose_keys(problem: Problem, table: Table, threads: int) -> Keys:
    """Choose by the rows of `table`, which are some of `problem`'s. The pilots run on so many `threads`."""
    schema = problem.schema
    inputs = list(schema.slots())[: len(schema.inputs)]
    categories = [
        tuple(range(slot.start, slot.stop))
        for feature, slot in inputs
        if feature.hashed or len(feature.categories) > MAX_PLAIN_LEVELS
    ]
    plain = [(source,) for source in table.numbers.sources[table.numbers.plain_categories].tolist()]
    whole = [] if schema.image_shape else _whole_numbers(table, problem.rows.dataset.manifest.dtype)
    if table.size < MIN_ROWS or not (whole or len(categories + plain) > 1):
        return Keys(categories, [], [])

    search = _Search(table, threads)
    search.explain([])
    whole = sorted(whole, key=search.gain, reverse=True)
    codes = [key for key in whole if search.is_code(key)][:MAX_CODES]
    singles = categories + codes
    if singles:
        search.explain(singles)

    large = sorted(singles + plain, key=search.level_count, reverse=True)
    tested = list(dict.fromkeys(large + whole))[:MAX_TESTED_KEYS]
    large = [key for key in large[:MAX_LARGE_KEYS] if search.level_count(key) >= MIN_LARGE_LEVELS]
    candidates = search.combinations_of_all(large)
    if table.targets.shape[1] == 1:  # the test is of one output, and each further one costs a column
        candidates += search.combinations_that_pass(tested)
    useful = search.most_used(singles, list(dict.fromkeys(candidates)))
    return Keys(categories, codes, useful[: MAX_COMBINATION_COLUMNS // (1 + table.targets.shape[1])])


def _whole_numbers(table: Table, stored_dtype: str) -> list[Key]:
    """The columns of more than two whole numbers, which were stored exactly."""
    keys: list[Key] = []
    for source in table.numbers.sources[table.numbers.levels == 0].tolist():
        values = table.block.stored(source)
        values = values[np.isfinite(values)]
        if not len(values) or (values != np.rint(values)).any():
            continue
        is_exact = stored_dtype == "float64" or np.ptp(values) < MAX_EXACT_FLOAT32
        if is_exact and ((values > values.min()) & (values < values.max())).any():
            keys.append((source,))
    return keys[:MAX_WHOLE_COLUMNS]


class _Search:
    """Tests keys against the first target of `table`."""

    def __init__(self, table: Table, threads: int) -> None:
        self._table = table
        self._threads = threads
        self._targets = table.targets[:, 0]
        self._rng = np.random.default_rng([table.seed, 3])
        self._pilot_rows = np.sort(self._rng.permutation(table.size)[:PILOT_ROWS])
        self._numbers = table.numbers.read(table.block)
        self._residuals = self._targets
        self._levels: dict[Key, Array] = {}
        self._encodings: dict[Key, Array] = {}
        self._gains: dict[Key, float] = {}

    def explain(self, keys: list[Key]) -> None:
        """From now on, test against what a pilot with these `keys` leaves unexplained."""
        columns = self._columns(keys)
        pilot = self._pilot(columns, self._targets)
        self._residuals = self._targets - pilot.trees().sums(columns)[0]
        self._gains = {}

    def level_count(self, key: Key) -> int:
        return int(self._levels_of(key).max()) + 1

    def gain(self, key: Key) -> float:
        if key not in self._gains:
            self._gains[key] = _gain_within_levels(self._levels_of(key), self._residuals)
        return self._gains[key]

    def is_code(self, key: Key) -> bool:
        has_many_levels = MIN_CODE_LEVELS < self.level_count(key) < MAX_DISTINCT_SHARE * self._table.size
        return has_many_levels and self.gain(key) > MIN_CODE_GAIN

    def combinations_of_all(self, keys: list[Key]) -> list[Key]:
        """Their pairs, their triples if they are few, and all of them together. Counts alone may tell much."""
        sizes = {2, 3, len(keys)} if len(keys) <= MAX_LARGE_KEYS_FOR_TRIPLES else {2, len(keys)}
        return self._combine(parts for size in sorted(sizes - {0, 1}) for parts in combinations(keys, size))

    def combinations_that_pass(self, keys: list[Key]) -> list[Key]:
        """The pairs of `keys` that pass the test best, and likewise the best pair with a third."""
        pairs = self._best(self._combine(combinations(keys, 2)))
        triples = self._combine((pair, key) for pair in pairs[:1] for key in keys)
        return pairs + self._best(triples)

    def most_used(self, singles: list[Key], candidates: list[Key]) -> list[Key]:
        """The `candidates` that a pilot on the residuals uses, though it has the `singles` too. The best is first."""
        if not candidates:
            return []
        columns = self._columns(singles + candidates)
        models = [candidates[index] for index in self._rng.integers(len(candidates), size=DECOYS)]
        decoys = [self._rng.permutation(self._encodings[key], axis=1) for key in models]
        gains = self._pilot(joined(columns, decoys), self._residuals).column_gains()
        by_key = gains[-2 * (len(candidates) + DECOYS) :].reshape(-1, 2).sum(1)  # a count and a mean for each
        needed = MIN_GAIN_OVER_DECOYS * by_key[-DECOYS:].max()
        best_first = np.argsort(-by_key[:-DECOYS], kind="stable")
        return [candidates[index] for index in best_first if by_key[index] > needed]

    def _combine(self, groups: Iterable[tuple[Key, ...]]) -> list[Key]:
        """Each group of keys as one, unless that has too many levels or hardly more than a part."""
        combined = []
        for parts in groups:
            key = tuple(sorted(set().union(*parts)))
            fewest = MIN_NEW_LEVELS * max(map(self.level_count, parts))
            if fewest < self.level_count(key) < MAX_DISTINCT_SHARE * self._table.size:
                combined.append(key)
        return combined

    def _best(self, keys: list[Key]) -> list[Key]:
        passed = [key for key in keys if self.gain(key) > MIN_COMBINATION_GAIN]
        return sorted(passed, key=self.gain, reverse=True)[:MAX_TESTED_COMBINATIONS]

    def _levels_of(self, key: Key) -> Array:
        if key not in self._levels:
            _, indices = factorise(read_only(read_key(self._table.block, key)))
            self._levels[key] = indices
        return self._levels[key]

    def _columns(self, keys: list[Key]) -> Floats:
        for key in keys:
            if key not in self._encodings:
                self._encodings[key] = self._table.encoding(self._levels_of(key), NO_HELD_OUT_ROWS, outputs=1)
        return self._table.numbers.without_codes(
            joined(self._numbers, [self._encodings[key] for key in keys])
        )

    def _pilot(self, columns: Floats, targets: Doubles) -> Booster:
        rows = self._pilot_rows
        truth = Truth(targets[None], self._table.truth.weights).take(rows)
        examples = Examples(columns[:, rows], truth, self._table.numbers.plain_categories)
        parameters = PILOT | {"num_threads": self._threads, "feature_fraction_bynode": 0.5}
        pilot = Booster(PILOT_OBJECTIVE, parameters, examples)
        for _ in range(PILOT_ROUNDS):
            pilot.grow()
        return pilot


def _gain_within_levels(levels: Array, residuals: Doubles) -> float:
    """The share of the squared `residuals` that the other rows of the same level explain, or 0 if it may be chance.

    It is the squared correlation between a residual and the smoothed mean of the others in its level.
    """
    squares = residuals**2
    rows = np.bincount(levels)
    sums = np.bincount(levels, residuals)
    square_sums = np.bincount(levels, squares)
    shrinkage = 1 / (rows - 1 + SMOOTHING_ROWS)

    products = shrinkage @ (sums**2 - square_sums)
    variance_by_chance = 2 * shrinkage**2 @ (square_sums**2 - np.bincount(levels, squares**2)).clip(min=0)
    if products <= MIN_Z_SCORE * np.sqrt(variance_by_chance) or not variance_by_chance:
        return 0
    squared_means = shrinkage**2 @ ((rows - 2) * sums**2 + square_sums)
    return float(products**2 / (squared_means * squares.sum()))
