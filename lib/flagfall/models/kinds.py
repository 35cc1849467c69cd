"""The kinds of model. Each is imported only when a job names it."""

from importlib.util import find_spec
from pkgutil import resolve_name

from flagfall.errors import UserError, suggest
from flagfall.features.settings import DataSettings
from flagfall.models.contract import Settings
from flagfall.sources import arrays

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
    "svm": "classical.vectors:SvmSettings",
    "xgboost": "boosting.settings:XgboostSettings",
    "network": "network.settings:NetworkSettings",
}


def settings_type(kind: str) -> type[Settings]:
    if kind not in KINDS:
        raise UserError(f"There is no model kind {kind!r}. {suggest(kind, KINDS)}")
    return resolve_name(f"flagfall.models.{KINDS[kind]}")


def default_kind(data: DataSettings) -> str:
    """The strongest general model that is installed."""
    if not data.target:
        return "kmeans"
    if find_spec("torch") and any(arrays.is_image(type_) for type_ in data.open().tables[0].columns.values()):
        return "network"
    return "xgboost" if find_spec("xgboost") else "forest"
