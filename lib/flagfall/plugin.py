"""What another package needs to add a kind of model. `docs/extending.md` shows how."""

from flagfall.dataset.matrix import Block, Matrix
from flagfall.dataset.problem import Problem
from flagfall.models.clustering.prototypes import Clustering, ClusteringSettings
from flagfall.models.contract import Fitted, Model, Settings, load_arrays, save_arrays
from flagfall.models.transformer import Transformer, TransformerSettings
from flagfall.schema.features import Schema

__all__ = [
    "Block",
    "Clustering",
    "ClusteringSettings",
    "Fitted",
    "Matrix",
    "Model",
    "Problem",
    "Schema",
    "Settings",
    "Transformer",
    "TransformerSettings",
    "load_arrays",
    "save_arrays",
]
