"""A model's scores as text: the headline, and the tables of a run and of `evaluate`."""

from collections.abc import Sequence

from flagfall.formatting import number
from flagfall.report.tables import TextTable
from flagfall.tasks.scores import Metrics, Scores

METRIC_NAMES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "f1": "F1",
    "balanced_accuracy": "balanced accuracy",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
}
SHARES_OF_VARIANCE = ("r2", "explained_variance_ratio")
BELOW = "below_"  # begins the name of the share of rows under a quantile
INTERVAL_DIGITS = 3


def headline_first(metrics: Metrics, headline_metric: str) -> Metrics:
    """The `metrics`, beginning with `headline_metric` if that is one of them."""
    return dict(sorted(metrics.items(), key=lambda item: item[0] != headline_metric))


def interval_text(scores: Scores, metric: str) -> str:
    """The interval of `metric` in `scores`, like "0.912 to 0.934", or empty text if it has none."""
    if metric not in scores.intervals:
        return ""
    low, high = scores.intervals[metric]
    # Enough digits to tell the ends apart.
    for digits in range(INTERVAL_DIGITS, 8):
        if high - low >= abs(high) * 10 ** (2 - digits) / 2:
            break
    return f"{number(low, digits)} to {number(high, digits)}"


def headline_lines(scores: Scores, rows: str) -> list[str]:
    """A line with the headline metric of `scores`, which are of these `rows`, or no line if there is none."""
    metric = scores.headline_metric
    if scores.metrics.get(metric) is None:
        return []
    name = METRIC_NAMES[metric]
    line = f"{name[0].upper()}{name[1:]} on {rows}: {number(scores.metrics[metric])}"
    if interval := interval_text(scores, metric):
        line += f" (95% interval {interval})"
    return [f"{line}, against the baseline's {number(scores.baseline.get(metric))}"]


def metric_table(scores: Scores, columns: dict[str, Metrics], footnote: str) -> TextTable:
    """A table with a row for each metric, but those of quantiles.

    Args:
        scores: They give the intervals and the baseline, which follow the `columns`.
        columns: The metrics under each header. The last are those of `scores`.
        footnote: What the rows are. How they were scored is added to it.

    Returns:
        The table, with the headline metric first.
    """
    names = [
        name for name in headline_first(scores.metrics, scores.headline_metric) if not _of_quantiles(name)
    ]
    cells = {header: _column(metrics, names) for header, metrics in columns.items()}
    if scores.intervals:
        cells["95% interval"] = [interval_text(scores, name) for name in names]
    if scores.baseline:
        cells["Baseline"] = _column(scores.baseline, names)
    rows = [list(row) for row in zip(names, *cells.values(), strict=True)]
    return TextTable("Metrics", ["", *cells], rows, footnote=" ".join([footnote, *_remarks(scores)]))


def quantile_table(quantiles: Sequence[float], columns: dict[str, Metrics]) -> TextTable | None:
    """The shares of the rows that the `quantiles` should cover, beside those in each of the `columns`."""
    names = [name for name in next(iter(columns.values())) if name.startswith(BELOW)]
    if not quantiles or len(names) != len(quantiles):
        return None
    short_names = [name.removeprefix(BELOW) for name in names]

    def shares(label: str, name: str, wanted: float) -> list[str]:
        return [label, percent(wanted), *(percent(metrics.get(name)) for metrics in columns.values())]

    rows = [
        shares(f"Rows below {short_name}", name, quantile)
        for short_name, name, quantile in zip(short_names, names, sorted(quantiles), strict=True)
    ]
    if len(quantiles) > 1:
        span = f"from {short_names[0]} to {short_names[-1]}"
        widths = [number(metrics.get("interval_width")) for metrics in columns.values()]
        rows.insert(0, shares(f"Coverage: rows {span}", "coverage", wanted_coverage(quantiles)))
        rows.append([f"Mean width {span}", "", *widths])
    return TextTable("Quantiles", ["", "Wanted", *columns], rows)


def wanted_coverage(quantiles: Sequence[float]) -> float:
    """The share of the rows that should lie between the outermost `quantiles`."""
    return max(quantiles) - min(quantiles)


def percent(share: float | None) -> str:
    """A `share` like "79.5%", or empty text for None."""
    return "" if share is None else f"{share:.1%}"


def _of_quantiles(name: str) -> bool:
    return name in ("coverage", "interval_width") or name.startswith(BELOW)


def _column(metrics: Metrics, names: list[str]) -> list[str]:
    return [_metric_text(name, metrics.get(name)) for name in names]


def _metric_text(name: str, value: float | None) -> str:
    if value is not None and name in SHARES_OF_VARIANCE:
        return f"{value:z.5f}"  # with fixed decimals, because a baseline's is 0 but for rounding
    return number(value, 5)


def _remarks(scores: Scores) -> list[str]:
    """What a reader must know to understand the scores."""
    remarks = []
    if scores.weighted:
        remarks.append("Rows count by their weights.")
    if "accuracy" not in scores.metrics:
        return remarks
    if scores.headline_metric not in ("", "accuracy"):
        remarks.append("A class is rare, so accuracy says little.")
    if scores.positive_class is None:
        if "f1" in scores.metrics:
            remarks.append("AUC, average precision and F1 are means over the classes, each against the rest.")
        return remarks

    positive = f'F1 and average precision are of the class "{scores.positive_class}"'
    if scores.headline_metric == "auc":
        positive += ", which is the common one, so even the baseline's are high"
    remarks.append(f"{positive}.")
    if scores.threshold is not None:
        remarks.append(
            f"It is predicted from a probability of {number(scores.threshold, trim=True)}, the threshold."
        )
    elif scores.headline_metric != "accuracy" and _seldom_predicts_rare_class(scores):
        remarks.append(
            'The rare class is seldom the likelier one; model.threshold = "f1" predicts it more often.'
        )
    return remarks


def _seldom_predicts_rare_class(scores: Scores) -> bool:
    """With nearly all of the common class found, this balanced accuracy means under a fifth of the rare one."""
    return scores.headline_metric == "average_precision" and (scores.metrics["balanced_accuracy"] or 1) < 0.6
