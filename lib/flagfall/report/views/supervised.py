"""What is shown alike of a classification and a regression."""

from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from flagfall.formatting import number
from flagfall.report.blend import blend_table
from flagfall.report.charts import Bar, BarChart, Chart, line_chart
from flagfall.report.coefficients import coefficient_table, figures_in_coefficient_table
from flagfall.report.leaderboard import leaderboard
from flagfall.report.leading_columns import MAX_LINES, MIN_WORST_ROWS, column_cards
from flagfall.report.metrics import (
    METRIC_NAMES,
    headline_first,
    headline_lines,
    interval_text,
    metric_table,
    percent,
    quantile_table,
    wanted_coverage,
)
from flagfall.report.tables import TextTable
from flagfall.report.views.view import Headline, RunView
from flagfall.tasks.findings import ClassificationFindings, LeadingColumns, RegressionFindings
from flagfall.tasks.result import Result
from flagfall.tasks.scores import Metrics, Scores
from flagfall.tasks.summaries import RegularisationPath, SupervisedSummary

MAX_HEADLINES = 3
MAX_DECIMALS = 8
MAX_COEFFICIENT_PATHS = 8
ROWS_OF_PART = {"train": "training rows", "test": "test rows"}

SupervisedFindings = TypeVar("SupervisedFindings", ClassificationFindings, RegressionFindings)


