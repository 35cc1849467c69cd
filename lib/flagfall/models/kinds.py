"""The kinds of model. Each is imported only when a job names it."""

from importlib.util import find_spec
from pkgutil import resolve_name

from flagfall.errors import UserError, suggest
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Settings

KINDS = {
    "kmeans": "clustering.kmeans:KMeansSettings",
    "kmedoids": "clustering.kmedoids:KMedoidsSettings",
    "hierarchical": "clustering.hierarchical:HierarchicalSettings",
    "dbscan": "clustering.dbscan:DbscanSettings",
    "linear": "linear.ordinary:LinearSettings",
    "ridge": "linear.penalised:RidgeSettings",
    "lasso": "linear.penalised:LassoSettings",
    "elasticnet": "linear.penalised:ElasticNetSettings",
    "logistic": "linear.logistic:LogisticSettings",
    "tree": "classical.trees:TreeSettings",
    "forest": "classical.trees:ForestSettings",
    "knn": "classical.neighbours:KnnSettings",
    "svm": "classical.svm:SvmSettings",
    "xgboost": "boosting.estimator:XgboostSettings",
    "network": "network.estimator:NetworkSettings",
}


def settings_type(kind: str) -> type[Settings]:
    if kind not in KINDS:
        raise UserError(f"There is no model kind {kind!r}. {suggest(kind, KINDS)}")
    return resolve_name(f"flagfall.models.{KINDS[kind]}")


def default_kind(data: DataSettings, has_images: bool) -> str:
    """The strongest general model that is installed."""
    if not data.target:
        return "kmeans"
    if find_spec("torch") and has_images:
        return "network"
    return "xgboost" if find_spec("xgboost") else "forest"
