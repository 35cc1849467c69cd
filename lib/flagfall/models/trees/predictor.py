"""Lay trees out for the two kernels, and choose the faster kernel for each call."""

from functools import cached_property
from math import ceil

import numpy as np

from flagfall.kernels.arrays import Array, Doubles, Floats, round_up
from flagfall.kernels.trees import bitsets, walk
from flagfall.models.trees.tree_arrays import TreeArrays, children_and_spans, starts_of

# A set of a tile's rows, in words. Long sets spread the cost of starting each loop.
MAX_WORDS = 128
UNROLLED_WORDS = 32  # LLVM's widest loop takes this many at once
MIN_WORDS = 8
TABLE_BYTES = 32 << 20  # for all the sets of a tile, unless the shortest sets take more
# Costs in nanoseconds, measured on one core with AVX-512.
WALK_STEP = 2.5
WALK_CUT = 0.1
TILE_TREE = 300
TILE_SET = 4  # to read or write a set, beside its words
SET_WORD = 0.08
ROW_COLUMN = 4
ROW_TREE = 0.4
_SUM_BITS = 61
_MIN_EXPONENT = -1000


class TreePredictor:
    """Checked trees, and each kernel's tables for them, which are made when they are first needed."""

    def __init__(self, trees: TreeArrays) -> None:
        self._trees = trees
        self._outputs = trees.outputs.astype(np.int64)
        self._split_starts = starts_of(trees.split_counts)
        self._first_leaves = self._split_starts[:-1] + np.arange(len(trees.outputs))
        self._leaf_counts = np.diff(self._split_starts) + 1
        self._is_large = self._leaf_counts > bitsets.MAX_LEAVES
        self._small_count = int((~self._is_large).sum())
        self._column_count = len(np.unique(trees.cut_columns))

        cuts_per_split = len(trees.cut_indices) / max(len(trees.left_sizes), 1)
        walk_costs = (1 + np.log2(self._leaf_counts)) * (WALK_STEP + WALK_CUT * cuts_per_split)
        self._walk_all_cost = float(walk_costs.sum())
        self._walk_large_cost = float(walk_costs[self._is_large].sum())
        small_splits = int(trees.split_counts[~self._is_large].sum())
        self._sets_touched = small_splits * (2 + cuts_per_split) + 3 * len(trees.cuts)

    def sums(self, columns: Floats) -> Doubles:
        """See `TreeEnsemble.sums`. `columns` is contiguous, and has every column that is tested."""
        size = columns.shape[1]
        units, values = self._whole_values
        sums = np.zeros((len(units), size), np.int64)
        if len(columns) and size * self._walk_all_cost <= self._tiled_cost(size):  # a walk reads column 0
            walk.add_leaves(columns, self._splits, self._outputs, values, sums)
        else:
            bitsets.add_leaves(columns, self._cut_table, self._set_trees, values, self._words(size), sums)
            if self._walk_large_cost:
                large = self._splits._replace(roots=self._splits.roots[self._is_large])
                walk.add_leaves(columns, large, self._outputs[self._is_large], values, sums)
        scores = sums * units[:, None]
        scores += self._trees.base[:, None]
        return scores

    def nanoseconds_per_row(self) -> float:
        """See `TreeEnsemble.nanoseconds_per_row`."""
        size = MAX_WORDS * bitsets.WORD_ROWS
        return min(self._walk_all_cost, self._tiled_cost(size) / size) + len(self._trees.base)

    def _tiled_cost(self, size: int) -> float:
        """Nanoseconds for `size` rows, if only the trees that are too large for bitsets are walked."""
        words = self._words(size)
        tiles = ceil(size / (words * bitsets.WORD_ROWS))
        tile_cost = TILE_TREE * self._small_count + (TILE_SET + SET_WORD * words) * self._sets_touched
        row_cost = ROW_COLUMN * self._column_count + ROW_TREE * self._small_count + self._walk_large_cost
        return tiles * tile_cost + size * row_cost

    def _words(self, size: int) -> int:
        """The length of the sets, for tiles that share `size` rows about equally."""
        affordable = TABLE_BYTES // (8 * max(len(self._trees.cuts), 1))
        step = UNROLLED_WORDS if affordable >= UNROLLED_WORDS else MIN_WORDS
        longest = min(max(affordable // step * step, MIN_WORDS), MAX_WORDS)
        needed = max(ceil(size / bitsets.WORD_ROWS), 1)
        words = ceil(needed / ceil(needed / longest))
        return round_up(words, step if words > 2 * MIN_WORDS else MIN_WORDS)

    @cached_property
    def _whole_values(self) -> tuple[Doubles, Array]:
        """Each output's unit, and the leaves as whole numbers of it, whose sum is the same in any order.

        The unit is the smallest power of two that lets no sum overflow, which is finer than float64 at that size.
        """
        leaf_values = self._trees.leaf_values
        largest_leaves = np.maximum.reduceat(np.abs(leaf_values), self._first_leaves)
        largest_sums = np.bincount(self._outputs, largest_leaves, len(self._trees.base))
        _, exponents = np.frexp(largest_sums)
        units = np.ldexp(1.0, np.maximum(exponents - _SUM_BITS, _MIN_EXPONENT))
        leaf_units = np.repeat(units[self._outputs], self._leaf_counts)
        return units, np.rint(leaf_values / leaf_units).astype(np.int64)

    @cached_property
    def _splits(self) -> walk.Splits:
        trees = self._trees
        children, _ = children_and_spans(trees)
        roots = np.where(trees.split_counts > 0, self._split_starts[:-1], ~self._first_leaves)
        cut_starts = starts_of(trees.cut_counts)
        return walk.Splits.of(
            roots=roots,
            children=children,
            columns=trees.cut_columns[trees.cut_indices[cut_starts[:-1]]],
            cuts=trees.cuts[trees.cut_indices],
            cut_starts=cut_starts,
            missing_goes_right=trees.missing_goes_right > 0,
        )

    @cached_property
    def _cut_table(self) -> bitsets.CutTable:
        columns, cut_counts = np.unique(self._trees.cut_columns, return_counts=True)
        return bitsets.CutTable(columns.astype(np.int64), starts_of(cut_counts), self._trees.cuts)

    @cached_property
    def _set_trees(self) -> bitsets.SetTrees:
        _, spans = children_and_spans(self._trees)
        set_starts, sets = _sets_of_splits(self._trees, self._cut_table)
        return bitsets.SetTrees(
            trees=np.flatnonzero(~self._is_large),
            most_leaves=int(self._leaf_counts[~self._is_large].max(initial=1)),
            outputs=self._outputs,
            split_starts=self._split_starts,
            spans=spans,
            set_starts=set_starts.astype(np.uint32),
            sets=sets,
        )


def _sets_of_splits(trees: TreeArrays, table: bitsets.CutTable) -> tuple[Array, Array]:
    """Each split's first set, and the sets: one for each cut, padding, and the missing rows if they go right."""
    column_places = np.repeat(np.arange(len(table.columns)), np.diff(table.starts))
    rows_above = np.arange(len(table.cuts)) + 2 * column_places + 1
    missing_rows = table.starts[column_places + 1] + 2 * column_places + 1
    no_rows = len(table.cuts) + 2 * len(table.columns)

    cut_starts = starts_of(trees.cut_counts)
    goes_right = trees.missing_goes_right > 0
    needed = np.diff(cut_starts) + goes_right
    set_starts = starts_of(2 + (needed + 1) // 4 * 4)
    sets = np.full(set_starts[-1], no_rows, np.uint32)
    shifts = np.repeat(set_starts[:-1] - cut_starts[:-1], trees.cut_counts)
    sets[np.arange(len(shifts)) + shifts] = rows_above[trees.cut_indices]
    first_cuts = trees.cut_indices[cut_starts[:-1]]
    sets[set_starts[1:][goes_right] - 1] = missing_rows[first_cuts[goes_right]]
    return set_starts, sets
