"""The checks on `data.weight`, and sums of the weights of a matrix's rows."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.stored import Dataset
from flagfall.dataset.subsets import Subset
from flagfall.engine.passes import Engine
from flagfall.errors import UserError, some_of
from flagfall.kernels.arrays import Doubles

NANOSECONDS_PER_ROW = 15


class WeightSums(NamedTuple):
    """Sums over some rows of their weights in a fit."""

    rows: int  # whose weight is above 0
    total: float
    targets: Doubles  # each class's total or, for regression, each target's weighted sum

    @classmethod
    def of(cls, matrix: Matrix, classes: int = 0) -> Self:
        """Of `matrix`, whose target has so many `classes`. Without weights it takes no pass, and has no `targets`."""
        if not matrix.is_weighted:
            return cls(matrix.size, matrix.size, np.empty(0))
        of_block = partial(cls._of_block, classes)
        return cls(*matrix.reduce("weigh", of_block, _merge, NANOSECONDS_PER_ROW))

    @classmethod
    def _of_block(cls, classes: int, block: Block) -> "WeightSums":
        weights = block.fit_weights()
        assert weights is not None
        if classes:
            targets = np.bincount(block.targets()[:, 0].astype(int), weights, classes).astype(float)
        else:
            targets = weights @ block.targets()
        return cls(int(np.count_nonzero(weights)), float(weights.sum()), targets)


def _merge(left: WeightSums, right: WeightSums) -> WeightSums:
    return WeightSums(left.rows + right.rows, left.total + right.total, left.targets + right.targets)


def mean_weight(matrix: Matrix) -> float:
    """The mean of `Block.fit_weights` over `matrix`, from one pass. It is 1, with no pass, if there are no weights."""
    return WeightSums.of(matrix).total / matrix.size


def check_weights(dataset: Dataset, test: Subset, engine: Engine) -> None:
    """Raise `UserError` if a weight in `dataset` is negative, or all of its `test` rows' are 0.

    If any weight is 0, it takes a pass on `engine`.
    """
    schema = dataset.manifest.schema
    column = schema.weight_column
    if column is None:
        return
    files = some_of([file.path for file in dataset.manifest.files], 3)
    least = dataset.moments.low[column]
    require_no_negative_weight(least, schema.weight, files)
    if not dataset.moments.high[column]:
        raise UserError(f"The weight {schema.weight!r} is 0 in every kept row of {files}. Check data.weight.")
    if least == 0 and test.size and not WeightSums.of(test.matrix(Encoding.of(schema), engine)).total:
        raise UserError(
            f"The weight {schema.weight!r} is 0 in every test row of {files}, so there is nothing to score. "
            "Give more rows a weight, or change the split."
        )


def require_no_negative_weight(least: float, name: str, origin: str) -> None:
    """Raise `UserError` if `least`, the least value of the weight column `name` in `origin`, is below 0."""
    if least < 0:
        raise UserError(
            f"The weight {name!r} is {least:g} in a row of {origin}, but a weight cannot be negative. "
            f'Correct it, or drop such rows with a keep rule like "{name} >= 0".'
        )