class SupervisedView(RunView[SupervisedFindings]):
    """The metrics beside the baseline's, with any leaderboard, coefficients and learning curves."""

    baseline_prediction: ClassVar[str]  # what the baseline always predicts, in words
    loss_metric: ClassVar[str]  # the one by which importance is measured
    leading_metrics: ClassVar[tuple[str, ...]]  # that follow the headline at the top of the report

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.summary = result.summary(SupervisedSummary)
        metrics = result.metrics
        self.scores = Scores(
            metrics.headline,
            metrics.baseline,
            metrics.intervals,
            metrics.headline_metric or self._headline_of_format_1(),
            metrics.positive_class,
            self.summary.threshold,
            metrics.weighted,
        )

    def score_lines(self) -> list[str]:
        """See `RunView.score_lines`."""
        return headline_lines(self.scores, self._scored_rows)

    def caveat(self, other: Self) -> str:
        """See `RunView.caveat`."""
        if self.scores.weighted != other.scores.weighted:
            return "Only some of these runs weight their rows, so their metrics do not compare."
        return ""

    @property
    def _scored_rows(self) -> str:
        return ROWS_OF_PART["test" if self.result.metrics.test else "train"]

    def _headline_of_format_1(self) -> str:
        """The headline metric of a run that does not name one."""
        return self.loss_metric

    def _task_tables(self) -> list[TextTable]:
        tables = [
            self._leaderboard(),
            blend_table(self.summary),
            coefficient_table(self.summary),
            self._metric_table(),
            self._quantile_table(),
        ]
        return [table for table in tables if table]

    def _compared_figures(self) -> dict[str, str]:
        scores = self.scores
        metrics = self.result.metrics
        figures = {"Headline metric": scores.headline_metric}
        if interval := interval_text(scores, scores.headline_metric):
            figures["Its 95% interval (test)"] = interval
        if scores.threshold is not None:
            figures["Threshold"] = number(scores.threshold, trim=True)
        for part, of_part in [
            ("test", metrics.test),
            ("train", metrics.train),
            ("baseline", metrics.baseline),
        ]:
            for name, value in headline_first(of_part, scores.headline_metric).items():
                figures[f"{name} ({part})"] = number(value)
        return figures

    def _shown_figures(self) -> set[str]:
        shown = figures_in_coefficient_table(self.summary)
        if self.summary.parts:
            shown = shown | {"held_out_metric", "held_out_error", "choice"}
        return shown

    def _default_title(self) -> str:
        return f"Predicting {', '.join(target.name for target in self.result.targets)}"

    def _render_findings(self, template: str, findings: SupervisedFindings, **values: Any) -> str:
        """Fill in a `template` that is or extends supervised.html."""
        result = self.result
        leading = findings.leading or LeadingColumns({}, [])
        error_name = METRIC_NAMES[self.loss_metric]
        return self._render(
            template,
            self._headlines(),
            leaderboard=self._leaderboard(),
            metrics=self._metric_table(),
            quantiles=self._quantile_table(),
            blend=blend_table(self.summary),
            importance=self._importance_chart(findings),
            coefficients=coefficient_table(self.summary),
            columns=column_cards(leading, result.features, result.targets[0]),
            columns_caption=self._columns_caption(leading),
            error_name=error_name[0].upper() + error_name[1:],
            fit_charts=self._fit_charts(),
            **values,
        )

    def _headlines(self) -> list[Headline]:
        scores = self.scores
        names = dict.fromkeys([scores.headline_metric, *self.leading_metrics])
        headlines: list[Headline] = []
        for name in [name for name in names if scores.metrics.get(name) is not None][:MAX_HEADLINES]:
            label = METRIC_NAMES[name]
            if not headlines:
                label += f" on {self._scored_rows}"
                if interval := interval_text(scores, name):
                    label += f" (95%: {interval})"
            headlines.append(Headline(number(scores.metrics[name]), label))
        if self.summary.quantiles and scores.metrics.get("coverage") is not None:
            wanted = f"{100 * wanted_coverage(self.summary.quantiles):g}%"
            headlines.append(Headline(percent(scores.metrics["coverage"]), f"coverage ({wanted} wanted)"))
        return headlines

    def _leaderboard(self) -> TextTable | None:
        return leaderboard(self.result.tune) if self.result.tune else None

    def _metric_columns(self) -> dict[str, Metrics]:
        metrics = self.result.metrics
        return {"Train": metrics.train, "Test": metrics.test} if metrics.test else {"Train": metrics.train}

    def _metric_table(self) -> TextTable:
        rows = self.result.rows
        footnote = (
            f"{rows.train:,} training and {rows.test:,} test rows. "
            f"The baseline always predicts the {self.baseline_prediction}."
        )
        return metric_table(self.scores, self._metric_columns(), footnote)

    def _quantile_table(self) -> TextTable | None:
        return quantile_table(self.summary.quantiles, self._metric_columns())

    def _sample_text(self, size: int) -> str:
        rows = self.result.rows
        return f"all {size:,}" if size == (rows.test or rows.train) else f"a sample of {size:,}"

    def _columns_caption(self, leading: LeadingColumns) -> str:
        sentences = []
        if leading.dependences:
            sample = f"{self._sample_text(leading.dependences[0].rows)} {self._scored_rows}"
            sentences.append(
                f"Each prediction is the mean over {sample}, with the column set to one value in all of them "
                "(partial dependence). It shows what the model does, and not what causes the target."
            )
            if len(self.result.targets[0].categories) > MAX_LINES:
                sentences.append(f"The {MAX_LINES} classes that move most are drawn.")
        sentences.append(
            f"The errors are of all {self._scored_rows}, on one scale. "
            f"Red marks a column's worst segment of at least {MIN_WORST_ROWS} rows."
        )
        return " ".join(sentences)

    def _importance_chart(self, findings: SupervisedFindings) -> BarChart | None:
        rises = findings.importance.rises
        if not rises:
            return None
        names = sorted(rises, key=lambda name: -rises[name])
        largest = max(map(abs, rises.values()))
        decimals = int(np.clip(2 - np.floor(np.log10(largest or 1)), 0, MAX_DECIMALS))
        bars = [Bar(name, rises[name], f"{rises[name]:z,.{decimals}f}") for name in names]
        caption = (
            f"The rise in {METRIC_NAMES[self.loss_metric]} when a column is shuffled, "
            f"on {self._sample_text(findings.importance.rows)} {ROWS_OF_PART[findings.part]}."
        )
        if screened_rows := findings.importance.screened_rows:
            caption += f" A first look at {screened_rows:,} rows picked these {len(names)} columns."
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
