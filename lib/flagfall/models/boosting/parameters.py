"""The parameters that an XGBoost booster is given."""

from typing import Any

import numpy as np
import xgboost

from flagfall.engine.gang.rank import Rank
from flagfall.models.boosting import base_score
from flagfall.models.boosting.plan import BoostingPlan
from flagfall.schema.features import Schema

MIN_PRIOR = 1e-6  # a class that the rows lack would start from an infinite score


def booster_parameters(rank: Rank, plan: BoostingPlan) -> dict[str, Any]:
    """The parameters of the booster that runs `plan` on the device and threads of `rank`."""
    return {
        **plan.tree_parameters,
        "seed": plan.seed,
        "nthread": rank.threads,
        "device": "cpu" if rank.gpu is None else f"cuda:{rank.gpu}",
        **_objective_parameters(plan.schema, plan.class_weights),
    }


def _objective_parameters(schema: Schema, class_weights: tuple[float, ...]) -> dict[str, Any]:
    """The base score is given, and not left to XGBoost, so that it can be measured before the first round."""
    if not schema.classes:
        means = [target.mean or 0.0 for target in schema.targets]
        return {
            "objective": "reg:squarederror",
            "base_score": base_score.as_parameter(means, xgboost.__version__),
        }
    counts = np.multiply(schema.targets[0].class_totals, class_weights or 1)
    priors = np.clip(counts / counts.sum(), MIN_PRIOR, 1 - MIN_PRIOR)
    if len(schema.classes) == 2:
        return {
            "objective": "binary:logistic",
            "eval_metric": ["logloss", "error"],
            "base_score": float(priors[1]),
        }
    log_priors = np.log(priors)
    log_priors -= log_priors.mean()
    return {
        "objective": "multi:softprob",
        "num_class": len(schema.classes),
        "eval_metric": ["mlogloss", "merror"],
        "base_score": base_score.as_parameter(log_priors.tolist(), xgboost.__version__),
    }
