"""Fit and load a model behind the encoders that its columns need."""

from pathlib import Path

from flagfall.dataset.problem import Problem
from flagfall.models.calibration.fitting import fit_calibrated, load_calibrated
from flagfall.models.contract import Fitted, Model, Settings
from flagfall.schema.features import Schema


def fit_encoded(settings: Settings, problem: Problem) -> Fitted:
    """Fit the kind of `settings` to `problem`."""
    return fit_calibrated(settings, problem)


def load_encoded(settings: Settings, folder: Path, schema: Schema) -> Model:
    """Read back from `folder` what `fit_encoded` gave for `settings` and `schema`."""
    return load_calibrated(settings, folder, schema)
