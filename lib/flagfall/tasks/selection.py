"""Find a fitted model's task. No other code asks what sort of model it has."""

from typing import Any

from flagfall.errors import UserError
from flagfall.models.clustering.prototypes import Clustering
from flagfall.models.contract import Model
from flagfall.models.transformer import Transformer
from flagfall.schema.features import Schema
from flagfall.tasks.classification import ClassificationTask
from flagfall.tasks.clustering import ClusteringTask
from flagfall.tasks.quantiles import QuantileTask
from flagfall.tasks.regression import RegressionTask
from flagfall.tasks.supervised import SupervisedTask
from flagfall.tasks.task import Task
from flagfall.tasks.transform import TransformTask


def task_for(model: Model, schema: Schema) -> Task[Any]:
    """The task of a `model` that was fitted to the columns in `schema`."""
    if schema.targets:
        return supervised_task_for(model, schema)
    match model:
        case Clustering():
            return ClusteringTask(model, schema)
        case Transformer():
            return TransformTask(model, schema)
    raise UserError(
        f"{type(model).__name__} has no target, so it must be a Clustering or a Transformer. "
        "Derive it from one of them."
    )


def supervised_task_for(model: Model, schema: Schema) -> SupervisedTask[Any]:
    """The task of a `model` whose `schema` has a target."""
    if schema.classes:
        return ClassificationTask(model, schema)
    if model.predicted_quantiles():
        return QuantileTask(model, schema)
    return RegressionTask(model, schema)
