"""Ways to make one Lloyd step on one block. All give the same labels, up to ties and rounding."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.engine.passes import one_blas_thread
from flagfall.kernels.arrays import Array, Doubles, Floats, read_only
from flagfall.kernels.columns.rows import ScaledRows
from flagfall.kernels.kmeans import bounds, kd_tree
from flagfall.kernels.kmeans.coded import coded_totals
from flagfall.kernels.kmeans.nearest import NO_LABELS, Totals, lloyd_totals, nearest
from flagfall.kernels.kmeans.sampling import draw_rows

MAX_COLUMNS_FOR_CELLS = 6
CELLS_NANOSECONDS_PER_ROW = 18  # to sort a block, which pruning must earn back
MIN_ROWS_FOR_CELLS = 4096
MIN_CENTERS_FOR_SMALL_CELLS, MANY_ROWS = 24, 500_000
MIN_TERMS_FOR_BOUNDS = 128  # columns times centres


class Plain:
    """Compare every row with every centre."""

    name = "plain"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        return -(-width // 4) * (2 + 0.17 * k)

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        """Fills `labels` if they are given."""
        return lloyd_totals(block.rows(), centers, labels)

    def draw(self, block: Block, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
        """Rows chosen as `draw_rows` chooses them, and their weights."""
        rows = block.rows()
        chosen, weights = draw_rows(rows, base, slope, phase)
        return rows.take(chosen), weights

    def far_rows(self, block: Block, centers: Doubles, count: int) -> Floats:
        """At least the `count` farthest from any centre, each led by its squared distance from the nearest."""
        rows = block.rows()
        _, distances = nearest(rows, centers)
        if len(rows.weights):
            distances[rows.weights == 0] = 0
        chosen = np.argsort(-distances, kind="stable")[:count]
        return np.column_stack([distances[chosen], rows.take(chosen)])


class Filtered(Plain):
    name = "cells"

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        return 2

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        if block.size < MIN_ROWS_FOR_CELLS:
            return super().totals(block, centers, labels)
        if (index := block.scratch.get("cells")) is None:
            index = list(kd_tree.sort_into_cells(block.rows()))
            block.scratch.put("cells", index)
        return kd_tree.filtered_totals(kd_tree.Cells(*index), centers, labels)


@dataclass(frozen=True)
class Bounded(Plain):
    name = "bounds"
    remember: bool = True

    def nanoseconds_per_row(self, k: int, width: int) -> float:
        return width * (0.1 + 0.004 * k)

    @contextmanager
    def running(self) -> Iterator[None]:
        with one_blas_thread():
            yield

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        narrow, name = np.array(centers, np.float32, order="C"), f"bounds-{len(centers)}"
        if (saved := block.scratch.get("dense")) is None:
            saved = [block.dense()]
            if self.remember:
                block.scratch.put("dense", saved)
        rows = read_only(saved[0])
        if earlier := block.scratch.get(name):
            known = bounds.Bounds(*(each if each.flags.writeable else each.copy() for each in earlier))
            bounds.advance_bounds(rows, block.weights, known, narrow)
        else:
            known = bounds.start_bounds(rows, block.weights, narrow, self.remember)
        if self.remember:
            block.scratch.put(name, list(known))
        labels[:] = known.labels[: len(labels)]
        return bounds.bounded_totals(known)


class Coded(Bounded):
    """For many categories. Filled in, their indicators would take most of the time and fill the disk."""

    name = "codes"

    def totals(self, block: Block, centers: Doubles, labels: Array = NO_LABELS) -> Totals:
        if not block.encoding.one_hots:  # a sample, which is already filled in
            return super().totals(block, centers, labels)
        return coded_totals(*block.coded(), centers, labels)

    def draw(self, block: Block, base: float, slope: float, phase: float) -> tuple[Floats, Floats]:
        numbers, places = block.coded()
        same_lengths = ScaledRows.of(np.vstack([numbers, places >= 0]))
        chosen, weights = draw_rows(same_lengths, base, slope, phase)
        return block.take(chosen).columns().T, weights


def choose_steps(k: int, width: int, rows: int, steps: int) -> Plain:
    """The fastest way to make about this many steps."""
    if width > MAX_COLUMNS_FOR_CELLS:
        return Bounded(remember=steps > 1) if k * width >= MIN_TERMS_FOR_BOUNDS else Plain()
    if k < MIN_CENTERS_FOR_SMALL_CELLS and rows < MANY_ROWS:
        return Plain()  # there is too little to gain to be worth loading more kernels
    saving = Plain().nanoseconds_per_row(k, width) - Filtered().nanoseconds_per_row(k, width)
    return Filtered() if saving * steps > CELLS_NANOSECONDS_PER_ROW else Plain()
