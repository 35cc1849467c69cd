"""Fit and load a model with its calibration."""

from pathlib import Path
from typing import Any, TypeGuard

from flagfall.dataset.problem import Problem
from flagfall.errors import UserError
from flagfall.models.calibration import conformal, held_out
from flagfall.models.calibration.checks import check_calibration, check_quantile_rows, check_rows
from flagfall.models.calibration.held_out import HeldOutRows, Wanted
from flagfall.models.calibration.model import CalibratedModel
from flagfall.models.calibration.threshold import USUAL_THRESHOLD, choose_threshold
from flagfall.models.contract import Fitted, Model, Settings
from flagfall.models.supervised import SupervisedSettings, ThresholdMetric
from flagfall.schema.features import Schema

MAX_THRESHOLD_ROWS = 250_000  # of each class


def fit_calibrated(settings: Settings, problem: Problem) -> Fitted:
    """Fit the kind of `settings` to `problem`, and then the threshold or the quantiles that they ask for.

    Raises:
        UserError: They do not suit the rows. Wherever that can be known, it is raised before any fit.
    """
    if not _is_calibrated(settings):
        return settings.fit(problem)
    check_calibration(settings, problem.data)
    check_rows(settings, problem)
    fitted = settings.fit(problem)
    if settings.quantiles:
        return _with_quantiles(fitted, settings.quantiles, settings, problem)
    if isinstance(settings.threshold, str):
        return _with_chosen_threshold(fitted, settings.threshold, settings, problem)
    assert settings.threshold is not None
    return _with_threshold(fitted, settings.threshold, problem.schema, "model.threshold sets that.", [])


def load_calibrated(settings: Settings, folder: Path, schema: Schema) -> Model:
    """Read back from `folder` what `fit_calibrated` gave for `settings` and `schema`."""
    model = settings.load(folder, schema)
    return CalibratedModel.load(model, folder) if _is_calibrated(settings) else model


def _is_calibrated(settings: Settings) -> TypeGuard[SupervisedSettings]:
    if not isinstance(settings, SupervisedSettings):
        return False
    return settings.threshold is not None or settings.quantiles is not None


def _held_out_rows(
    fitted: Fitted, settings: Settings, problem: Problem, wanted: Wanted
) -> tuple[HeldOutRows, list[str]]:
    """The rows to calibrate on, and the note on any further fits that they took."""
    if fitted.held_out is not None:
        return held_out.from_kind(fitted.held_out, problem, wanted), []
    rows, note = held_out.cross_fit(settings, problem, wanted)
    return rows, [note]


def _with_chosen_threshold(
    fitted: Fitted, metric: ThresholdMetric, settings: Settings, problem: Problem
) -> Fitted:
    schema = problem.schema
    rows, notes = _held_out_rows(fitted, settings, problem, Wanted(MAX_THRESHOLD_ROWS, columns=[]))
    is_positive = rows.targets[:, 0] == 1
    positives = int(is_positive.sum())
    if positives in (0, rows.size):
        absent = schema.classes[0 if positives else 1]
        raise UserError(
            f"model.threshold cannot be chosen, because no held-out row with a weight has "
            f"{schema.targets[0].name} = {absent}. Give more such rows, or set it to a number."
        )
    choice = choose_threshold(metric, rows.predictions[:, 1], is_positive, rows.weights)
    reason = (
        f"That gave the best {metric} on {rows.size:,} held-out training rows, {positives:,} of them of this "
        f"class: {choice.score:.4f}, against {choice.usual_score:.4f} at {USUAL_THRESHOLD}."
    )
    return _with_threshold(fitted, choice.threshold, schema, reason, notes)


def _with_threshold(
    fitted: Fitted, threshold: float, schema: Schema, reason: str, notes: list[str]
) -> Fitted:
    rule = (
        f"{schema.targets[0].name} = {schema.classes[1]} is predicted where its probability is at least "
        f"{threshold:.4g}."
    )
    model = CalibratedModel(fitted.model, threshold=threshold)
    return _extended(fitted, model, {"threshold": threshold}, [f"{rule} {reason}", *notes])


def _with_quantiles(fitted: Fitted, quantiles: list[float], settings: Settings, problem: Problem) -> Fitted:
    rows, notes = _held_out_rows(fitted, settings, problem, conformal.rows_wanted(problem.schema))
    check_quantile_rows(quantiles, rows.size, "held-out rows")
    engine = problem.matrix.engine.host
    quantile_model = conformal.fit_quantiles(quantiles, rows, problem.schema, problem.seed, engine)
    if fitted.held_out:
        quantile_model = quantile_model.narrowed(fitted.held_out.error_ratio)
    note = f"The quantiles are calibrated on the errors of {rows.size:,} held-out training rows."
    if not quantile_model.ensembles:
        note += " The errors do not show which rows err more, so they lie equally far from every prediction."
    model = CalibratedModel(fitted.model, quantiles=quantile_model)
    return _extended(fitted, model, {"quantiles": quantiles}, [note, *notes])


def _extended(fitted: Fitted, model: Model, summary: dict[str, Any], notes: list[str]) -> Fitted:
    return Fitted(model, fitted.summary | summary, fitted.notes + notes)
