"""What is shown of a transformation, such as PCA."""

from itertools import accumulate
from typing import Self

import numpy as np

from flagfall.errors import counted
from flagfall.formatting import number
from flagfall.kernels.arrays import Doubles
from flagfall.report.charts import Axis, Bar, BarChart, Chart
from flagfall.report.colours import LINE_COLOURS
from flagfall.report.tables import MAX_ROWS, TextTable
from flagfall.report.views.view import Headline, RunView
from flagfall.tasks.findings import TransformFindings
from flagfall.tasks.result import Result
from flagfall.tasks.summaries import TransformSummary

HEAVIEST_COLUMNS = 3  # named in a component's row of the table
MAX_LOADING_CHARTS = 6
MAX_LOADING_BARS = 10
MIN_LOADING = 0.005  # a smaller one would be written as 0.00
HISTOGRAM_BINS = 40
# An axis holds all but this share of the sample at each end, and then as many more as lie near those.
TAIL_SHARE = 0.005
NEAR = 0.25  # a share of the range between the tails


class TransformView(RunView[TransformFindings]):
    """The outputs, and a sample of their values.

    A linear projection calls its outputs components, and has variances and loadings to show. A loading is the
    weight of one encoded column in one component. Whichever of these a kind does not give is left out.
    """

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.summary = result.summary(TransformSummary)
        self._variances = self._if_one_for_each_output(self.summary.explained_variance)
        self._shares = self._if_one_for_each_output(self.summary.explained_variance_ratio)
        self._noun = "component" if self._has_loadings or self._shares else "output"

    def page(self, data: TransformFindings) -> str:
        """See `RunView.page`."""
        count = len(self.summary.outputs)
        headlines = [Headline(number(count), self._noun if count == 1 else f"{self._noun}s")]
        if self._shares:
            headlines.append(Headline(_percent(sum(self._shares)), "of the variance explained"))
        return self._render(
            "transform.html",
            headlines,
            scree=self._scree_chart(),
            sample=self._sample_chart(data.sample),
            outputs=self._output_table(),
            loadings=self._loading_charts(),
            loading_caption=self._loading_caption(),
            fit_charts=[],
        )

    def caveat(self, other: Self) -> str:
        """See `RunView.caveat`."""
        if self._shares and other._shares and self.summary.columns != other.summary.columns:
            return "Shares of the variance of different columns do not compare."
        return ""

    def _task_tables(self) -> list[TextTable]:
        return [self._output_table()]

    def _compared_figures(self) -> dict[str, str]:
        figures = {"Outputs": number(len(self.summary.outputs))}
        if self._shares:
            figures["Variance explained"] = _percent(sum(self._shares))
        return figures

    def _default_title(self) -> str:
        outputs = counted(len(self.summary.outputs), self._noun)
        if self.summary.columns:
            return f"{outputs} of {counted(len(self.summary.columns), 'column')}"
        return f"{outputs} from the model {self.result.kind}"

    def _if_one_for_each_output(self, values: list[float]) -> list[float]:
        return values if len(values) == len(self.summary.outputs) else []

    @property
    def _has_loadings(self) -> bool:
        summary = self.summary
        if len(summary.components) != len(summary.outputs):
            return False
        return all(len(loadings) == len(summary.columns) for loadings in summary.components)

    def _heaviest(self, component: int, count: int) -> list[tuple[str, float]]:
        """The columns with the largest loadings of either sign, each with its loading."""
        loadings = self.summary.components[component]
        heaviest_first = np.argsort(-np.abs(loadings), kind="stable")
        return [(self.summary.columns[column], loadings[column]) for column in heaviest_first[:count]]

    # The table

    def _output_table(self) -> TextTable:
        names = self.summary.outputs[:MAX_ROWS]
        columns = {self._noun.title(): names}
        if self._has_loadings:
            columns["Heaviest columns"] = [self._heaviest_text(component) for component in range(len(names))]
        text_columns = len(columns)
        if self._variances:
            columns["Variance"] = [number(variance) for variance in self._variances[:MAX_ROWS]]
        if self._shares:
            shares = self._shares[:MAX_ROWS]
            columns["Share"] = [_percent(share) for share in shares]
            columns["Cumulative"] = [_percent(total) for total in accumulate(shares)]
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return TextTable(f"{self._noun.title()}s", list(columns), rows, text_columns, self._table_footnote())

    def _heaviest_text(self, component: int) -> str:
        heaviest = self._heaviest(component, HEAVIEST_COLUMNS)
        return ", ".join(
            f"{name} ({loading:+.2f})" for name, loading in heaviest if abs(loading) >= MIN_LOADING
        )

    def _table_footnote(self) -> str:
        outputs = counted(len(self.summary.outputs), self._noun)
        if not self._shares:
            text = f"predict writes {outputs} for each row."
        elif self.summary.columns:
            columns = counted(len(self.summary.columns), "encoded column")
            text = f"{_percent(sum(self._shares))} of the variance of {columns} lies in {outputs}."
        else:
            text = f"{_percent(sum(self._shares))} of the variance lies in {outputs}."
        if len(self.summary.outputs) > MAX_ROWS:
            text += f" The first {MAX_ROWS} are shown, and result.json has all."
        return text

    # The charts

    def _scree_chart(self) -> Chart | None:
        if len(self._shares) < 2:
            return None
        components = range(len(self._shares))
        percents = [100 * share for share in self._shares]
        x_axis = Axis.over("Component", components, whole=True)
        y_axis = Axis.over("Share of the variance (%)", [0, 100])
        chart = Chart("Scree chart", x_axis, y_axis, caption="Only the components that were kept are shown.")
        chart.draw_series(components, {"each component": percents, "cumulative": list(accumulate(percents))})
        return chart

    def _loading_charts(self) -> list[BarChart]:
        if not self._has_loadings:
            return []
        charts = []
        for component, name in enumerate(self.summary.outputs[:MAX_LOADING_CHARTS]):
            heaviest = self._heaviest(component, MAX_LOADING_BARS)
            longest = max(abs(loading) for _, loading in heaviest) or 1
            bars = [Bar(column, loading / longest, f"{loading:+z.2f}") for column, loading in heaviest]
            caption = f"{_percent(self._shares[component])} of the variance" if self._shares else ""
            charts.append(BarChart(name, bars, caption))
        return charts

    def _loading_caption(self) -> str:
        text = "A loading is the weight of an encoded column in a component."
        if len(self.summary.outputs) > MAX_LOADING_CHARTS:
            text += f" The first {MAX_LOADING_CHARTS} of {len(self.summary.outputs):,} components are shown."
        if len(self.summary.columns) > MAX_LOADING_BARS:
            text += f" Each has its {MAX_LOADING_BARS} heaviest of {len(self.summary.columns):,} columns."
        return text

    def _sample_chart(self, sample: Doubles) -> Chart | None:
        """A scatter of the first two outputs, or a histogram of the only one."""
        finite = np.asarray(sample[np.isfinite(sample).all(1)], float)
        if not len(finite):
            return None
        labels = [self._axis_label(output) for output in range(finite.shape[1])]
        axes = [_axis_without_outliers(label, values) for label, values in zip(labels, finite.T, strict=True)]
        clipped = finite.clip([axis.low for axis in axes], [axis.high for axis in axes])

        if len(axes) == 1:
            chart = _histogram(f"The values of the {self._noun}", axes[0], clipped[:, 0])
        else:
            chart = Chart(f"The rows along the first two {self._noun}s", axes[0], axes[1])
            chart.draw(clipped[:, 0], clipped[:, 1], LINE_COLOURS[0], "scatter")
        outliers = int((clipped != finite).any(1).sum())
        chart.caption = self._sample_caption(len(sample), outliers, undrawn=len(sample) - len(finite))
        return chart

    def _axis_label(self, output: int) -> str:
        name = self.summary.outputs[output]
        return f"{name} ({_percent(self._shares[output])})" if self._shares else name

    def _sample_caption(self, sampled: int, outliers: int, undrawn: int) -> str:
        kept = self.result.rows.kept
        text = (
            f"A random sample of {sampled:,} of the {kept:,} rows."
            if sampled < kept
            else f"All {kept:,} rows."
        )
        if outliers:
            text += f" Drawn on the edge: {counted(outliers, 'outlier')}."
        if undrawn:
            text += f" Left out: {counted(undrawn, 'row')} without a finite value."
        return text


def _percent(share: float) -> str:
    return f"{share:.1%}"


def _axis_without_outliers(label: str, values: Doubles) -> Axis:
    """A few far rows would squeeze all the others into a corner."""
    ordered = np.sort(values)
    tail = int(TAIL_SHARE * len(ordered))
    low = ordered[tail]
    high = ordered[-1 - tail]
    if low == high:  # the few other values are then all that there is to see
        return Axis.over(label, values)
    room = NEAR * (high - low)
    return Axis.over(label, values[(low - room <= values) & (values <= high + room)])


def _histogram(title: str, axis: Axis, values: Doubles) -> Chart:
    counts, edges = np.histogram(values, HISTOGRAM_BINS, (axis.low, axis.high))
    chart = Chart(title, axis, Axis.over("Rows", [0, counts.max()], whole=True))
    chart.draw(np.repeat(edges, 2), np.r_[0, np.repeat(counts, 2), 0], LINE_COLOURS[0], "area")
    return chart
