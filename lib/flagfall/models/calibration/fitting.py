"""Fit and load a model with its calibration."""

from pathlib import Path

from flagfall.dataset.problem import Problem
from flagfall.models.contract import Fitted, Model, Settings
from flagfall.schema.features import Schema


def fit_calibrated(settings: Settings, problem: Problem) -> Fitted:
    """Fit the kind of `settings` to `problem`."""
    return settings.fit(problem)


def load_calibrated(settings: Settings, folder: Path, schema: Schema) -> Model:
    """Read back from `folder` what `fit_calibrated` gave for `settings` and `schema`."""
    return settings.load(folder, schema)
