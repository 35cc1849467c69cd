"""Refuse a threshold or quantiles that cannot work, before anything is fitted."""

from itertools import pairwise
from math import ceil

from flagfall.dataset.problem import Problem
from flagfall.errors import UserError, some_of
from flagfall.inputs.config import DataSettings
from flagfall.models.calibration.names import quantile_columns, quantile_name
from flagfall.models.contract import Settings
from flagfall.models.supervised import SupervisedSettings
from flagfall.schema.features import Schema

MIN_CLASS_ROWS = 5  # of each class, to choose a threshold on: one for each fold
MIN_QUANTILE_ROWS = 10
MIN_QUANTILE = 0.0001  # of the rows that quantiles are calibrated on, only a handful lie beyond it


def check_calibration(settings: Settings, data: DataSettings) -> None:
    """Raise a `UserError` if the threshold or the quantiles of `settings` cannot suit any input under `data`."""
    if not isinstance(settings, SupervisedSettings):
        return
    if settings.threshold is not None and settings.quantiles is not None:
        raise UserError(
            "model.threshold is for two classes and model.quantiles is for numbers, so they cannot go "
            "together. Leave one out."
        )
    if settings.threshold is not None and data.task == "regression":
        raise UserError("model.threshold is for two classes, but data.task is regression. Leave one out.")
    if settings.quantiles is not None:
        if data.task == "classification":
            raise UserError("model.quantiles is for numbers, but data.task is classification. Leave one out.")
        _check_quantile_list(settings.quantiles)


def check_rows(settings: SupervisedSettings, problem: Problem) -> None:
    """Raise a `UserError` if the threshold or the quantiles of `settings` do not suit the rows of `problem`."""
    if settings.threshold is not None:
        _check_two_classes(problem.schema)
    if isinstance(settings.threshold, str):
        _check_class_rows(problem.schema)
    if settings.quantiles:
        _check_numeric_targets(problem.schema, settings.quantiles)
        check_quantile_rows(settings.quantiles, problem.rows.size, "training rows")


def check_quantile_rows(quantiles: list[float], rows: int, which: str) -> None:
    """Raise a `UserError` if that many `rows`, which a message calls `which`, cannot place the `quantiles`."""
    outermost = max(quantiles, key=lambda quantile: abs(quantile - 0.5))
    # The least of n errors lies at the quantile 1 / (n + 1), and nothing is known beyond it.
    needed = ceil(round(1 / min(outermost, 1 - outermost), 6)) - 1
    if rows >= max(needed, MIN_QUANTILE_ROWS):
        return
    remedy = ", or quantiles nearer to 0.5" if rows >= MIN_QUANTILE_ROWS else ""
    raise UserError(
        f"{rows:,} {which} are too few for {outermost} in model.quantiles, which needs "
        f"{max(needed, MIN_QUANTILE_ROWS):,}. Give more rows{remedy}."
    )


def _check_quantile_list(quantiles: list[float]) -> None:
    if not quantiles:
        raise UserError("model.quantiles is empty. Give a list like [0.1, 0.9], or leave it out.")
    if min(quantiles) < MIN_QUANTILE or max(quantiles) > 1 - MIN_QUANTILE:
        raise UserError(
            f"model.quantiles cannot be {quantiles}, because too few rows lie so far out. "
            f"Keep each between {MIN_QUANTILE} and {1 - MIN_QUANTILE}."
        )
    for lower, upper in pairwise(sorted(quantiles)):
        if quantile_name(lower) == quantile_name(upper):
            raise UserError(f"model.quantiles has {lower:g} twice. List each quantile once.")
    if quantiles != sorted(quantiles):
        raise UserError(f"model.quantiles must be in rising order. Write {sorted(quantiles)}.")


def _check_two_classes(schema: Schema) -> None:
    name = schema.targets[0].name
    if not schema.classes:
        raise UserError(
            f"model.threshold is for two classes, but {name} is predicted as a number. Leave it out, or set "
            'data.task = "classification".'
        )
    if len(schema.classes) != 2:
        raise UserError(
            f"model.threshold is for two classes, but {name} has {len(schema.classes):,} "
            f"({some_of(schema.classes)}). Leave it out."
        )


def _check_class_rows(schema: Schema) -> None:
    target = schema.targets[0]
    count, name = min(zip(target.counts, schema.classes, strict=True))
    if count < MIN_CLASS_ROWS:
        raise UserError(
            f"Choosing model.threshold takes {MIN_CLASS_ROWS} training rows of each class, but "
            f"{target.name} = {name} has {count}. Give more rows, or set it to a number."
        )


def _check_numeric_targets(schema: Schema, quantiles: list[float]) -> None:
    if schema.classes:
        raise UserError(
            f"model.quantiles is for numbers, but {schema.targets[0].name} is predicted as classes. Leave it "
            'out, or set data.task = "regression".'
        )
    columns = quantile_columns(schema, quantiles)
    for target in schema.targets if len(schema.targets) > 1 else []:
        if f"prediction_{target.name}" in columns:
            raise UserError(
                f"prediction_{target.name} would name both the prediction of {target.name} and another "
                "target's quantile. Rename that target, or change model.quantiles."
            )
