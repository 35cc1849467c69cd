"""Machine learning on data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Loaded on first use: importing everything takes longer than clustering a month of trips.
_EXPORTS = {
    "run": "flagfall.api.verbs",
    "tune": "flagfall.api.verbs",
    "fit": "flagfall.api.verbs",
    "describe": "flagfall.api.inspection",
    "prepare": "flagfall.api.inspection",
    "fetch": "flagfall.api.inspection",
    "infer_schema": "flagfall.api.inspection",
    "compare": "flagfall.api.verbs",
    "KMeans": "flagfall.api.estimators.kmeans",
    "StandardScaler": "flagfall.api.estimators.scaler",
    "PCA": "flagfall.api.estimators.pca",
    "LinearRegression": "flagfall.api.estimators.linear",
    "Ridge": "flagfall.api.estimators.linear",
    "Lasso": "flagfall.api.estimators.linear",
    "ElasticNet": "flagfall.api.estimators.linear",
    "LogisticRegression": "flagfall.api.estimators.linear",
    "submit": "flagfall.api.submitting",
    "cancel": "flagfall.api.submitting",
    "cluster_down": "flagfall.api.submitting",
    "status": "flagfall.api.following",
    "logs": "flagfall.api.following",
    "open_run": "flagfall.api.finished_run",
    "Run": "flagfall.api.finished_run",
    "UserError": "flagfall.errors",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'flagfall' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return __all__
