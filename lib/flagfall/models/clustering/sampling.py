"""A weighted sample that stands for all the rows: a lightweight coreset."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.engine.gpu.devices import current_gpu
from flagfall.kernels.arrays import Floats
from flagfall.models.clustering.gpu_steps import to_gpu
from flagfall.models.clustering.steps import StepMethod

_CERTAIN = 1e30  # a probability that is above 1 at any weight but zero, and still finite in float32


class WeightedSample(NamedTuple):
    """Encoded rows, each of which stands for several rows of the data."""

    rows: Floats  # (row, column)
    weights: Floats  # how many each stands for

    def matrix(self) -> Matrix:
        """Return the rows as a matrix of one block. In a task that has a GPU, they are put there."""
        matrix = Matrix.of(self.rows, self.weights)
        if current_gpu.get() is None:
            return matrix
        return replace(matrix, blocks=[to_gpu(matrix.blocks, matrix.width)])


class Spread(NamedTuple):
    """What sampling needs to know about all the encoded rows."""

    total_weight: float
    mean_square: float  # the weighted mean of the rows' squared norms


def known_spread(problem: Problem) -> Spread | None:
    """Return the spread of the rows of `problem` if they are only standardised numbers, which need no pass."""
    matrix = problem.matrix
    inputs = problem.schema.inputs
    is_standardised = problem.schema.scale == "standard" and matrix.encoding.only_scales
    if not is_standardised or matrix.width != len(inputs):
        return None
    varying_columns = sum(1 for feature in inputs if feature.std)
    # Each was scaled to a sample variance of 1, which divides by one row fewer than a mean does.
    return Spread(matrix.size, varying_columns * (1 - 1 / matrix.size))


def draw_sample(matrix: Matrix, size: int, spread: Spread, seed: int, method: StepMethod) -> WeightedSample:
    """Draw a sample in one pass. Half is drawn by squared norm, so that rare far rows are in it.

    Args:
        matrix: The rows to draw from.
        size: About how many to draw. If there are no more than this, all are taken.
        spread: That of `matrix`. With a `mean_square` of zero, the whole sample is drawn uniformly.
        seed: Decides the sample, together with the blocks' indices.
        method: How a block's rows are read.
    """
    slope = 0.0
    if matrix.size <= size:
        base = _CERTAIN
    elif spread.mean_square > 0:
        base = size / spread.total_weight / 2
        slope = base / spread.mean_square
    else:
        base = size / spread.total_weight
    draw = partial(_draw_from_block, method, min(base, _CERTAIN), slope, seed)
    rows, weights = zip(*matrix.gather("fit", draw, matrix.width / 2, "sample"), strict=True)
    return WeightedSample(np.concatenate(rows), np.concatenate(weights))


def _draw_from_block(
    method: StepMethod, base: float, slope: float, seed: int, block: Block
) -> tuple[Floats, Floats]:
    phase = np.random.default_rng([seed, block.index]).random()
    return method.draw(block, base, slope, phase)
