"""Metrics of a model beside those of a baseline that knows only the training target's mean or classes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flagfall.features.matrix import Block, Matrix
from flagfall.features.schema import Schema
from flagfall.kernels.arrays import Array, read_only
from flagfall.kernels.columns import error_sums
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model

LEAST_PROBABILITY = 1e-15
PROBABILITY_BINS, DENSITY_BINS = 25, 96
WORST_SHOWN = 16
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
        return (self._classification if self.schema.classes else self._regression)(
            block, self.model.predict(block)
        )

    def metrics(self, scores: Scores) -> tuple[Metrics, Metrics]:
        """The model's, and the baseline's."""
        sums, rows = scores.sums, scores.sums["rows"]
        if isinstance(self.model, Clustering):
            return tuple(
                {"inertia": float(sums[key]), "inertia_per_row": float(sums[key] / rows)}
                for key in ("inertia", "baseline")
            )  # type: ignore[return-value]
        if self.schema.classes:
            counts, confusion = np.array(self.schema.targets[0].counts), sums["confusion"]
            priors = np.append(counts / counts.sum(), 0).clip(LEAST_PROBABILITY)
            return (
                {"accuracy": float(np.trace(confusion) / rows), "log_loss": float(sums["log_loss"] / rows)},
                {
                    "accuracy": float(confusion[counts.argmax()].sum() / rows),
                    "log_loss": float(-confusion.sum(1) @ np.log(priors) / rows),
                },
            )
        variation = sums["baseline"][0] - sums["gaps"] ** 2 / rows
        return tuple(  # type: ignore[return-value]
            {
                "r2": float(np.mean(1 - squares / variation))
                if (variation > 1e-12 * sums["baseline"][0]).all()
                else None,
                "rmse": float(np.sqrt(squares.mean() / rows)),
                "mae": float(sizes.mean() / rows),
            }
            for squares, sizes in (sums["errors"], sums["baseline"])
        )

    def _classification(self, block: Block, probabilities: Array) -> Scores:
        count, truth, predicted = (
            len(self.schema.classes),
            block.targets()[:, 0].astype(int),
            probabilities.argmax(1),
        )
        of_truth = np.where(truth >= 0, probabilities[np.arange(block.size), truth], 0).astype(float)
        truth %= count + 1  # a class that training never saw comes last
        scores = Scores(
            {
                "rows": block.size,
                "log_loss": -np.log(of_truth.clip(LEAST_PROBABILITY)).sum(),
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
        """The baseline has one centre: the mean of the rows that were clustered."""
        rows, (labels, nearest) = block.dense(), model.predict_with_prototypes(block)
        centre = np.zeros(block.encoding.width)
        centre[: len(block.encoding.fill)] = block.encoding.to_scaled(
            np.resize(block.encoding.fill, len(centre))
        )[: len(block.encoding.fill)]
        inertia, baseline = (np.square(rows - points).sum() for points in (model.prototypes[nearest], centre))
        return Scores(
            {
                "rows": block.size,
                "inertia": inertia,
                "baseline": baseline,
                "sizes": np.bincount(labels + 1, minlength=model.count + 1),
            }
        )


def _table(lines: Array, columns: Array, height: int, width: int) -> Array:
    return np.bincount(lines * width + columns, minlength=height * width).reshape(height, width)
