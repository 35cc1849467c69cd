"""The warning that a model is no better than its baseline."""

from flagfall.formatting import number
from flagfall.tasks.scores import Scores

BASELINE_WARNING = "The model is no better than its baseline"
ROUNDING = 1e-6  # a smaller share of the baseline's error is no gain


def split_notes(notes: list[str]) -> tuple[list[str], list[str]]:
    """Split `notes` into the warnings, which are shown before all else, and the others."""
    warnings = [note for note in notes if note.startswith(BASELINE_WARNING)]
    others = [note for note in notes if note not in warnings]
    return warnings, others


def beats_baseline(scores: Scores, metric: str, by: float = ROUNDING) -> bool:
    """Whether `scores` have the model's `metric`, an error, below the baseline's `by` more than that share."""
    return (scores.metrics[metric] or 0) < (1 - by) * (scores.baseline[metric] or 0)


def against_baseline(scores: Scores, metric: str, label: str) -> str:
    """The two values of `metric` in `scores` as a phrase, which begins with `label`."""
    return (
        f"{label} {number(scores.metrics[metric])} against the baseline's {number(scores.baseline[metric])}"
    )
