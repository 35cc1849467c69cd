"""The parts that a kind tried, and the weight that each got."""

from flagfall.formatting import number
from flagfall.report.metrics import METRIC_NAMES
from flagfall.report.tables import TextTable
from flagfall.tasks.summaries import SupervisedSummary


def blend_table(summary: SupervisedSummary) -> TextTable | None:
    """A row for each of the parts in `summary` and one for their blend, or None if it has no parts."""
    parts = summary.parts
    if not parts:
        return None
    rows = [[part.name, part.detail, _share(part.weight), number(part.held_out_error)] for part in parts]
    is_blend = sum(part.weight > 0 for part in parts) > 1
    if is_blend and summary.held_out_error is not None:
        rows.append(["blend", "", "", number(summary.held_out_error)])
    error = f"Held-out {METRIC_NAMES.get(summary.held_out_metric, 'error')}"
    headers = ["Part", "Detail", "Weight", error]
    return TextTable("What was chosen", headers, rows, text_columns=2, footnote=summary.choice)


def _share(weight: float) -> str:
    return f"{weight:.0%}" if weight else "left out"
