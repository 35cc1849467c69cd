"""Fit quantiles to the errors of held-out rows.

Trees learn the errors' scale, and then each quantile in units of that scale. Both are cross-fitted, so every row
also has a value from trees that did not see it. The last step is conformal: it shifts each quantile until the
right share of the rows lie below those values.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flagfall.engine.passes import Engine
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.calibration.held_out import HeldOutRows, Wanted
from flagfall.models.calibration.quantiles import Curve, ErrorModel, QuantileModel, TreeInputs
from flagfall.models.trees.from_lightgbm import from_lightgbm
from flagfall.schema.features import Schema

MAX_ROWS = 50_000
MAX_VALUES = 1 << 23  # rows times input columns
MIN_ROWS_KEPT = 2000  # however wide they are
MIN_BOOSTED_ROWS = 80  # with fewer, every row gets the same width
MIN_TAIL_ROWS = 20  # beyond a quantile. With fewer, it is the same multiple of every row's scale.
MIN_GAIN = 0.005  # the share of the held-out loss that trees must remove to be kept
ERROR_FLOOR = 0.01  # of the mean absolute error. It is added to each, because the gamma loss takes no zero.
PREDICTION_STEP = 0.25  # of the median absolute error
MAX_ROUNDS = 200
PATIENCE = 10
ROWS_PER_LEAF_ROW = 50
LEAF_ROWS_RANGE = (20, 100)
BOOSTING_SECONDS_PER_VALUE = 2e-6
PARAMETERS = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "feature_fraction_bynode": 0.5,
    "max_bin": 127,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class _Sample(NamedTuple):
    """What the trees of one curve learn from."""

    columns: Floats  # from `TreeInputs`
    categorical: list[int]  # which of them hold codes
    labels: Doubles
    weights: Doubles
    folds: Array
    seed: int


def rows_wanted(schema: Schema) -> Wanted:
    """What quantiles need of the held-out rows of `schema`: numbers, dates and listed categories."""
    columns = [
        column
        for feature, slot in list(schema.slots())[: len(schema.inputs)]
        if feature.kind in ("continuous", "date", "categorical") and not (feature.hashed or feature.shape)
        for column in range(slot.start, slot.stop)
    ]
    max_rows = np.clip(MAX_VALUES // max(len(columns), 1), MIN_ROWS_KEPT, MAX_ROWS)
    return Wanted(int(max_rows), columns)


def fit_quantiles(
    quantiles: Sequence[float], rows: HeldOutRows, schema: Schema, seed: int, engine: Engine
) -> QuantileModel:
    """Learn the quantiles of each target around its prediction.

    Args:
        quantiles: In rising order.
        rows: Held out, with the columns of `rows_wanted`.
        schema: Describes those columns.
        seed: The job's.
        engine: Runs the fits of a target's quantiles side by side.

    Returns:
        What adds the quantiles to a prediction.
    """
    columns = rows_wanted(schema).columns
    code_columns = {slot.start for feature, slot in schema.slots() if feature.kind == "categorical"}
    categorical = [index for index, column in enumerate(columns) if column in code_columns]
    by_target = []
    for targets, predictions in zip(rows.targets.T, rows.predictions.T, strict=True):
        errors = targets - predictions
        tree_inputs = _tree_inputs(rows.inputs, predictions, errors, categorical)
        sample = _Sample(
            columns=tree_inputs.columns(rows.inputs, predictions),
            categorical=categorical,
            labels=errors,
            weights=rows.weights,
            folds=rows.folds,
            seed=seed,
        )
        by_target.append(ErrorModel(tree_inputs, *_fit_curves(quantiles, sample, engine)))
    return QuantileModel(tuple(quantiles), columns, by_target)


def conformal_quantile(values: Doubles, weights: Doubles, quantile: float) -> float:
    """The number that a new value, drawn like the `values` with their `weights`, is below by chance `quantile`.

    A new value is equally likely in each gap between n others, so the i-th of them lies at i / (n + 1).
    """
    order = np.argsort(values)
    ranked_weights = weights[order]
    new_weight = np.average(weights, weights=weights)
    weight_below = np.cumsum(ranked_weights) - ranked_weights / 2
    positions = (weight_below + new_weight / 2) / (weights.sum() + new_weight)
    return float(np.interp(quantile, positions, values[order]))


def _tree_inputs(inputs: Doubles, predictions: Array, errors: Doubles, categorical: list[int]) -> TreeInputs:
    """Numbers are centred on their medians, and codes are left as they are."""
    present = (column[np.isfinite(column)] for column in (*inputs.T, predictions))
    centres = np.array([np.median(values) if len(values) else 0.0 for values in present])
    centres[categorical] = 0
    return TreeInputs(centres, step=PREDICTION_STEP * float(np.median(np.abs(errors))))


def _fit_curves(quantiles: Sequence[float], errors: _Sample, engine: Engine) -> tuple[Curve, list[Curve]]:
    """The logarithm of the errors' scale, and each quantile as a multiple of the scale."""
    mean_error = np.average(np.abs(errors.labels), weights=errors.weights) or 1.0
    sizes = errors._replace(labels=np.abs(errors.labels) / mean_error + ERROR_FLOOR)
    log_size, held_out_log_sizes = _boost(sizes, {"objective": "gamma", "metric": "gamma_deviance"})
    log_scale = log_size._replace(constant=np.log(mean_error))
    scales = mean_error * np.exp(held_out_log_sizes)

    fit = partial(_fit_multiple, errors._replace(labels=errors.labels / scales), scales)
    seconds = len(quantiles) * errors.columns.size * BOOSTING_SECONDS_PER_VALUE
    return log_scale, engine.gather("calibrate", fit, quantiles, seconds)


