"""Find the view of a run's task."""

from collections.abc import Callable
from typing import Any

from flagfall.report.views.classification import ClassificationView
from flagfall.report.views.clustering import ClusteringView
from flagfall.report.views.regression import RegressionView
from flagfall.report.views.transform import TransformView
from flagfall.report.views.view import RunView
from flagfall.tasks.result import Result, TaskName

VIEWS: dict[TaskName, Callable[[Result], RunView[Any]]] = {
    "clustering": ClusteringView,
    "classification": ClassificationView,
    "regression": RegressionView,
    "transform": TransformView,
}


def view_for(result: Result) -> RunView[Any]:
    """The view that shows `result`."""
    return VIEWS[result.task](result)
