"""Tasks whose model gives the outputs that a test has made up."""

from dataclasses import replace

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block
from flagfall.models.contract import Model
from flagfall.schema.features import Feature, Schema
from flagfall.tasks.selection import supervised_task_for
from flagfall.tasks.task import merge_sums


class GivenOutputs(Model):
    """The only input is the row's number."""

    def __init__(self, outputs, threshold=None):
        self.outputs = outputs
        self.threshold = threshold

    def predict(self, block):
        return self.outputs[block.stored(0).astype(int)]

    def decision_threshold(self):
        return self.threshold

    def save(self, folder):
        raise NotImplementedError


def given_sums(truth, outputs, counts=(), weights=None, groups=None, blocks=1, threshold=None):
    """The task for `outputs`, and its sums. With the training rows' `counts`, the target is a class."""
    size = len(truth)
    if len(counts):
        names = [str(index) for index in range(len(counts))]
        target = Feature("y", "categorical", categories=names, counts=list(counts))
    else:
        target = Feature("y", "continuous", mean=0.0)
    task = supervised_task_for(
        GivenOutputs(outputs, threshold), Schema([Feature("row", "continuous")], [target])
    )
    encoding = replace(
        Encoding.plain(np.zeros(1), np.ones(1)),
        targets=(1, 2),
        weight_column=None if weights is None else 2,
        group_column=None if groups is None else 3,
    )
    zeros = np.zeros(size)
    columns = [np.arange(size), truth, zeros if weights is None else weights, zeros]
    values = np.array([*columns, zeros if groups is None else groups], float)
    parts = enumerate(np.array_split(values, blocks, axis=1))
    loaded = (Block(index, part.shape[1], part.copy(), np.zeros(5), encoding) for index, part in parts)
    return task, merge_sums(map(task.sum_block, loaded))


def given_scores(*arguments, **options):
    task, sums = given_sums(*arguments, **options)
    return task.scores(sums)


def two_classes(rng, size, shift=0.0, spread=1.5, log_odds=None):
    """Classes that are drawn from their probabilities, and those probabilities."""
    if log_odds is None:
        log_odds = shift + spread * rng.normal(size=size)
    positive = np.exp(-np.logaddexp(0, -log_odds))
    return (rng.random(size) < positive).astype(int), np.column_stack([1 - positive, positive])


def many_classes(rng, size, count, spread=2.0):
    """The same for `count` classes."""
    scores = spread * rng.normal(size=(size, count))
    probabilities = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    return (scores + rng.gumbel(size=scores.shape)).argmax(1), probabilities
