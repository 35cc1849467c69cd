"""What the tasks see of the rows that only the report shows. None of it is stored in `result.json`."""

from typing import Literal, NamedTuple

from flagfall.kernels.arrays import Array, Doubles

Part = Literal["train", "test"]
DependenceAxis = Literal["number", "level", "date", "weekday", "hour"]


class Importance(NamedTuple):
    """Permutation importance: by feature, how much the error rises when its values are shuffled."""

    rises: dict[str, float]  # empty for images
    rows: int  # of the sample that it was measured on
    screened_rows: int = 0  # of the sample that chose the features to measure, if not all were


class Segment(NamedTuple):
    """The rows with one level of a feature, or one range of its values."""

    name: str
    rows: int
    error: float


class Dependence(NamedTuple):
    """Partial dependence: the mean outputs with one feature set to each of some values."""

    feature: str
    axis: DependenceAxis
    points: Doubles  # numbers, categories' codes, days since 1970, weekdays from Monday, or hours
    means: Doubles  # (point, target or class)
    rows: int  # of the sample that it is a mean over


class LeadingColumns(NamedTuple):
    """What was seen of the most important features, in order of importance."""

    segments: dict[str, list[Segment]]
    dependences: list[Dependence]


class Curve(NamedTuple):
    """The points of a line."""

    xs: Doubles
    ys: Doubles


class ClassCurves(NamedTuple):
    """How one class is ranked against the rest."""

    class_index: int
    auc: float
    average_precision: float
    roc: Curve  # the true against the false positive rate
    precision_recall: Curve


class Mistake(NamedTuple):
    """An image that was put in the wrong class."""

    probability: float  # that the model gave to the true class
    true_class: int
    predicted_class: int
    pixels: Array


class ClassificationFindings(NamedTuple):
    """Both tables have a last row for the classes that training never saw."""

    part: Part  # the rows that were looked at
    importance: Importance
    confusion: Array  # counts by (true class, predicted class)
    probability_counts: Array  # counts by (true class, bin of the probability given to it)
    worst_mistakes: list[Mistake]
    leading: LeadingColumns | None = None
    curves: tuple[ClassCurves, ...] = ()  # of the positive class of two, or else of the hardest classes
    calibration: Curve | None = None  # the observed share against the mean probability


class RegressionFindings(NamedTuple):
    """The predictions of the first target against its actual values."""

    part: Part  # the rows that were looked at
    importance: Importance
    density: Array  # counts by (bin of the prediction, bin of the actual value)
    target_range: tuple[float, float]  # that the bins cover. Values beyond it count in the outermost bins.
    leading: LeadingColumns | None = None


class TransformFindings(NamedTuple):
    """The first two outputs, or the only one, of a random sample of the rows."""

    sample: Array  # (row, output)


SupervisedFindings = ClassificationFindings | RegressionFindings
Findings = SupervisedFindings | TransformFindings
