"""The parts of a supervised run's report."""

from typing import Any

import numpy as np

from flagfall.kernels.arrays import Array
from flagfall.report.charts import INKS, Axis, Bars, Chart, line_chart
from flagfall.report.colours import GREY, colour, png_uri, rgb
from flagfall.report.tables import Result, number

Findings = Any

MAX_CLASSES, MAX_BARS, MAX_PATHS = 16, 15, 8


def supervised_sections(result: Result, findings: Findings) -> dict[str, Any]:
    target, rows = result["targets"][0], "test rows" if findings.part == "test" else "training rows"
    names = [*target.get("categories", []), "(unseen)"]
    sections: dict[str, Any] = {
        "rows": rows,
        "confusion": None,
        "bars": _importance(result, findings, rows),
        "plots": _curves(result["model"]),
        "worst": [
            (pixels, f"{names[truth]}, taken for {names[taken]}")
            for _, truth, taken, pixels in findings.worst
        ],
    }
    if result["task"] == "regression":
        return sections | {"views": [_against_actual(target["name"], findings, rows)]}
    confusion, counts = findings.sums["confusion"], target["counts"]
    shown = sorted(np.argsort(counts, kind="stable")[::-1][:MAX_CLASSES].tolist())
    cut = f"The {MAX_CLASSES} commonest of {len(counts):,} classes." * (len(shown) < len(counts))
    balance = [(names[each], counts[each], f"{counts[each]:,}") for each in shown]
    sections["bars"].append(Bars("Class balance of the training rows", balance, cut))
    lines = [
        (names[line], confusion[line, shown].tolist(), max(confusion[line].sum(), 1))
        for line in [*shown, *[-1] * bool(confusion[-1].any())]
    ]
    return sections | {
        "confusion": (lines, cut),
        "views": [_violins(names, shown, findings.sums["probabilities"], rows)],
    }


def _importance(result: Result, findings: Findings, rows: str) -> list[Bars]:
    ranked = sorted(findings.importance.items(), key=lambda each: -each[1])[:MAX_BARS]
    metric = "log loss" if result["task"] == "classification" else "RMSE"
    caption = f"The rise in {metric} when a column is shuffled, on {findings.importance_rows:,} {rows}."
    return [
        Bars(
            "Feature importance", [(name, rise, number(round(rise, 4), 3)) for name, rise in ranked], caption
        )
    ] * bool(ranked)


def _curves(model: dict[str, Any]) -> list[Chart]:
    charts = []
    if history := model.get("history"):
        (x_label, xs), *series = history.items()
        for measure in ("loss", "accuracy"):
            lines = {name.removesuffix(measure).strip(): ys for name, ys in series if name.endswith(measure)}
            if lines:
                charts.append(
                    line_chart(
                        f"{measure.title()} while training", x_label.title(), measure.title(), xs, lines
                    )
                )
    if path := model.get("path"):
        xs, label = np.log10(path["alphas"]).tolist(), "Penalty (log10 of alpha)"
        largest = sorted(path["coefficients"].items(), key=lambda each: -np.abs(each[1]).max())[:MAX_PATHS]
        charts.append(
            line_chart("Cross-validated error", label, "Mean squared error", xs, {"": path["errors"]})
        )
        charts.append(line_chart("Coefficient path", label, "Coefficient, scaled", xs, dict(largest)))
        for chart in charts[-2:]:
            chart.draw([np.log10(model["alpha"])] * 2, [chart.y.low, chart.y.high], GREY, "guide", "chosen")
    return charts


def _violins(names: list[str], shown: list[int], histograms: Array, rows: str) -> Chart:
    classes = Axis(
        "True class",
        -0.5,
        len(shown) - 0.5,
        [(place, names[each][: 64 // len(shown)]) for place, each in enumerate(shown)],
    )
    caption = f"On the {rows}. Width follows the square root of the count, so that rare mistakes show."
    chart = Chart(
        "Probability given to the true class", classes, Axis.over("Probability", [0, 1]), caption=caption
    )
    heights = np.linspace(0, 1, histograms.shape[1])
    for place, each in enumerate(shown):
        widths = np.sqrt(np.convolve(np.pad(histograms[each], 1, "edge"), [1, 2, 1], "valid"))
        widths *= 0.45 / (widths.max() or 1)
        chart.draw(
            place + np.r_[widths, -widths[::-1], widths[0]],
            np.r_[heights, heights[::-1], 0],
            colour(place),
            "area",
        )
    return chart


def _against_actual(name: str, findings: Findings, rows: str) -> Chart:
    low, high = findings.span
    ticks = [tick for tick in Axis.over("", [low, high]).ticks if low <= tick[0] <= high]
    counts = findings.sums["density"][::-1]
    alpha = np.where(counts > 0, 110 + 145 * np.log(np.maximum(counts, 1)) / np.log(max(counts.max(), 2)), 0)
    chart = Chart(
        "Predicted against actual",
        Axis(f"Actual {name}", low, high, ticks),
        Axis("Predicted", low, high, ticks),
        caption=f"All {findings.sums['rows']:,} {rows}; those beyond the axes lie on the edge.",
        image=png_uri(np.dstack([np.broadcast_to(rgb(INKS[:1]), (*counts.shape, 3)), alpha])),
    )
    chart.draw([low, high], [low, high], GREY, "guide")
    return chart
