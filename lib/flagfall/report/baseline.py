"""The warning that a model is no better than its baseline."""

from collections.abc import Mapping

from flagfall.report.tables import BASELINE_WARNING, number

Metrics = Mapping[str, float | None]
ROUNDING = 1e-6  # a smaller share of the baseline's error is no gain
CLEAR_GAIN = 0.1  # of the baseline's mistakes. With this gain, poor probabilities alone draw no warning.


def baseline_notes(metrics: Metrics, baseline: Metrics) -> list[str]:
    """The warning, which goes before every other note, or an empty list. Both metrics are of the same rows."""
    if "rmse" in metrics and not _is_lower("rmse", metrics, baseline):
        figures = _figures("RMSE", "rmse", metrics, baseline)
        return [f"{BASELINE_WARNING}, which always predicts the mean: {figures}."]
    if "accuracy" in metrics:
        return _classification_notes(metrics, baseline)
    return []


def _classification_notes(metrics: Metrics, baseline: Metrics) -> list[str]:
    accuracy = _figures("accuracy", "accuracy", metrics, baseline)
    log_loss = _figures("log loss", "log_loss", metrics, baseline)
    mistakes = 1 - (metrics["accuracy"] or 0)
    baseline_mistakes = 1 - (baseline["accuracy"] or 0)
    guess = "which always predicts the commonest class"
    if _is_lower("log_loss", metrics, baseline):
        if mistakes < baseline_mistakes:
            return []
        return [
            f"{BASELINE_WARNING}, {guess}, at choosing a class: {accuracy}. "
            f"Its probabilities are better: {log_loss}."
        ]
    if mistakes < (1 - CLEAR_GAIN) * baseline_mistakes:
        return []
    return [f"{BASELINE_WARNING}, {guess}: {log_loss}, and {accuracy}."]


def _is_lower(name: str, metrics: Metrics, baseline: Metrics) -> bool:
    return (metrics[name] or 0) < (1 - ROUNDING) * (baseline[name] or 0)


def _figures(label: str, name: str, metrics: Metrics, baseline: Metrics) -> str:
    return f"{label} {number(metrics[name])} against the baseline's {number(baseline[name])}"
