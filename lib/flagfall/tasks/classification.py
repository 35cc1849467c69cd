"""The classification task: a class and its probabilities for each row."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from flagfall.dataset.matrix import Block
from flagfall.dataset.problem import Problem
from flagfall.io import arrays
from flagfall.kernels.arrays import Array, Doubles
from flagfall.schema.features import Feature
from flagfall.tasks.baseline import BASELINE_WARNING, against_baseline, beats_baseline
from flagfall.tasks.class_metrics import (
    POSITIVE,
    ClassTotals,
    class_metrics,
    constant_ranking,
    log_losses,
    ranked_classes,
)
from flagfall.tasks.curves import calibration_curve, class_curves
from flagfall.tasks.findings import ClassificationFindings, Importance, Mistake, Part
from flagfall.tasks.headline import class_headline
from flagfall.tasks.intervals import Jackknife, RowWeights, known, on_all_rows, row_buckets
from flagfall.tasks.probe import weights_or_ones
from flagfall.tasks.ranking import Ranking, ScoredRows, summary_bytes
from flagfall.tasks.scores import Intervals, Scores
from flagfall.tasks.supervised import SupervisedTask, count_pairs

PROBABILITY_BINS = 25
MISTAKES_SHOWN = 16
CLEAR_GAIN = 0.1  # of the baseline's mistakes. With this gain, poor probabilities alone draw no warning.
CHANCE_AUC = 0.5
NANOSECONDS_PER_CLASS = 30  # to score a row


class ClassificationSums(NamedTuple):
    """The last three fields are those of `ClassificationFindings`. Without plots, they are empty."""

    rows: int
    weights: RowWeights
    totals: ClassTotals
    ranking: Ranking
    confusion: Array
    probability_counts: Array
    worst_mistakes: list[Mistake]

    def merge(self, other: "ClassificationSums") -> "ClassificationSums":
        """The sums over these rows and those of `other`."""
        mistakes = sorted(self.worst_mistakes + other.worst_mistakes, key=lambda mistake: mistake.probability)
        return ClassificationSums(
            self.rows + other.rows,
            self.weights.merge(other.weights),
            self.totals.merge(other.totals),
            self.ranking.merge(other.ranking),
            self.confusion + other.confusion,
            self.probability_counts + other.probability_counts,
            mistakes[:MISTAKES_SHOWN],
        )


@dataclass(frozen=True)
class ClassificationTask(SupervisedTask[ClassificationSums]):
    """Its baseline predicts the commonest class, and gives each class its share of the training rows."""

    name = "classification"
    loss_metric = "log_loss"

    with_plots: bool = False

    @property
    def headline_metric(self) -> str:
        """See `SupervisedTask.headline_metric`."""
        return class_headline(self.schema.targets[0].counts)

    @property
    def _priors(self) -> Doubles:
        counts = np.array(self.schema.targets[0].class_totals)
        return counts / counts.sum()

    def no_outputs(self) -> Array:
        """See `Task.no_outputs`."""
        return np.empty((0, len(self.schema.classes)))

    def _columns(self, outputs: Array, present: Array) -> dict[str, pa.Array]:
        columns = {"prediction": _class_values(self.schema.targets[0], self._decide(outputs), present)}
        for name, probabilities in zip(self.schema.classes, outputs.T, strict=True):
            columns[f"probability_{name}"] = arrays.from_numpy(probabilities, present)
        return columns

    def _decide(self, probabilities: Array) -> Array:
        """The class that is predicted for each row."""
        threshold = self.model.decision_threshold()
        if threshold is None:
            return probabilities.argmax(1)
        return (probabilities[:, POSITIVE] >= threshold).astype(int)

    def _sum_predictions(self, block: Block, outputs: Array) -> ClassificationSums:
        class_count = len(self.schema.classes)
        predicted = self._decide(outputs)
        truth, true_probability = _true_classes(block, outputs)
        buckets = row_buckets(block)
        weights = weights_or_ones(block)
        ranked = ranked_classes(class_count)
        scored = ScoredRows(outputs[:, ranked].T, truth - ranked.start, weights, buckets)
        sums = ClassificationSums(
            block.size,
            RowWeights.of(block, buckets),
            ClassTotals.of(truth, predicted, log_losses(true_probability), weights, buckets, class_count),
            Ranking.of(scored, self._priors[ranked]),
            confusion=np.empty(0, int),
            probability_counts=np.empty(0, int),
            worst_mistakes=[],
        )
        if not self.with_plots:
            return sums

        bins = (true_probability * PROBABILITY_BINS).astype(int).clip(max=PROBABILITY_BINS - 1)
        return sums._replace(
            confusion=count_pairs(truth, predicted, (class_count + 1, class_count)),
            probability_counts=count_pairs(truth, bins, (class_count + 1, PROBABILITY_BINS)),
            worst_mistakes=self._worst_images(block, truth, predicted, true_probability),
        )

    def _row_losses(self, block: Block, outputs: Array) -> Doubles:
        _, true_probability = _true_classes(block, outputs)
        return log_losses(true_probability)

    def _scoring_nanoseconds(self) -> float:
        return NANOSECONDS_PER_CLASS * len(self.schema.classes)

    def _sums_bytes(self) -> int:
        return summary_bytes(len(self._priors[ranked_classes(len(self._priors))]))

    def _worst_images(
        self, block: Block, truth: Array, predicted: Array, true_probability: Doubles
    ) -> list[Mistake]:
        mistakes = []
        for feature, columns in self.schema.slots():
            if not feature.shape:
                continue
            for row in np.argsort(true_probability)[:MISTAKES_SHOWN]:
                if truth[row] != predicted[row]:
                    pixels = block.values[columns, row].reshape(feature.shape).copy()
                    mistakes.append(Mistake(true_probability[row], truth[row], predicted[row], pixels))
        return mistakes

    def scores(self, sums: ClassificationSums) -> Scores:
        """See `Task.scores`."""
        classes = self.schema.classes
        replicated = class_metrics(sums.totals, sums.ranking.metrics())
        baseline = class_metrics(sums.totals.of_baseline(self._priors), constant_ranking(sums.totals))
        metrics = on_all_rows(replicated)
        return Scores(
            metrics,
            on_all_rows(baseline),
            _intervals(replicated, sums),
            self.loss_metric if metrics[self.headline_metric] is None else self.headline_metric,
            classes[POSITIVE] if len(classes) == 2 else None,
            self.model.decision_threshold(),
            sums.weights.weighted,
        )

    def baseline_warnings(self, scores: Scores) -> list[str]:
        """See `Task.baseline_warnings`."""
        if scores.metrics["log_loss"] is None:  # the rows weigh nothing
            return []
        if scores.headline_metric not in ("", "accuracy") or scores.threshold is not None:
            return _ranking_warnings(scores)
        error_rate = 1 - (scores.metrics["accuracy"] or 0)
        baseline_error_rate = 1 - (scores.baseline["accuracy"] or 0)
        warning = f"{BASELINE_WARNING}, which always predicts the commonest class"
        accuracy = against_baseline(scores, "accuracy", "accuracy")
        log_loss = against_baseline(scores, "log_loss", "log loss")
        if beats_baseline(scores, "log_loss"):
            if error_rate < baseline_error_rate:
                return []
            return [f"{warning}, at choosing a class: {accuracy}. Its probabilities are better: {log_loss}."]
        if error_rate < (1 - CLEAR_GAIN) * baseline_error_rate:
            return []
        return [f"{warning}: {log_loss}, and {accuracy}."]

    def _with_plots(self, problem: Problem) -> Self:
        return replace(self, with_plots=True)

    def _findings(
        self, part: Part, importance: Importance, sums: ClassificationSums
    ) -> ClassificationFindings:
        class_count = len(self.schema.classes)
        return ClassificationFindings(
            part,
            importance,
            sums.confusion,
            sums.probability_counts,
            sums.worst_mistakes,
            curves=tuple(class_curves(sums.ranking, class_count)),
            calibration=calibration_curve(sums.ranking, class_count, sums.rows),
        )

    def _explained_share(self, groups: Array, target: Array) -> float:
        classes = target.astype(int)
        counts = count_pairs(groups, classes, (groups.max() + 1, classes.max() + 1))
        mistakes = len(target) - counts.max(1).sum()
        baseline_mistakes = len(target) - counts.sum(0).max()
        return float(1 - mistakes / baseline_mistakes)


def _true_classes(block: Block, probabilities: Array) -> tuple[Array, Doubles]:
    """Each row's class, and the probability given to it. One that training never saw comes after the others."""
    truth = block.targets()[:, 0].astype(int)
    is_unseen = truth < 0
    true_probability = probabilities[np.arange(block.size), truth].astype(float)
    true_probability[is_unseen] = 0
    truth[is_unseen] = probabilities.shape[1]
    return truth, true_probability


