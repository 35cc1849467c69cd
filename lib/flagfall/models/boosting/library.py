"""Import XGBoost only when it is needed."""

from typing import Any


def import_xgboost() -> Any:
    import xgboost

    return xgboost
