"""Machine learning on data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use: importing everything takes longer than clustering a month of trips.
_EXPORTS = {
    "run": "flagfall.api.verbs",
    "compare": "flagfall.api.verbs",
    "KMeans": "flagfall.api.kmeans",
    "StandardScaler": "flagfall.api.scaler",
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
