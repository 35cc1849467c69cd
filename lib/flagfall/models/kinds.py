"""The kinds of model: Flagfall's own, and those that other packages register by entry point.

Each is imported only when a job names it.
"""

from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from flagfall.errors import UserError, suggest, why_it_failed
from flagfall.inputs.config import DataSettings
from flagfall.models.contract import Settings

ENTRY_POINT_GROUP = "flagfall.models"

# Listed here and not in the package's metadata, so that a job finds its kind without searching every
# installed package, and so that no other package can take over one of these names.
KINDS = {
    "auto": "flagfall.models.auto.estimator:AutoSettings",
    "kmeans": "flagfall.models.clustering.kmeans:KMeansSettings",
    "kmedoids": "flagfall.models.clustering.kmedoids:KMedoidsSettings",
    "hierarchical": "flagfall.models.clustering.hierarchical:HierarchicalSettings",
    "dbscan": "flagfall.models.clustering.dbscan:DbscanSettings",
    "pca": "flagfall.models.pca:PcaSettings",
    "linear": "flagfall.models.linear.ordinary:LinearSettings",
    "ridge": "flagfall.models.linear.penalised:RidgeSettings",
    "lasso": "flagfall.models.linear.penalised:LassoSettings",
    "elasticnet": "flagfall.models.linear.penalised:ElasticNetSettings",
    "logistic": "flagfall.models.linear.logistic:LogisticSettings",
    "tree": "flagfall.models.classical.trees:TreeSettings",
    "forest": "flagfall.models.classical.trees:ForestSettings",
    "knn": "flagfall.models.classical.neighbours:KnnSettings",
    "svm": "flagfall.models.classical.svm:SvmSettings",
    "xgboost": "flagfall.models.boosting.estimator:XgboostSettings",
    "network": "flagfall.models.network.estimator:NetworkSettings",
}


def settings_type(kind: str) -> type[Settings]:
    """Import and return the settings class of the model `kind`, or raise a `UserError`."""
    entry_point = _find_entry_point(kind)
    try:
        settings = entry_point.load()
    except Exception as error:  # importing another package can raise anything
        raise UserError(
            f"The model kind {kind} cannot be loaded from {entry_point.value} ({why_it_failed(error)}). "
            "Install its package again."
        ) from error
    if not (isinstance(settings, type) and issubclass(settings, Settings)):
        raise UserError(
            f"The model kind {kind} is registered as {entry_point.value}, which is not a subclass of "
            "flagfall.plugin.Settings. Correct the package's entry point."
        )
    return settings


def default_kind(data: DataSettings, has_images: bool) -> str:
    """The strongest general kind that is installed, for a job's `data` table and whether it `has_images`."""
    if not data.target:
        return "kmeans"
    if has_images and find_spec("torch"):
        return "network"
    return "auto"


def _find_entry_point(kind: str) -> EntryPoint:
    if kind in KINDS:
        return EntryPoint(kind, KINDS[kind], ENTRY_POINT_GROUP)
    registered = entry_points(group=ENTRY_POINT_GROUP)
    matches = {entry_point.value: entry_point for entry_point in registered.select(name=kind)}
    if not matches:
        advice = suggest(kind, [*KINDS, *sorted(registered.names)])
        raise UserError(
            f"There is no model kind {kind!r}. {advice} If another package adds it, install that package."
        )
    if len(matches) > 1:
        raise UserError(
            f"Several packages add a model kind {kind!r}: {', '.join(sorted(matches))}. Uninstall all but one."
        )
    return matches.popitem()[1]
