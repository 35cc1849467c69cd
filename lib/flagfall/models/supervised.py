"""The settings that all of Flagfall's kinds with a target share."""

from math import isfinite
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from flagfall.errors import UserError, suggest
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Fraction, NotNegative, Settings
from flagfall.schema.features import Feature, Schema

ThresholdMetric = Literal["accuracy", "f1", "balanced_accuracy"]
# By what a target holds: the type as which a class's name is read, so that "1.0" names the class 1.
CLASS_NAME_TYPES = {"text": pa.string(), "numbers": pa.int64(), "booleans": pa.bool_()}


class SupervisedSettings(Settings, kw_only=True):
    """docs/jobs.md describes `class_weight`, and docs/calibration.md the other two.

    A subclass must fit with `Block.fit_weights`, or refuse weights in `check`.
    """

    takes_encoders: ClassVar[bool] = True

    class_weight: Literal["balanced"] | dict[str, NotNegative] | None = None
    threshold: Fraction | ThresholdMetric | None = None
    quantiles: list[Fraction] | None = None

    def check(self, data: DataSettings) -> None:
        """See `Settings.check`."""
        super().check(data)
        if self.class_weight and data.task == "regression":
            raise UserError(
                "model.class_weight is for classes, but this job predicts numbers. Weight its rows with data.weight."
            )
        if isinstance(self.class_weight, dict) and not all(map(isfinite, self.class_weight.values())):
            raise UserError("model.class_weight has an infinite weight. Give each class a finite one.")

    def class_weights(self, schema: Schema) -> tuple[float, ...]:
        """See `Settings.class_weights`.

        Raises:
            UserError: The target is not a class, or `class_weight` does not suit its classes.
        """
        if not self.class_weight:
            return ()
        target = schema.targets[0]
        if not schema.classes:
            raise UserError(
                f"model.class_weight is for classes, but {target.name} is predicted as a number. "
                'Set data.task = "classification", or weight the rows with data.weight.'
            )
        if self.class_weight == "balanced":
            return _balanced_weights(target)
        weights = _named_weights(target, self.class_weight)
        if not np.dot(weights, target.class_totals):
            raise UserError("model.class_weight gives every training row the weight 0. Give some class more.")
        return weights


def _balanced_weights(target: Feature) -> tuple[float, ...]:
    """They give every class that has rows the same total weight, and leave the total of all as it was."""
    totals = np.array(target.class_totals, float)
    even_total = totals.sum() / np.count_nonzero(totals)
    return tuple(np.divide(even_total, totals, out=np.ones_like(totals), where=totals > 0).tolist())


def _named_weights(target: Feature, table: dict[str, float]) -> tuple[float, ...]:
    """A class that `table` does not name has the weight 1."""
    index = target.index()
    names: dict[int, str] = {}  # by class
    for name in table:
        code = index.code(name, CLASS_NAME_TYPES[target.holds])
        if code is None:
            raise UserError(
                f"model.class_weight names {name!r}, which is no class of {target.name}. "
                f"{suggest(name, target.categories)}"
            )
        if code in names:
            raise UserError(
                f"model.class_weight names one class as {names[code]!r} and as {name!r}. Leave one out."
            )
        names[code] = name
    return tuple(table[names[code]] if code in names else 1.0 for code in range(len(target.categories)))
