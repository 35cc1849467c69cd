"""What is shown of a classification."""

from typing import NamedTuple

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.report.charts import Axis, Bar, BarChart, Chart
from flagfall.report.colours import colour
from flagfall.report.curves import curve_charts
from flagfall.report.pictures import LabelledImage
from flagfall.report.views.supervised import ROWS_OF_PART, SupervisedView
from flagfall.tasks.findings import ClassificationFindings
from flagfall.tasks.headline import has_rare_class

MAX_CLASSES = 16
UNSEEN_CLASS = "(unseen)"
AXIS_CHARACTERS = 64  # that the classes' names share
VIOLIN_HALF_WIDTH = 0.45  # of the distance between two classes


class ConfusionRow(NamedTuple):
    """The rows of one true class."""

    name: str
    counts: list[int]  # for each predicted class that is shown
    total: int  # over all predicted classes, and at least 1


class ConfusionMatrix(NamedTuple):
    """Rows by true and predicted class."""

    predicted: list[str]
    rows: list[ConfusionRow]  # in the order of `predicted`, and then any classes that training never saw
    caption: str


class ClassificationView(SupervisedView[ClassificationFindings]):
    """Its report adds the curves, the confusion matrix, the probabilities, the class balance and the worst images."""

    baseline_prediction = "commonest class"
    loss_metric = "log_loss"
    leading_metrics = ("auc", "log_loss", "average_precision")

    def page(self, data: ClassificationFindings) -> str:
        """See `RunView.page`."""
        return self._render_findings(
            "classification.html",
            data,
            predictions=self._probability_violins(data),
            curves=curve_charts(data, self.scores, self.result.targets[0].categories, self._scored_rows),
            confusion=self._confusion_matrix(data),
            balance=self._class_balance(),
            mistakes=self._worst_mistakes(data),
        )

    def _headline_of_format_1(self) -> str:
        return self.loss_metric if has_rare_class(self._training_counts) else "accuracy"

    @property
    def _names(self) -> list[str]:
        """The name of each row of the findings' tables."""
        return [*self.result.targets[0].categories, UNSEEN_CLASS]

    @property
    def _training_counts(self) -> list[int]:
        return self.result.targets[0].counts

    @property
    def _shown_classes(self) -> list[int]:
        """The indices of the commonest classes, in the classes' own order."""
        commonest_first = np.argsort(self._training_counts, kind="stable")[::-1]
        return sorted(commonest_first[:MAX_CLASSES].tolist())

    def _cut_note(self) -> str:
        classes = len(self._training_counts)
        return f"The {MAX_CLASSES} commonest of {classes:,} classes." if classes > MAX_CLASSES else ""

    def _class_balance(self) -> BarChart:
        names = self._names
        counts = self._training_counts
        bars = [Bar(names[index], counts[index], f"{counts[index]:,}") for index in self._shown_classes]
        return BarChart("Class balance of the training rows", bars, self._cut_note())

    def _confusion_matrix(self, findings: ClassificationFindings) -> ConfusionMatrix:
        names = self._names
        shown = self._shown_classes
        true_classes = list(shown)
        unseen = len(names) - 1
        if findings.confusion[unseen].any():
            true_classes.append(unseen)

        rows = []
        for true_class in true_classes:
            counts = findings.confusion[true_class]
            rows.append(ConfusionRow(names[true_class], counts[shown].tolist(), max(counts.sum(), 1)))
        caption = (
            f"The {ROWS_OF_PART[findings.part]} by true class (down) and predicted class (across). "
            f"{self._cut_note()}"
        )
        if self.scores.weighted:
            caption += " Each row counts once here, whatever its weight."
        return ConfusionMatrix([names[index] for index in shown], rows, caption)

    def _probability_violins(self, findings: ClassificationFindings) -> Chart:
        names = self._names
        shown = self._shown_classes
        characters = AXIS_CHARACTERS // len(shown)
        ticks: list[tuple[float, str]] = [(x, names[index][:characters]) for x, index in enumerate(shown)]
        chart = Chart(
            "Probability given to the true class",
            Axis("True class", -0.5, len(shown) - 0.5, ticks),
            Axis.over("Probability", [0, 1]),
            caption=(
                f"On the {ROWS_OF_PART[findings.part]}. "
                "Width follows the square root of the count, so that rare mistakes show."
            ),
        )
        for x, index in enumerate(shown):
            offsets, heights = _violin_outline(findings.probability_counts[index])
            chart.draw(x + offsets, heights, colour(x), "area")
        return chart

    def _worst_mistakes(self, findings: ClassificationFindings) -> list[LabelledImage]:
        names = self._names
        images = []
        for mistake in findings.worst_mistakes:
            label = f"{names[mistake.true_class]}, taken for {names[mistake.predicted_class]}"
            images.append(LabelledImage(mistake.pixels, label))
        return images


def _violin_outline(histogram: Array) -> tuple[Array, Array]:
    """The x offsets and heights of a closed line: up the violin's right side, and down its left."""
    smoothed = np.convolve(np.pad(histogram, 1, "edge"), [1, 2, 1], "valid")
    widths = np.sqrt(smoothed)
    widths *= VIOLIN_HALF_WIDTH / (widths.max() or 1)
    heights = np.linspace(0, 1, len(histogram))
    return np.r_[widths, -widths[::-1], widths[0]], np.r_[heights, heights[::-1], 0]
