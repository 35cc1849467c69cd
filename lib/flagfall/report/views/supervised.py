"""What is shown alike of a classification and a regression."""

from typing import Any, ClassVar, TypeVar

import numpy as np

from flagfall.formatting import number
from flagfall.report.charts import Bar, BarChart, Chart, line_chart
from flagfall.report.coefficients import coefficient_table, figures_in_coefficient_table
from flagfall.report.leaderboard import leaderboard
from flagfall.report.tables import TextTable, metric_table
from flagfall.report.views.view import Headline, RunView
from flagfall.tasks.findings import ClassificationFindings, RegressionFindings
from flagfall.tasks.result import Result
from flagfall.tasks.scores import Metrics
from flagfall.tasks.summaries import RegularisationPath, SupervisedSummary

MAX_IMPORTANCE_BARS = 15
MAX_COEFFICIENT_PATHS = 8
METRIC_NAMES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
}
ROWS_OF_PART = {"train": "training rows", "test": "test rows"}

SupervisedFindings = TypeVar("SupervisedFindings", ClassificationFindings, RegressionFindings)


class SupervisedView(RunView[SupervisedFindings]):
    """The metrics beside the baseline's, with any leaderboard, coefficients and learning curves."""

    baseline_prediction: ClassVar[str]  # what the baseline always predicts, in words
    loss_metric: ClassVar[str]  # the one by which importance is measured

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.summary = result.summary(SupervisedSummary)

    def _task_tables(self) -> list[TextTable]:
        tables = [self._leaderboard(), coefficient_table(self.summary), self._metric_table()]
        return [table for table in tables if table]

    def _compared_figures(self) -> dict[str, str]:
        figures = {}
        for part, metrics in self._metrics_by_part().items():
            for name, value in metrics.items():
                figures[f"{name} ({part})"] = number(value)
        return figures

    def _shown_figures(self) -> set[str]:
        return figures_in_coefficient_table(self.summary)

    def _default_title(self) -> str:
        return f"Predicting {', '.join(target.name for target in self.result.targets)}"

    def _render_findings(self, template: str, findings: SupervisedFindings, **values: Any) -> str:
        """Fill in a `template` that is or extends supervised.html."""
        rows = ROWS_OF_PART[findings.part]
        headlines = [
            Headline(number(value) or "–", f"{METRIC_NAMES[name]} on {rows}")
            for name, value in self.result.metrics.headline.items()
        ]
        return self._render(
            template,
            headlines,
            leaderboard=self._leaderboard(),
            metrics=self._metric_table(),
            importance=self._importance_chart(findings),
            coefficients=coefficient_table(self.summary),
            fit_charts=self._fit_charts(),
            **values,
        )

    def _leaderboard(self) -> TextTable | None:
        return leaderboard(self.result.tune) if self.result.tune else None

    def _metrics_by_part(self) -> dict[str, Metrics]:
        metrics = self.result.metrics
        return {"train": metrics.train, "test": metrics.test, "baseline": metrics.baseline}

    def _metric_table(self) -> TextTable:
        rows = self.result.rows
        columns = {part.title(): metrics for part, metrics in self._metrics_by_part().items() if metrics}
        footnote = (
            f"{rows.train:,} training and {rows.test:,} test rows. "
            f"The baseline always predicts the {self.baseline_prediction}."
        )
        return metric_table(columns, footnote)

    def _importance_chart(self, findings: SupervisedFindings) -> BarChart | None:
        rises = findings.importance.rises
        if not rises:
            return None
        names = sorted(rises, key=lambda name: -rises[name])[:MAX_IMPORTANCE_BARS]
        bars = [Bar(name, rises[name], number(round(rises[name], 4), 3)) for name in names]
        caption = (
            f"The rise in {METRIC_NAMES[self.loss_metric]} when a column is shuffled, "
            f"on {findings.importance.rows:,} {ROWS_OF_PART[findings.part]}."
        )
        return BarChart("Feature importance", bars, caption)

    def _fit_charts(self) -> list[Chart]:
        summary = self.summary
        charts = []
        if summary.history:
            charts += _learning_curves(summary.history)
        if summary.path:
            charts += _path_charts(summary.path, summary.alpha)
        return charts


def _learning_curves(history: dict[str, list[float | None]]) -> list[Chart]:
    """A chart for each measure, with a line for each name like "train loss"."""
    (x_name, x_values), *curves = history.items()
    xs = [x or 0 for x in x_values]
    charts = []
    for measure in ("loss", "accuracy"):
        lines = {name.removesuffix(measure).strip(): ys for name, ys in curves if name.endswith(measure)}
        if lines:
            y_label = measure.title()
            charts.append(line_chart(f"{y_label} while training", x_name.title(), y_label, xs, lines))
    return charts


def _path_charts(path: RegularisationPath, chosen_alpha: float | None) -> list[Chart]:
    xs = np.log10(path.alphas).tolist()
    x_label = "Penalty (log10 of alpha)"
    largest_first = sorted(path.coefficients, key=lambda name: -np.abs(path.coefficients[name]).max())
    lines = {name: path.coefficients[name] for name in largest_first[:MAX_COEFFICIENT_PATHS]}
    charts = [
        line_chart("Cross-validated error", x_label, "Mean squared error", xs, {"": path.errors}),
        line_chart("Coefficient path", x_label, "Coefficient, scaled", xs, lines),
    ]
    if chosen_alpha:
        for chart in charts:
            chart.mark_x(np.log10(chosen_alpha), "chosen")
    return charts
