"""Methods for one Lloyd step on one block. All give the same labels, up to ties and rounding."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from math import ceil
from typing import Any, ClassVar

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import GROUP, ScaledRows
from flagfall.kernels.kmeans.bounds import DistanceBounds, advance_bounds, bounded_totals, start_bounds
from flagfall.kernels.kmeans.coded import coded_totals
from flagfall.kernels.kmeans.filtering import filtered_totals
from flagfall.kernels.kmeans.kd_tree import KdTree, build_kd_tree
from flagfall.kernels.kmeans.nearest import NO_LABELS, ClusterTotals, lloyd_totals, nearest
from flagfall.kernels.kmeans.sampling import draw_rows

MAX_COLUMNS_FOR_TREE = 6
TREE_BUILD_NANOSECONDS_PER_ROW = 18  # which pruning must earn back
MIN_BLOCK_ROWS_FOR_TREE = 4096
# With fewer centres and fewer rows than these, a k-d tree saves less time than loading its kernels takes.
MANY_CENTERS = 24
MANY_ROWS = 500_000
MIN_TERMS_FOR_BOUNDS = 128  # columns times centres


class StepMethod(ABC):
    """A way to assign a block's rows to their nearest centres. Centres are (centre, column), in scaled units."""

    name: ClassVar[str]  # stored as `method` in result.json

    @abstractmethod
    def nanoseconds_per_row(self, k: int, width: int) -> float:
        """Return the rough cost of a step with `k` centres of `width` columns, from a fit to measurements."""

    @abstractmethod
    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """Assign each row of `block` to the nearest of the `centers`, and return the totals.

        If `labels` is given, as int32 zeros, it is filled with each row's centre.
        """

    def running(self) -> AbstractContextManager[Any]:
        """Return the context in which a pass should call `totals`."""
        return nullcontext()

    def draw(self, block: Block, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
        """Return a sample of the rows of `block`, and its weights. `draw_rows` explains `base`, `slope`, `phase`."""
        rows = block.rows()
        indices, weights = draw_rows(rows, base, slope, phase)
        return rows.take(indices), weights

    def far_rows(self, block: Block, centers: Doubles, count: int) -> Floats:
        """Return the `count` rows of `block` that are farthest from all `centers`, and perhaps more.

        Column 0 of the result is the row's squared distance from its nearest centre, or 0 if it has no weight.
        """
        rows = block.rows()
        _, distances = nearest(rows, centers)
        if len(rows.weights):
            distances[rows.weights == 0] = 0
        farthest = np.argsort(-distances, kind="stable")[:count]
        return np.column_stack([distances[farthest], rows.take(farthest)])


class BruteForce(StepMethod):
    """Compare every row with every centre."""

    name = "plain"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        """See `StepMethod.nanoseconds_per_row`."""
        column_groups = ceil(width / GROUP)
        return column_groups * (2 + 0.17 * k)

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """See `StepMethod.totals`."""
        return lloyd_totals(block.rows(), centers, labels)


class KdTreeFiltering(StepMethod):
    """For few columns: prune the centres with a k-d tree, which is kept in the block's scratch."""

    name = "cells"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        """See `StepMethod.nanoseconds_per_row`. Building the tree is not counted."""
        return 2

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """See `StepMethod.totals`."""
        if block.size < MIN_BLOCK_ROWS_FOR_TREE:
            return lloyd_totals(block.rows(), centers, labels)
        arrays = block.scratch.get("kd-tree")
        if arrays is None:
            arrays = list(build_kd_tree(block.rows()))
            block.scratch.put("kd-tree", arrays)
        return filtered_totals(KdTree(*arrays), centers, labels)


@dataclass(frozen=True)
class TriangleBounds(StepMethod):
    """For many columns: matrix products, pruned by Hamerly's and Elkan's bounds."""

    name = "bounds"
    remember: bool = True  # whether the dense rows and the bounds are kept in the block's scratch

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        """See `StepMethod.nanoseconds_per_row`."""
        return width * (0.1 + 0.004 * k)

    def running(self) -> AbstractContextManager[Any]:
        """Limit BLAS to one thread, since the tasks already fill the cores."""
        return one_blas_thread()

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """See `StepMethod.totals`."""
        rows = self._dense_rows(block)
        float32_centers = np.array(centers, np.float32, order="C")
        scratch_name = f"bounds-{len(centers)}"  # several values of k can share a pass
        saved = block.scratch.get(scratch_name)
        if saved:
            bounds = DistanceBounds(*map(_writable, saved))
            advance_bounds(rows, block.weights, bounds, float32_centers)
        else:
            bounds = start_bounds(rows, block.weights, float32_centers, self.remember)
        if self.remember:
            block.scratch.put(scratch_name, list(bounds))
        if len(labels):
            labels[:] = bounds.labels
        return bounded_totals(bounds)

    def _dense_rows(self, block: Block) -> Floats:
        saved = block.scratch.get("dense")
        if saved is None:
            saved = [block.dense()]
            if self.remember:
                block.scratch.put("dense", saved)
        return read_only(saved[0])


class CategoryCodes(TriangleBounds):
    """For many categories. Filled in, their indicators would take most of the time and fill the disk."""

    name = "codes"

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> ClusterTotals:
        """See `StepMethod.totals`."""
        if not block.encoding.one_hots:  # a sample, which is already filled in
            return super().totals(block, centers, labels)
        numbers, indices = _numbers_and_indicators(block)
        return coded_totals(numbers, indices, centers, labels)

    def draw(self, block: Block, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
        """See `StepMethod.draw`. Only the chosen rows' indicators are filled in."""
        numbers, indices = _numbers_and_indicators(block)
        # Sampling looks only at a row's norm, for which one column of 0 or 1 can stand for a whole category.
        rows_of_equal_norm = ScaledRows.of(np.vstack([numbers, indices >= 0]))
        chosen, weights = draw_rows(rows_of_equal_norm, base, slope, phase)
        return block.take(chosen).columns().T, weights


def choose_method(k: int, width: int, rows: int, steps: int) -> StepMethod:
    """Return the fastest CPU method for about that many `steps`, with `k` centres and `rows` of `width` columns."""
    brute_force = BruteForce()
    if width > MAX_COLUMNS_FOR_TREE:
        if k * width >= MIN_TERMS_FOR_BOUNDS:
            return TriangleBounds(remember=steps > 1)
        return brute_force
    if k < MANY_CENTERS and rows < MANY_ROWS:
        return brute_force
    filtering = KdTreeFiltering()
    saving_per_step = brute_force.nanoseconds_per_row(k, width) - filtering.nanoseconds_per_row(k, width)
    return filtering if saving_per_step * steps > TREE_BUILD_NANOSECONDS_PER_ROW else brute_force


def _writable(array: Array) -> Array:
    """Scratch on disk is mapped read-only."""
    return array if array.flags.writeable else array.copy()


def _numbers_and_indicators(block: Block) -> tuple[Floats, Array]:
    """The (column, row) array of the encoded columns before the indicators, and `Encoding.indicators`."""
    encoding = block.encoding
    every_row = slice(0, block.size)
    numbers = np.empty((encoding.numbers, block.size), np.float32)
    encoding.fill_numbers(block.values, block.offsets, every_row, numbers)
    return numbers, encoding.indicators(block.values, every_row)
