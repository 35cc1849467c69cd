"""Quantiles around a prediction, from trees that model its error. Predicting needs no boosting library."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.trees.ensemble import TreeEnsemble

COLUMN_NANOSECONDS = 3  # to gather an input or to sort a quantile, for a row


class TreeInputs(NamedTuple):
    """How a row's inputs and its prediction are given to the trees.

    The prediction is rounded. A model with few distinct predictions gives slightly different ones in each fold,
    and again in the end, so trees that told rows apart by such details would misplace new rows.
    """

    centres: Doubles  # subtracted from the inputs and the prediction, so that float32 keeps their detail
    step: float  # what the prediction is rounded to, unless it is zero

    def columns(self, inputs: Doubles, predictions: Array) -> Floats:
        """A (column, row) array of the (row, column) `inputs`, and then of the `predictions`."""
        columns = np.empty((len(self.centres), len(predictions)), np.float32)
        columns[:-1] = inputs.T - self.centres[:-1, None]
        centred = predictions - self.centres[-1]
        columns[-1] = np.rint(centred / self.step) if self.step else centred
        return columns


class Curve(NamedTuple):
    """A number for each row: a constant, plus the sum of any trees."""

    constant: float
    trees: TreeEnsemble | None = None

    def at(self, columns: Floats) -> Doubles:
        """Its values for a (column, row) array from `TreeInputs`."""
        if self.trees is None:
            return np.full(columns.shape[1], self.constant)
        return self.constant + self.trees.sums(columns)[0]

    def arrays(self, prefix: str) -> dict[str, Array]:
        """The curve as arrays whose names begin with `prefix`."""
        trees = {} if self.trees is None else self.trees.arrays()
        named = {f"{prefix}.trees.{name}": array for name, array in trees.items()}
        return named | {f"{prefix}.constant": np.array(self.constant)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], prefix: str) -> Self:
        """Read the curve that is under `prefix` among the `arrays`."""
        start = f"{prefix}.trees."
        trees = {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
        return cls(float(arrays[f"{prefix}.constant"]), TreeEnsemble.from_arrays(trees) if trees else None)


class ErrorModel(NamedTuple):
    """One target's errors. Each quantile of a row is `prediction + exp(log_scale) * multiple`."""

    tree_inputs: TreeInputs
    log_scale: Curve  # of the absolute error
    multiples: list[Curve]  # one for each quantile

    def quantiles(self, inputs: Doubles, predictions: Array) -> Doubles:
        """A (row, quantile) array, for rows with these (row, column) `inputs` and these `predictions`."""
        columns = self.tree_inputs.columns(inputs, predictions)
        scale = np.exp(self.log_scale.at(columns))
        multiples = np.column_stack([curve.at(columns) for curve in self.multiples])
        # Each curve is fitted alone, so two can cross. Sorting them never makes the pinball loss worse.
        multiples.sort(axis=1)
        return predictions[:, None] + scale[:, None] * multiples


@dataclass(frozen=True)
class QuantileModel:
    """The quantiles of every target."""

    quantiles: tuple[float, ...]
    columns: list[int]  # the stored columns that the trees read
    errors: list[ErrorModel]  # one for each target

    @property
    def ensembles(self) -> list[TreeEnsemble]:
        """The trees of all curves. With none, the quantiles lie equally far from every prediction."""
        curves = [curve for errors in self.errors for curve in (errors.log_scale, *errors.multiples)]
        return [curve.trees for curve in curves if curve.trees is not None]

    def narrowed(self, factor: float) -> Self:
        """The model whose quantiles lie `factor` times as far from each prediction."""
        narrowed = []
        for errors in self.errors:
            log_scale = errors.log_scale._replace(constant=errors.log_scale.constant + np.log(factor))
            narrowed.append(errors._replace(log_scale=log_scale))
        return replace(self, errors=narrowed)

    def predict(self, block: Block, predictions: Array) -> Doubles:
        """For the rows of `block` and their `predictions`: a column for each quantile, target after target."""
        inputs = block.stored(self.columns).T
        by_target = zip(self.errors, predictions.T, strict=True)
        return np.hstack([errors.quantiles(inputs, predicted) for errors, predicted in by_target])

    def nanoseconds_per_row(self) -> float:
        """A rough cost of `predict` on one thread."""
        trees = sum(ensemble.nanoseconds_per_row() for ensemble in self.ensembles)
        return trees + COLUMN_NANOSECONDS * len(self.errors) * (len(self.columns) + len(self.quantiles))

    def arrays(self) -> dict[str, Array]:
        """The model as arrays by name, for `from_arrays`."""
        arrays = {
            "quantiles": np.array(self.quantiles),
            "columns": np.array(self.columns, int),
            "centres": np.array([errors.tree_inputs.centres for errors in self.errors]),
            "steps": np.array([errors.tree_inputs.step for errors in self.errors]),
        }
        for target, errors in enumerate(self.errors):
            arrays |= errors.log_scale.arrays(f"{target}.log_scale")
            for index, curve in enumerate(errors.multiples):
                arrays |= curve.arrays(f"{target}.multiple{index}")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The model whose `arrays` these are."""
        quantiles = tuple(arrays["quantiles"].tolist())
        errors = []
        for target, centres in enumerate(arrays["centres"]):
            tree_inputs = TreeInputs(centres, float(arrays["steps"][target]))
            log_scale = Curve.from_arrays(arrays, f"{target}.log_scale")
            multiples = [
                Curve.from_arrays(arrays, f"{target}.multiple{index}") for index in range(len(quantiles))
            ]
            errors.append(ErrorModel(tree_inputs, log_scale, multiples))
        return cls(quantiles, arrays["columns"].tolist(), errors)
