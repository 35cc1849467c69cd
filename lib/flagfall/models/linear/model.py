"""A fitted linear model, and the base of the kinds that fit one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec
import numpy as np

from flagfall.dataset.matrix import Block
from flagfall.kernels.arrays import Array, Doubles
from flagfall.models.contract import Model
from flagfall.models.linear.design import Design
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import MAX_INDICATORS, Schema
from flagfall.store.files import write_json

_MODEL_FILE = "linear.json"
_MIN_SHARE = 1e-3  # of a class, before a row's shares are made to sum to 1


@dataclass(frozen=True)
class LinearModel(Model):
    """A fitted model whose scores are linear in the columns of a design.

    Attributes:
        design: The columns.
        weights: An (intercept and column, output) table.
        link: How scores become predictions: as they are, as shares that sum to 1, or through the softmax.
        rare: For a category column, by its index among them: (output, code) effects of the levels that share
            an indicator.
        absorbed: Likewise, the fixed effects of a category column that is not in the design at all.
    """

    design: Design
    weights: list[list[float]]
    link: Literal["identity", "shares", "logit"] = "identity"
    rare: dict[int, list[list[float]]] = field(default_factory=dict)
    absorbed: dict[int, list[list[float]]] = field(default_factory=dict)

    def scores(self, block: Block) -> Doubles:
        """The (output, row) scores of `block`, before the link."""
        scores = self.design.scores(block, np.array(self.weights))
        rows = slice(0, block.size)
        for index, effects in (self.rare | self.absorbed).items():
            one_hot = block.encoding.one_hots[index]
            scores += [one_hot.look_up(np.array(by_code), block.values, rows) for by_code in effects]
        return scores

    def predict(self, block: Block) -> Array:
        """See `Model.predict`."""
        scores = self.scores(block)
        if self.link == "logit":
            return probabilities(scores).T
        if self.link == "shares":
            scores = scores.clip(_MIN_SHARE)
            scores /= scores.sum(0)
        return scores.T

    def save(self, folder: Path) -> None:
        """See `Model.save`."""
        write_json(folder / _MODEL_FILE, self)

    def nanoseconds_per_row(self) -> float:
        """See `Model.nanoseconds_per_row`."""
        dense_columns = min(len(self.weights), 50)  # any more are probably indicators, which cost little
        return 2 * dense_columns + 10 * len(self.absorbed)

    def coefficients(self, schema: Schema) -> dict[str, Any]:
        """Its part of the result, in the columns' own units.

        With several outputs each value is a list, and `schema` gives the names under "outputs".
        """
        weights = self.design.in_own_units(np.array(self.weights))
        has_one_output = weights.shape[1] == 1
        if has_one_output:
            weights = weights[:, 0]
        intercept, *slopes = weights.tolist()
        summary = {"intercept": intercept, "coefficients": dict(zip(self.design.names, slopes, strict=True))}
        if not has_one_output:
            summary["outputs"] = schema.classes or [target.name for target in schema.targets]
        return summary


class LinearKind(SupervisedSettings):
    """The base of the model kinds that fit a `LinearModel`."""

    by_codes: ClassVar[bool] = True

    def load(self, folder: Path, schema: Schema) -> Model:
        """See `Settings.load`."""
        return msgspec.json.decode((folder / _MODEL_FILE).read_bytes(), type=LinearModel)


def probabilities(scores: Doubles) -> Doubles:
    """The softmax of (class, row) `scores`. With one score a row, it is the second class's against the first."""
    if len(scores) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    chances = np.exp(scores - scores.max(0))
    chances /= chances.sum(0)
    return chances


def every_level(schema: Schema) -> int:
    """The `max_indicators` that gives every level of every category in `schema` an indicator of its own."""
    return max(MAX_INDICATORS, *(len(feature.categories) for feature in schema.inputs))
