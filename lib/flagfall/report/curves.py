"""The ROC, precision-recall and calibration charts of a classifier."""

from flagfall.report.charts import Axis, Chart
from flagfall.report.colours import GREY, LINE_COLOURS
from flagfall.tasks.findings import ClassCurves, ClassificationFindings, Curve
from flagfall.tasks.scores import Scores


def curve_charts(
    findings: ClassificationFindings, scores: Scores, classes: list[str], rows: str
) -> list[Chart]:
    """Draw the curves that the rows define.

    Args:
        findings: They hold the curves.
        scores: Of the same rows.
        classes: The names of all classes.
        rows: What the rows are, like "test rows".

    Returns:
        The charts, or none if the rows are all of one class.
    """
    curves = findings.curves
    if not curves or findings.calibration is None:
        return []
    subject = _subject(curves, classes, rows)
    roc = _unit_chart("ROC curve", "False positive rate", "True positive rate", subject)
    precision_recall = _unit_chart("Precision-recall curve", "Recall", "Precision", subject)
    for curve, colour in zip(curves, LINE_COLOURS, strict=False):
        name = classes[curve.class_index]
        roc.draw(*curve.roc, colour, name=f"{name} (AUC {curve.auc:.3f})")
        precision_recall.draw(
            *curve.precision_recall, colour, name=f"{name} (AP {curve.average_precision:.3f})"
        )
    roc.draw([0, 1], [0, 1], GREY, "guide", "chance")
    prevalence = scores.baseline.get("average_precision")
    if len(classes) == 2 and prevalence is not None:
        precision_recall.draw([0, 1], [prevalence, prevalence], GREY, "guide", "chance")
    return [roc, precision_recall, _calibration_chart(findings.calibration, classes, rows)]


def _unit_chart(title: str, x_label: str, y_label: str, caption: str) -> Chart:
    return Chart(title, Axis.over(x_label, [0, 1]), Axis.over(y_label, [0, 1]), caption=caption)


def _subject(curves: tuple[ClassCurves, ...], classes: list[str], rows: str) -> str:
    if len(classes) == 2:
        return f'For the class "{classes[1]}" on all {rows}, at every threshold.'
    if len(curves) == len(classes):
        return f"Each class against the rest, on all {rows}."
    return (
        f"The {len(curves)} of {len(classes):,} classes with the lowest average precision (AP), "
        f"each against the rest, on all {rows}."
    )


def _calibration_chart(curve: Curve, classes: list[str], rows: str) -> Chart:
    if len(classes) == 2:
        observed = f'Share that is "{classes[1]}"'
        caption = f"All {rows}, in equal bins by their probability."
    else:
        observed = "Share that is of the class"
        caption = f"The probabilities of every class on all {rows}, in bins of equal width."
    x_axis = Axis.over("Predicted probability", [*curve.xs, *curve.ys])
    caption += " Points on the diagonal mean that the probabilities can be taken at face value."
    chart = Chart("Calibration", x_axis, x_axis._replace(label=observed), caption=caption)
    chart.draw([x_axis.low, x_axis.high], [x_axis.low, x_axis.high], GREY, "guide")
    chart.draw(*curve, LINE_COLOURS[0])
    chart.draw(*curve, LINE_COLOURS[0], "dots")
    return chart
