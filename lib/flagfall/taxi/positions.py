"""Coordinates for trips that have only a zone, as all have since July 2016: their zone's centroid."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from flagfall.inputs.layout import ColumnDefinition
from flagfall.inputs.named_table import Columns
from flagfall.io import arrays
from flagfall.kernels.arrays import Doubles
from flagfall.taxi.columns import ZONE_IDS, zone_column
from flagfall.taxi.zones import ZONE_SLOTS, taxi_zones

AXES = ("longitude", "latitude")  # in the order of `Zones.centroids`
ZONE_COLUMNS = [zone_column(f"{end}_longitude") for end in ZONE_IDS]


def position_definitions(stored: Collection[str]) -> dict[str, ColumnDefinition]:
    """The definitions of the position columns, for each end of a trip whose zone is among the `stored` columns.

    Beside the coordinates there are `pickup_zone` and `dropoff_zone`. These hold the zone of each row whose
    position is that zone's centroid, and are missing for a row with a GPS fix.
    """
    definitions = {}
    for end, zone_id in ZONE_IDS.items():
        if zone_id not in stored:
            continue
        coordinates = [f"{end}_{axis}" for axis in AXES]
        if all(name in stored for name in coordinates):
            zone = _numeric_column(_zone_if_no_fix, zone_id, coordinates[0])
            positions = _fixes_or_centroids(zone_id, coordinates)
        else:
            zone = ColumnDefinition((zone_id,), type=pa.float64())
            positions = _centroids(zone_id, coordinates)
        zone_name = zone_column(coordinates[0])
        if zone_name not in stored:
            definitions[zone_name] = replace(zone, on_request=True)
        definitions |= positions
    return definitions


def _fixes_or_centroids(zone_id: str, coordinates: list[str]) -> dict[str, ColumnDefinition]:
    return {
        name: _numeric_column(partial(_fix_or_centroid, axis), zone_id, name)
        for axis, name in enumerate(coordinates)
    }


def _centroids(zone_id: str, coordinates: list[str]) -> dict[str, ColumnDefinition]:
    """The zones' shapefile is fetched only if one of these columns is read."""
    return {
        name: ColumnDefinition(
            (zone_id,), type=pa.float64(), on_request=True, load=partial(_load_centroids, axis, zone_id)
        )
        for axis, name in enumerate(coordinates)
    }


def _load_centroids(axis: int, zone_id: str) -> ColumnDefinition:
    return _numeric_column(partial(_look_up, taxi_zones().centroids[axis]), zone_id)


def _numeric_column(function: Callable[..., Doubles], *needs: str) -> ColumnDefinition:
    return ColumnDefinition(needs, partial(_apply_to_numbers, function, needs), pa.float64())


def _apply_to_numbers(function: Callable[..., Doubles], needs: tuple[str, ...], columns: Columns) -> pa.Array:
    arguments = [arrays.to_numbers(columns[name]) for name in needs]
    with np.errstate(all="ignore"):
        return arrays.from_numpy(function(*arguments))


def _look_up(by_zone: Doubles, zones: Doubles) -> Doubles:
    """A missing or unknown zone lands in the first or the last slot, which hold NaN."""
    return by_zone.take(np.fmin(zones, ZONE_SLOTS).astype(np.intp), mode="clip")


def _zone_if_no_fix(zones: Doubles, fixes: Doubles) -> Doubles:
    return np.where(np.isnan(fixes), zones, np.nan)


def _fix_or_centroid(axis: int, zones: Doubles, fixes: Doubles) -> Doubles:
    needs_centroid = np.isnan(fixes) & ~np.isnan(zones)
    if not needs_centroid.any():
        return fixes
    return np.where(needs_centroid, _look_up(taxi_zones().centroids[axis], zones), fixes)
