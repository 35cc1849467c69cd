"""Permutation importance, on as many rows as a few seconds allow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.events import ignore
from flagfall.tasks.findings import Importance

MIN_SAMPLE_ROWS = 200
MAX_SAMPLE_ROWS = 5000
BUDGET_SECONDS = 2
ENCODING_NANOSECONDS = 3  # for a value


def permutation_importance(
    problem: Problem, matrix: Matrix, loss: Callable[[Block], float], nanoseconds_per_row: float
) -> Importance:
    """Measure how much the loss rises when one feature's values are shuffled between rows.

    Args:
        problem: What the model was fitted to.
        matrix: The rows to draw a sample from.
        loss: Predicts a block, and gives its error.
        nanoseconds_per_row: The cost of predicting, which sizes the sample.

    Returns:
        The rise for each feature. Images have none.
    """
    schema = problem.schema
    if schema.image_shape:
        return Importance({}, 0)
    encoded_width = schema.stored_width if matrix.encoding.by_codes else matrix.width
    sample_row_cost = len(schema.inputs) * (nanoseconds_per_row + ENCODING_NANOSECONDS * encoded_width)
    affordable = BUDGET_SECONDS * 1e9 / sample_row_cost
    sample_size = int(np.clip(affordable, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))
    sample = sample_rows(replace(matrix, listener=ignore), sample_size, problem.seed)

    permutation = np.random.default_rng(problem.seed).permutation(sample.size)
    unshuffled_loss = loss(sample)
    rises = {}
    for feature, columns in list(schema.slots())[: len(schema.inputs)]:
        values = sample.values.copy()
        values[columns] = values[columns][:, permutation]
        rises[feature.name] = loss(replace(sample, values=values)) - unshuffled_loss
    return Importance(rises, sample.size)