def _fit_multiple(scaled_errors: _Sample, scales: Doubles, quantile: float) -> Curve:
    labels = scaled_errors.labels
    curve = Curve(0.0)
    held_out = np.zeros(len(labels))
    if len(labels) * min(quantile, 1 - quantile) >= MIN_TAIL_ROWS:
        # Weighted by the scale, the pinball loss is that of the errors in the target's own units.
        sample = scaled_errors._replace(weights=scaled_errors.weights * scales)
        curve, held_out = _boost(sample, {"objective": "quantile", "alpha": quantile})
    return curve._replace(constant=conformal_quantile(labels - held_out, scaled_errors.weights, quantile))


def _boost(sample: _Sample, objective: dict[str, Any]) -> tuple[Curve, Doubles]:
    """Trees for all rows, and each row's raw score from trees of the other folds. Zero where trees do not pay."""
    size = len(sample.labels)
    held_out = np.zeros(size)
    folds = [
        (np.flatnonzero(sample.folds != fold), np.flatnonzero(sample.folds == fold))
        for fold in np.unique(sample.folds)
    ]
    if size < MIN_BOOSTED_ROWS or len(folds) < 2 or not np.ptp(sample.labels):
        return Curve(0.0), held_out

    import lightgbm

    leaf_rows = int(np.clip(size // ROWS_PER_LEAF_ROW, *LEAF_ROWS_RANGE))
    parameters = PARAMETERS | objective | {"min_data_in_leaf": leaf_rows, "seed": sample.seed % 2**31}
    rows = np.ascontiguousarray(sample.columns.T)
    weights = sample.weights / sample.weights.mean()
    dataset = lightgbm.Dataset(
        rows, sample.labels, weight=weights, categorical_feature=sample.categorical, free_raw_data=False
    )
    stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
    results: dict[str, Any] = lightgbm.cv(
        parameters, dataset, MAX_ROUNDS, folds, callbacks=[stopping], return_cvbooster=True
    )
    [losses] = [values for name, values in results.items() if name.endswith("-mean")]
    if min(losses) >= (1 - MIN_GAIN) * losses[0]:
        return Curve(0.0), held_out

    rounds = int(np.argmin(losses)) + 1
    for booster, (_, fold) in zip(results["cvbooster"].boosters, folds, strict=True):
        held_out[fold] = booster.predict(rows[fold], num_iteration=rounds, raw_score=True, num_threads=1)
    return Curve(0.0, from_lightgbm(lightgbm.train(parameters, dataset, rounds))), held_out
