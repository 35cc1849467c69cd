"""What is shown of a regression."""

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.report.charts import Axis, Chart
from flagfall.report.colours import GREY, LINE_COLOURS, rgb
from flagfall.report.pictures import png_uri
from flagfall.report.views.supervised import ROWS_OF_PART, SupervisedView
from flagfall.tasks.findings import RegressionFindings

FAINTEST_ALPHA = 110  # out of 255, for a bin with one row


class RegressionView(SupervisedView[RegressionFindings]):
    """Its report adds the predictions of the first target against its actual values."""

    baseline_prediction = "mean"
    loss_metric = "rmse"
    leading_metrics = ("r2", "mae")

    def page(self, data: RegressionFindings) -> str:
        """See `RunView.page`."""
        return self._render_findings(
            "supervised.html", data, predictions=self._predicted_against_actual(data)
        )

    def _predicted_against_actual(self, findings: RegressionFindings) -> Chart:
        low, high = findings.target_range
        ticks = [(value, text) for value, text in Axis.over("", [low, high]).ticks if low <= value <= high]
        rows = f"{int(findings.density.sum()):,} {ROWS_OF_PART[findings.part]}"
        chart = Chart(
            "Predicted against actual",
            Axis(f"Actual {self.result.targets[0].name}", low, high, ticks),
            Axis("Predicted", low, high, ticks),
            caption=f"All {rows}; those beyond the axes lie on the edge.",
            image=_density_picture(findings.density),
        )
        chart.draw([low, high], [low, high], GREY, "guide")
        return chart


def _density_picture(density: Array) -> str:
    """More rows make a bin more opaque, on a log scale."""
    counts = density[::-1]  # a picture's first row is its top
    extra_alpha = (255 - FAINTEST_ALPHA) * np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2))
    alpha = np.where(counts > 0, FAINTEST_ALPHA + extra_alpha, 0)
    channels = np.broadcast_to(rgb(LINE_COLOURS[:1]), (*counts.shape, 3))
    return png_uri(np.dstack([channels, alpha]))
