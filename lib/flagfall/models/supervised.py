"""The settings that all of Flagfall's kinds with a target share."""

from typing import Literal

from flagfall.models.contract import Fraction, NotNegative, Settings

ThresholdMetric = Literal["accuracy", "f1", "balanced_accuracy"]


class SupervisedSettings(Settings, kw_only=True):
    """docs/jobs.md describes `class_weight`, and docs/calibration.md the other two."""

    class_weight: Literal["balanced"] | dict[str, NotNegative] | None = None
    threshold: Fraction | ThresholdMetric | None = None
    quantiles: list[Fraction] | None = None
