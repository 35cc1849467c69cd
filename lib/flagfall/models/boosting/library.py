"""Import XGBoost only when it is needed."""

from typing import Any

from flagfall.engine.imports import import_without


def import_xgboost() -> Any:
    """Its scikit-learn wrappers, which are not used here, take five times as long to import as the rest."""
    return import_without("xgboost", "sklearn")
