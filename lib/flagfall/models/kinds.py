"""The kinds of model. Each is imported only when a job names it."""

from pkgutil import resolve_name

from flagfall.errors import UserError, suggest
from flagfall.models.contract import Settings

KINDS = {
    "kmeans": "clustering.kmeans:KMeansSettings",
    "kmedoids": "clustering.kmedoids:KMedoidsSettings",
    "hierarchical": "clustering.hierarchical:HierarchicalSettings",
    "dbscan": "clustering.dbscan:DbscanSettings",
}


def settings_type(kind: str) -> type[Settings]:
    if kind not in KINDS:
        raise UserError(f"There is no model kind {kind!r}. {suggest(kind, KINDS)}")
    return resolve_name(f"flagfall.models.{KINDS[kind]}")
