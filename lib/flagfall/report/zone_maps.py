"""Shade the zones of a map, for trips that are known only by their taxi zone."""

from typing import NamedTuple

import numpy as np

from flagfall.report.colours import GREY, colour, heat
from flagfall.report.map_data import ZoneData

FAINTEST_CLUSTER = 0.1  # the opacity of a zone with one trip
FAINTEST_MEAN = 0.3
TRIPS_FOR_FIRM_MEAN = 30  # fewer make a zone's mean fainter
CONTRAST = 0.7  # a power below 1 keeps quiet zones visible beside the busiest


class Shade(NamedTuple):
    """How one zone is filled."""

    zone: int
    colour: str
    opacity: float
    title: str  # shown when the pointer rests on it


def cluster_shades(zones: ZoneData, cluster: int | None = None) -> list[Shade]:
    """Shade the `zones` by the trips of one `cluster`, or by all trips in their commonest cluster's colour."""
    trips = zones.counts.rows
    noise = len(trips) - 1
    if cluster is None:
        totals = trips.sum(0)
        leaders = trips.argmax(0)
    else:
        totals = trips[cluster]
        leaders = np.full(len(totals), cluster)
    busiest = max(totals[list(zones.rings)].max(), 1)
    strength = np.sqrt(totals / busiest) ** CONTRAST

    shades = []
    for zone in zones.rings:
        if totals[zone]:
            fill = GREY if leaders[zone] == noise else colour(leaders[zone])
            opacity = FAINTEST_CLUSTER + (1 - FAINTEST_CLUSTER) * strength[zone]
            shades.append(Shade(zone, fill, opacity, f"Zone {zone}: {totals[zone]:,} trips"))
    return shades


def mean_shades(zones: ZoneData, low: float, high: float) -> list[Shade]:
    """Shade the `zones` by their mean of the mapped column, on a colour scale from `low` to `high`."""
    totals, counts = zones.counts.sums
    means = totals / np.maximum(counts, 1)
    colours = heat((means - low) / (high - low or 1))

    shades = []
    for zone in zones.rings:
        if counts[zone]:
            opacity = min(1, FAINTEST_MEAN + counts[zone] / TRIPS_FOR_FIRM_MEAN)
            title = f"Zone {zone}: {means[zone]:,.2f} over {counts[zone]:,.0f} trips"
            shades.append(Shade(zone, f"#{bytes(colours[zone]).hex()}", opacity, title))
    return shades
