"""Look for target leakage: a feature that almost determines the target by itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flagfall.dataset.problem import Problem
from flagfall.dataset.samples import sample_rows
from flagfall.events import ignore
from flagfall.kernels.arrays import Array, Doubles

SAMPLED_BLOCKS = 8
SAMPLED_ROWS = 20_000
MAX_FEATURES_CHECKED = 500
SUSPICIOUS_SHARE = 0.95
ROWS_PER_BIN = 10
MAX_BINS = 100
MIN_ROWS_PER_GROUP = 5  # on average. Smaller groups would explain any target.


def leakage_notes(problem: Problem, explained_share: Callable[[Array, Array], float]) -> list[str]:
    """Check each feature on a sample of the training rows.

    Args:
        problem: What the model was fitted to.
        explained_share: From each row's group and its target, how much of the target the groups explain.

    Returns:
        A note for each feature that explains nearly all of the first target.
    """
    schema = problem.schema
    if schema.image_shape:
        return []
    first_blocks = replace(problem.matrix, blocks=problem.matrix.blocks[:SAMPLED_BLOCKS], listener=ignore)
    sample = sample_rows(first_blocks, SAMPLED_ROWS, problem.seed)
    target = sample.targets()[:, 0]
    if not np.ptp(target):
        return []

    notes = []
    for feature, columns in list(schema.slots())[: min(len(schema.inputs), MAX_FEATURES_CHECKED)]:
        values = sample.stored(columns.start)
        if feature.kind != "categorical":
            values = _quantile_bins(values)
        distinct, groups = np.unique(values, return_inverse=True)
        if len(distinct) * MIN_ROWS_PER_GROUP > sample.size:
            continue
        share = explained_share(groups, target)
        if share > SUSPICIOUS_SHARE:
            notes.append(
                f"{feature.name} alone explains {share:.1%} of {schema.targets[0].name}. "
                'If it is not known when a prediction is needed, hint that it is "ignored".'
            )
    return notes


def _quantile_bins(values: Doubles) -> Array:
    """Each value's bin. The bins hold equally many rows, and missing values get one more."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values))
    edge_count = int(np.clip(len(values) // ROWS_PER_BIN, 2, MAX_BINS))
    edges = np.quantile(known, np.linspace(0, 1, edge_count))
    return np.searchsorted(edges, values)
