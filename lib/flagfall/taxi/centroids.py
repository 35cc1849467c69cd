"""What a run stores and says about trips whose position is only their zone's centroid."""

from flagfall.dataset.stored import Dataset
from flagfall.inputs.source import Input
from flagfall.taxi import layout as tlc


def zone_columns(source: Input, position: tuple[str, ...]) -> list[str]:
    """The columns that a map of `position` needs beside it, to tell centroids from real coordinates."""
    if not (position and source.is_tlc):
        return []
    zone = tlc.zone_column(position[0])
    return [zone] if source.find(zone) else []


def centroid_notes(source: Input, dataset: Dataset) -> list[str]:
    positions = [
        each.name for each in dataset.manifest.schema.inputs if each.name.endswith(tuple(tlc.CITY_BOX))
    ]
    if not (source.is_tlc and positions):
        return []
    zone = tlc.zone_column(positions[0])
    if zone not in dataset.manifest.schema.stored_names:
        trips = "Trips" if source.find(zone) else ""
    else:
        trips = f"{dataset.present(zone):,} kept trips" if dataset.present(zone) else ""
    note = (
        f"{trips} with a zone and no coordinates are placed at their zone's centroid. "
        "Rules that box in the whole city do not apply to them."
    )
    return [note] if trips else []
