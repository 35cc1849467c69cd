"""What a run stores and says about trips whose position is only their zone's centroid."""

from flagfall.dataset.stored import Dataset
from flagfall.inputs.source import Input
from flagfall.taxi.columns import zone_column
from flagfall.taxi.layout import TlcLayout
from flagfall.taxi.positions import AXES


def zone_columns(source: Input, position: tuple[str, ...]) -> list[str]:
    """The columns of `source` that a map of `position` also needs, to tell centroids from GPS fixes."""
    if not position or source.layout_name != TlcLayout.name:
        return []
    zone = zone_column(position[0])
    return [zone] if source.find(zone) else []


def centroid_notes(source: Input, dataset: Dataset) -> list[str]:
    """A note, if the features of `dataset` include a position and some trips of `source` may have a centroid's."""
    schema = dataset.manifest.schema
    positions = tuple(name for name in schema.input_names if name.endswith(AXES))
    zones = zone_columns(source, positions)
    if not zones:
        return []
    if zones[0] not in schema.stored_names:
        return [_centroid_note("Trips")]
    count = dataset.present(zones[0])
    return [_centroid_note(f"{count:,} kept trips")] if count else []


def _centroid_note(trips: str) -> str:
    return (
        f"{trips} with a zone and no coordinates are placed at their zone's centroid. "
        "Rules that box in the whole city do not apply to them."
    )
