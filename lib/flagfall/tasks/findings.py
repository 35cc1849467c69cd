"""What the tasks see of the rows that only the report shows. None of it is stored in `result.json`."""

from typing import Literal, NamedTuple

from flagfall.kernels.arrays import Array

Part = Literal["train", "test"]


class Importance(NamedTuple):
    """Permutation importance: by feature, how much the error rises when its values are shuffled."""

    rises: dict[str, float]  # empty for images
    rows: int  # of the sample that it was measured on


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


class RegressionFindings(NamedTuple):
    """The predictions of the first target against its actual values."""

    part: Part  # the rows that were looked at
    importance: Importance
    density: Array  # counts by (bin of the prediction, bin of the actual value)
    target_range: tuple[float, float]  # that the bins cover. Values beyond it count in the outermost bins.


class TransformFindings(NamedTuple):
    """The first two outputs, or the only one, of a random sample of the rows."""

    sample: Array  # (row, output)


Findings = ClassificationFindings | RegressionFindings | TransformFindings
