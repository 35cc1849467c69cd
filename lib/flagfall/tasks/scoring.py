"""Metrics of a model beside those of a baseline that knows only the training target's mean or classes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.kernels.arrays import Array, read_only
from flagfall.kernels.columns.values import error_sums
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model
from flagfall.schema.features import Schema

MIN_PROBABILITY = 1e-15
PROBABILITY_BINS, DENSITY_BINS = 25, 96
WORST_SHOWN = 16
MAX_PROBABILITIES = 4_000_000  # predicted at once: with many classes they take far more room than the rows
Metrics = dict[str, float | None]


@dataclass
class Scores:
    """Sums over rows, and the images that were classified worst as (probability, true, predicted, pixels)."""

    sums: dict[str, Any] = field(default_factory=dict)
    worst: list[tuple[float, int, int, Array]] = field(default_factory=list)

    @classmethod
    def total(cls, parts: Iterable["Scores"]) -> "Scores":
        total = cls()
        for part in parts:
            total.sums = total.sums | {
                name: total.sums.get(name, 0) + value for name, value in part.sums.items()
            }
            total.worst = sorted(total.worst + part.worst, key=lambda each: each[0])[:WORST_SHOWN]
        return total


@dataclass(frozen=True)
class Scorer:
    model: Model
    schema: Schema
    span: tuple[float, float] | None = None  # of the target. With it, what the report draws is gathered too.

    def score(self, matrix: Matrix, detail: str) -> Scores:
        with self.model.running():
            return Scores.total(matrix.map("evaluate", self, 20 + self.model.nanoseconds_per_row(), detail))

    def __call__(self, block: Block) -> Scores:
        if isinstance(self.model, Clustering):
            return self._clustering(self.model, block)
        if not self.schema.classes:
            return self._regression(block, self.model.predict(block))
        parts = block.split(rows_at_once(self.schema))
        return Scores.total(self._classification(part, self.model.predict(part)) for part in parts)

    def metrics(self, scores: Scores) -> tuple[Metrics, Metrics]:
        """The model's, and the baseline's."""
        sums, rows = scores.sums, scores.sums["rows"]
        if isinstance(self.model, Clustering):
            as_one_cluster = max(sums["squares"] - np.square(sums["gaps"]).sum() / rows, 0)
            return _inertia(sums["inertia"], rows), _inertia(as_one_cluster, rows)
        if self.schema.classes:
            counts, confusion = np.array(self.schema.targets[0].counts), sums["confusion"]
            priors = np.append(counts / counts.sum(), 0).clip(MIN_PROBABILITY)
            return (
                _hits(np.trace(confusion), sums["log_loss"], rows),
                _hits(confusion[counts.argmax()].sum(), -confusion.sum(1) @ np.log(priors), rows),
            )
        variation = sums["baseline"][0] - sums["gaps"] ** 2 / rows
        variation = variation if (variation > 1e-12 * sums["baseline"][0]).all() else None
        return _errors(sums["errors"], variation, rows), _errors(sums["baseline"], variation, rows)

    def _classification(self, block: Block, probabilities: Array) -> Scores:
        count = len(self.schema.classes)
        truth = block.targets()[:, 0].astype(int)
        predicted = probabilities.argmax(1)
        of_truth = np.where(truth >= 0, probabilities[np.arange(block.size), truth], 0).astype(float)
        truth %= count + 1  # a class that training never saw comes last
        scores = Scores(
            {
                "rows": block.size,
                "log_loss": -np.log(of_truth.clip(MIN_PROBABILITY)).sum(),
                "confusion": _table(truth, predicted, count + 1, count),
            }
        )
        if self.span:
            bins = (of_truth * PROBABILITY_BINS).astype(int).clip(max=PROBABILITY_BINS - 1)
            scores.sums["probabilities"] = _table(truth, bins, count + 1, PROBABILITY_BINS)
            for feature, slot in self.schema.slots():
                for row in np.argsort(of_truth)[:WORST_SHOWN] if feature.shape else []:
                    if truth[row] != predicted[row]:
                        scores.worst.append(
                            (
                                of_truth[row],
                                truth[row],
                                predicted[row],
                                block.values[slot, row].reshape(feature.shape).copy(),
                            )
                        )
        return scores

    def _regression(self, block: Block, predictions: Array) -> Scores:
        columns = zip(
            range(*block.encoding.targets),
            np.ascontiguousarray(predictions.T, float),
            self.schema.targets,
            strict=True,
        )
        found = np.array(
            [
                error_sums(read_only(block.values[at]), each, block.offsets[at], target.mean or 0.0)
                for at, each, target in columns
            ]
        ).T
        sums = {"rows": block.size, "errors": found[:2], "baseline": found[2:4], "gaps": found[4]}
        if self.span:
            low, high = self.span
            x, y = (
                ((each - low) * (DENSITY_BINS / (high - low))).clip(0, DENSITY_BINS - 1).astype(int)
                for each in (block.targets()[:, 0], predictions[:, 0])
            )
            sums["density"] = _table(y, x, DENSITY_BINS, DENSITY_BINS)
        return Scores(sums)

    def _clustering(self, model: Clustering, block: Block) -> Scores:
        rows, nearest = block.dense(), model.nearest_prototypes(block)
        gaps = rows - model.prototypes.mean(0)
        inertia = np.square(rows - model.prototypes[nearest]).sum()
        return Scores(
            {"rows": block.size, "inertia": inertia, "squares": np.square(gaps).sum(), "gaps": gaps.sum(0)}
        )


def rows_at_once(schema: Schema) -> int:
    """How many rows to predict together."""
    return MAX_PROBABILITIES // max(len(schema.classes), 1)


def _inertia(total: float, rows: int) -> Metrics:
    return {"inertia": float(total), "inertia_per_row": float(total / rows)}


def _hits(right: int, log_loss: float, rows: int) -> Metrics:
    return {"accuracy": float(right / rows), "log_loss": float(log_loss / rows)}


def _errors(sums: Array, variation: Array | None, rows: int) -> Metrics:
    """R² means nothing for a target with no `variation`."""
    squares, sizes = sums
    return {
        "r2": None if variation is None else float(np.mean(1 - squares / variation)),
        "rmse": float(np.sqrt(squares.mean() / rows)),
        "mae": float(sizes.mean() / rows),
    }


def _table(lines: Array, columns: Array, height: int, width: int) -> Array:
    return np.bincount(lines * width + columns, minlength=height * width).reshape(height, width)