def _intervals(replicated: dict[str, Doubles], sums: ClassificationSums) -> Intervals:
    class_weights = sums.totals.actual.sum(0)
    shares = class_weights[class_weights > 0] / class_weights.sum()
    if not len(shares):
        return {}
    # A mean over the classes is as certain as if each had their harmonic mean of rows.
    evidence = len(shares) ** 2 / (1 / shares).sum() if len(shares) > 2 else shares.min()
    jackknife = Jackknife(sums.weights)
    intervals = {name: jackknife.for_share(values, evidence) for name, values in replicated.items()}
    intervals["accuracy"] = jackknife.for_share(replicated["accuracy"])
    intervals["log_loss"] = jackknife.for_error(replicated["log_loss"])
    return known(intervals)


def _ranking_warnings(scores: Scores) -> list[str]:
    """Where accuracy misleads, a model earns its place by ranking the rows better than chance.

    Its log loss may still be worse than the baseline's, as it is when the classes were weighted in the fit.
    """
    warning = f"{BASELINE_WARNING}, which gives every row the same probabilities"
    log_loss = against_baseline(scores, "log_loss", "log loss")
    if scores.metrics["auc"] is None:
        return [] if beats_baseline(scores, "log_loss") else [f"{warning}: {log_loss}."]
    if beats_baseline(scores, "log_loss", by=CLEAR_GAIN):
        return []
    auc = against_baseline(scores, "auc", "AUC")
    lowest_auc, _ = scores.intervals.get("auc", [0, 1])
    if lowest_auc > CHANCE_AUC:
        return []
    if scores.metrics["auc"] > CHANCE_AUC:
        auc += ", which on these rows could be chance"
    return [f"{warning}: {auc}, and {log_loss}."]


def _class_values(target: Feature, classes: Array, present: Array) -> pa.Array:
    """The classes with these indices, in the type that the target had in the input."""
    if target.holds == "numbers":
        are_whole = all(name.lstrip("-").isdigit() for name in target.categories)
        with suppress(OverflowError):  # longer numbers stay text
            values = np.array(target.categories).astype(np.int64 if are_whole else float)
            return arrays.from_numpy(values[classes], present)
    names = arrays.from_levels(classes, target.categories, present)
    if target.holds == "booleans":
        return names.cast(pa.string()).cast(pa.bool_())
    return names
